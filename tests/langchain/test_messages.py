import random
import subprocess
import sys
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage
from langchain_support import HELLO, THREAD, contents, single

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import StepgraphWarning
from stepgraph.graph import END, START, MessagesState, StateGraph, add_messages
from stepgraph.graph.message import REMOVE_ALL_MESSAGES, push_message
from stepgraph.types import RetryPolicy


def said(*ids):
    return [HumanMessage(one, id=one) for one in ids]


def test_a_known_id_is_replaced_in_place_and_the_old_list_is_left_alone():
    old = said("a", "b")
    assert add_messages(old, [AIMessage("new", id="a"), *said("c")]) == [AIMessage("new", id="a"), *said("b", "c")]
    assert old == said("a", "b")


def test_every_form_becomes_a_message_with_its_own_id():
    merged = add_messages("text", [("ai", "pair"), {"role": "system", "content": "dict"}, HumanMessage("x", id=None)])
    assert [message.type for message in merged] == ["human", "ai", "system", "human"]
    assert len({message.id for message in merged} - {None}) == 4


def test_what_follows_remove_all_is_merged_like_any_write():
    write = [*said("x"), RemoveMessage(REMOVE_ALL_MESSAGES), *said("b", "c", "b"), *map(RemoveMessage, "ac")]
    assert add_messages(said("a", "b"), write) == said("b")


def test_formatted_messages_can_still_be_removed_by_id():
    reducer = add_messages(format="langchain-openai")
    merged = reducer(said("a"), AIMessage([{"type": "text", "text": "block"}], id="b"))
    assert reducer(merged, RemoveMessage("a")) == [AIMessage("block", id="b")]


def test_two_schemas_may_both_ask_for_the_format():
    one, two = (
        TypedDict(name, {"messages": Annotated[list, add_messages(format="langchain-openai")]}) for name in "AB"
    )
    graph = StateGraph(one, input_schema=two).add_node("node", lambda state: None).add_edge(START, "node").compile()
    assert contents(graph.invoke(HELLO)) == ["hi"]


@pytest.mark.parametrize(
    ("right", "options", "cause"),
    [(RemoveMessage("z"), {}, "'z', which no message"), (None, {}, r"give \[\]"), ([], {"format": "x"}, "not 'x'")],
)
def test_bad_arguments_are_named(right, options, cause):
    with pytest.raises(ValueError, match=cause):
        add_messages(said("a"), right, **options)


def test_the_state_can_be_extended_and_described():
    class State(MessagesState):
        user: str

    schema = single(lambda state: None, State).get_input_jsonschema()
    assert set(schema["properties"]) == {"messages", "user"}
    assert "AIMessage" in schema["$defs"]


def test_a_failed_attempt_leaves_no_pushed_message():
    attempts = []

    def node(state):
        attempts.append(push_message(("ai", f"attempt {len(attempts)}")))
        if len(attempts) == 1:
            raise ConnectionError

    graph = single(
        node, policies={"retry_policy": RetryPolicy(initial_interval=0, jitter=False)}, checkpointer=InMemorySaver()
    )
    graph.invoke(HELLO, THREAD)
    assert contents(graph.get_state(THREAD).values) == ["hi", "attempt 1"]


def test_pushing_to_an_unknown_key_or_outside_a_node_is_reported():
    with pytest.warns(StepgraphWarning, match="'mesages'.*'messages'"):
        single(lambda state: push_message("x", state_key="mesages") and None).invoke(HELLO)
    with pytest.raises(RuntimeError, match="outside a running node"):
        push_message("x")


PLAIN_GRAPH = """
import sys
{setup}
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import *
import stepgraph.prebuilt.tool_node
graph = StateGraph(dict).add_node("n", lambda state: state).add_edge(START, "n").compile(InMemorySaver())
assert graph.invoke({{"a": (1,)}}, {{"thread_id": "1", "tags": ["t"]}}) == {{"a": (1,)}}
"""
NOT_INSTALLED = """
class Absent:
    def find_spec(self, name, *rest):
        if name == "langchain_core":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
"""


def run_python(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


def test_a_plain_graph_never_imports_langchain():
    done = run_python(PLAIN_GRAPH.format(setup="") + "print([name for name in sys.modules if 'langchain' in name])")
    assert done.stdout == "[]\n", done.stderr


@pytest.mark.parametrize(
    "use",
    [
        "StateGraph(MessagesState)",
        "add_messages([], 'x')",
        "from stepgraph.prebuilt import ToolNode",
        "graph.as_runnable()",
    ],
)
def test_without_langchain_its_first_use_says_what_to_install(use):
    done = run_python(PLAIN_GRAPH.format(setup=NOT_INSTALLED) + f"print('ran')\n{use}")
    assert done.stdout == "ran\n"
    assert "pip install langchain-core" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("seed", range(5))
def test_a_list_is_merged_like_its_messages_one_by_one(seed):
    chance = random.Random(seed)
    for _ in range(100):
        old = said(*chance.sample("abcdef", chance.randrange(4)))
        new = [AIMessage(str(n), id=chance.choice("abcdefghij")) for n in range(chance.randrange(4))]
        new = chance.choice([[], old, old[:1]]) + new
        assert add_messages(old, new) == list({message.id: message for message in old + new}.values())


class Validated(AIMessage, validate_assignment=True):
    pass


def renames(place, name):
    def edit(messages):
        messages[place].id = name

    return edit


LATE_EDITS = {
    "nothing": lambda messages: None,
    "an id becomes the new message's": renames(1, "new"),
    "so does one that is validated": renames(0, "new"),
    "the fields are replaced": lambda messages: object.__setattr__(
        messages[1], "__dict__", vars(messages[1]) | {"id": "new"}
    ),
    "an id is taken away": renames(2, None),
    "an equal copy takes a place, and then the id": lambda messages: (
        messages.__setitem__(1, messages[1].model_copy()),
        renames(1, "new")(messages),
    ),
    "plain data is appended": lambda messages: messages.append(("user", "plain")),
    "a chunk is inserted": lambda messages: messages.insert(1, AIMessageChunk("chunk", id="chunk")),
    "the list is cut": lambda messages: messages.__delitem__(slice(1, 3)),
}


@pytest.mark.parametrize("first", [AIMessage, Validated])
@pytest.mark.parametrize("edit", LATE_EDITS)
def test_late_in_a_long_run_an_edit_in_place_still_counts(edit, first):
    def outcome(reducer):
        class Chat(TypedDict):
            messages: Annotated[list, reducer]

        steps = iter(range(12))

        def speak(state):
            if (step := next(steps)) < 11:
                return {"messages": said(str(step))}
            LATE_EDITS[edit](state["messages"])
            return {"messages": said("new")}

        def route(state):
            return END if "new" in contents(state) else "speak"

        builder = StateGraph(Chat).add_node(speak).add_edge(START, "speak").add_conditional_edges("speak", route)
        messages = builder.compile().invoke({"messages": [first("first", id="first")]})["messages"]
        return [(type(message), message.content, bool(message.id)) for message in messages]

    assert outcome(add_messages) == outcome(lambda left, right: add_messages(left, right))
