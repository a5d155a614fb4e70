"""Several tool calls in one message: their questions, their hand-offs, and their messages."""

import operator
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool, tool
from langchain_support import HELLO, THREAD, Model, asking, contents, single

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.prebuilt import ToolNode, create_react_agent
from stepgraph.types import Command, Send, interrupt

NAMES = ["pay", "ship", "mail"]


def tools_of(act, names=NAMES):
    def named(name):
        return StructuredTool.from_function(lambda: act(name), name=name, description=name)

    return list(map(named, names))


def caller(kind, tools, saver=None, **options):
    """A graph that calls each of the tools once."""
    question = asking(*(one.name for one in tools))
    if kind != "node":
        model = Model(replies=[question, "done", "again"])
        return create_react_agent(model, ToolNode(tools, **options), version=kind, checkpointer=saver)
    builder = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": [question]})
    builder.add_node("tools", ToolNode(tools, **options)).add_edge(START, "ask").add_edge("ask", "tools")
    return builder.compile(saver)


def results(state):
    return [message.content for message in state["messages"] if isinstance(message, ToolMessage)]


def asked(result):
    return [question.value for question in result.get("__interrupt__", ())]


def through_a_subgraph(act):
    return lambda name: single(lambda state: {"user": act(name)}).invoke({"messages": []})["user"]


kinds = pytest.mark.parametrize("kind", ["node", "v1", "v2"])


@kinds
@pytest.mark.parametrize("wrap", [lambda act: act, through_a_subgraph], ids=["directly", "in a subgraph"])
def test_all_questions_are_shown_and_each_approved_call_is_made_once(invoke, kind, wrap):
    made = []
    graph = caller(kind, tools_of(wrap(lambda name: made.append(interrupt(name)) or made[-1])), InMemorySaver())
    result = invoke(graph, HELLO, THREAD)
    for waiting in (3, 2, 1):
        assert asked(result) == [question.value for question in graph.get_state(THREAD).interrupts] == NAMES[:waiting]
        last = result["__interrupt__"][-1]
        result = invoke(graph, Command(resume={last.id: last.value.upper()}), THREAD)
    assert results(result) == made[::-1] == ["PAY", "SHIP", "MAIL"]


@pytest.mark.parametrize("kind", ["node", "v1"])
def test_a_bare_answer_goes_to_the_first_call_that_waits(invoke, kind):
    graph = caller(kind, tools_of(interrupt), InMemorySaver())
    invoke(graph, HELLO, THREAD)
    assert results([invoke(graph, Command(resume=answer), THREAD) for answer in "abc"][-1]) == ["a", "b", "c"]


@pytest.mark.parametrize("kind", ["node", "v1"])
def test_an_approved_call_is_not_repeated_when_its_sibling_fails(invoke, kind):
    made, outages = [], [ConnectionError()]

    def act(name):
        if interrupt(name) and name == "ship" and outages:
            raise outages.pop()
        return made.append(name) or name

    graph = caller(kind, tools_of(act), InMemorySaver())
    questions = invoke(graph, HELLO, THREAD)["__interrupt__"]
    with pytest.raises(ConnectionError):
        invoke(graph, Command(resume={question.id: True for question in questions}), THREAD)
    assert results(invoke(graph, None, THREAD)) == NAMES
    assert sorted(made) == sorted(NAMES)


def test_a_finished_calls_result_is_not_given_to_a_call_that_has_taken_its_place(invoke):
    tools = tools_of(lambda name: interrupt(name) if name == "ship" else name)
    graph = single(ToolNode(tools), checkpointer=InMemorySaver())
    question = invoke(graph, {"messages": [asking("pay", "ship")]}, THREAD)["messages"][0]
    edited = AIMessage("", id=question.id, tool_calls=asking("mail", "ship").tool_calls)
    assert results(invoke(graph, Command(resume="yes", update={"messages": [edited]}), THREAD)) == ["mail", "yes"]


class Desk(MessagesState):
    notes: Annotated[list, operator.add]


def test_a_kept_result_is_what_the_tool_gave_though_the_node_then_edited_it(invoke):
    made = []
    tools = ToolNode(tools_of(lambda name: made.append(name) or name))

    def review(state):
        found = tools.invoke(state)
        for message in found["messages"]:
            message.content += "!"
        return found if interrupt("pass these on?") else None

    graph = single(review, checkpointer=InMemorySaver())
    invoke(graph, {"messages": [asking(*NAMES)]}, THREAD)
    assert results(invoke(graph, Command(resume=True), THREAD)) == [f"{name}!" for name in NAMES]
    assert sorted(made) == sorted(NAMES)


def desk(inner, saver=None):
    builder = StateGraph(Desk).add_node("inner", inner).add_edge(START, "inner")
    for name in NAMES:
        builder.add_node(name, lambda state, name=name: {"notes": [f"at {name}"]})
    return builder.compile(saver)


@kinds
@pytest.mark.parametrize(
    "goto", [str, lambda name: [name], lambda name: [Send(name, {})]], ids=["name", "list", "Send"]
)
def test_every_command_for_the_parent_counts(invoke, kind, goto):
    tools = tools_of(lambda name: Command(graph=Command.PARENT, goto=goto(name), update={"notes": [name]}))
    notes = invoke(desk(caller(kind, tools)), HELLO)["notes"]
    assert notes[:3] == NAMES and sorted(notes[3:]) == sorted(f"at {name}" for name in NAMES)


@kinds
def test_a_command_for_the_parent_waits_for_its_siblings_answer(invoke, kind):
    made = []

    def act(name):
        made.append(note := name if name == "pay" else interrupt(name))
        return Command(graph=Command.PARENT, update={"notes": [note]}, goto=[Send("pay", {})] * (name == "pay"))

    graph = desk(caller(kind, tools_of(act)), InMemorySaver())
    result = invoke(graph, HELLO, THREAD)
    for waiting in (["ship", "mail"], ["mail"]):
        assert asked(result) == waiting
        result = invoke(graph, Command(resume={result["__interrupt__"][0].id: waiting[0].upper()}), THREAD)
    assert result["notes"] == [*made, "at pay"] == ["pay", "SHIP", "MAIL", "at pay"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_new_message_to_a_paused_agent_is_answered_and_the_model_sees_no_open_call(invoke, version):
    model = Model(replies=[asking(*NAMES), "dropped", "still here"], heard=[])
    tools = tools_of(lambda name: name if name == "pay" else interrupt(name))
    graph = create_react_agent(model, tools, version=version, checkpointer=InMemorySaver())
    invoke(graph, HELLO, THREAD)
    assert [contents(invoke(graph, HELLO, THREAD))[-1] for _ in range(2)] == ["dropped", "still here"]
    assert [message.type for message in model.heard[-1][0]] == ["human", "ai", *["tool"] * 3, "human", "ai", "human"]


def test_an_agent_refuses_calls_without_answers_until_a_new_message_follows(invoke):
    graph = create_react_agent(Model(replies=["fine"]), tools_of(str), checkpointer=InMemorySaver())
    with pytest.raises(ValueError, match="send a new message"):
        invoke(graph, {"messages": ["hi", asking("pay")]}, THREAD)
    assert contents(invoke(graph, HELLO, THREAD))[-1] == "fine"


@kinds
def test_a_savers_error_inside_a_tool_is_not_reported_to_the_model(invoke, kind):
    outages = [ConnectionError("the database is down")]

    class Flaky(InMemorySaver):
        awrite = None

        def write(self, thread, ns, *rest):
            if ns and outages:
                raise outages.pop()
            super().write(thread, ns, *rest)

    graph = caller(kind, tools_of(through_a_subgraph(str)), Flaky(), handle_tool_errors=True)
    with pytest.raises(ConnectionError, match="database is down"):
        invoke(graph, HELLO, THREAD)
    assert results(invoke(graph, None, THREAD)) == NAMES


@kinds
def test_the_state_of_a_subgraph_that_a_tool_called_is_shown(invoke, kind):
    graph = caller(kind, tools_of(through_a_subgraph(interrupt)), InMemorySaver())
    invoke(graph, HELLO, THREAD)
    inner = graph.get_state(THREAD, subgraphs=True).tasks[0].state
    assert (inner.next, inner.interrupts[0].value) == (("node",), "pay")


@kinds
def test_the_markers_that_langchain_exports_inject(invoke, kind):
    markers = pytest.importorskip("langchain.tools")

    @tool
    def look(runtime: markers.ToolRuntime, said: Annotated[list, markers.InjectedState("messages")]):
        """Looks around."""
        return f"{runtime.tool_call_id} after {len(said)}"

    assert results(invoke(caller(kind, [look]), HELLO)) == ["look-0 after 2"]


PLAIN = {"role": "assistant", "content": "hello"}


@pytest.mark.parametrize("message", [PLAIN, {**PLAIN, "id": "m"}, ("assistant", "hello"), AIMessage("hello")])
@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("subgraphs", [False, True])
def test_a_message_is_streamed_once_however_it_was_written(message, depth, subgraphs):
    def node(state):
        return {"messages": [message]}

    for _ in range(depth):
        node = single(node)
    chunks = single(node).stream(HELLO, stream_mode="messages", subgraphs=subgraphs, version="v2")
    assert [chunk["data"][0].content for chunk in chunks] == ["hello"]


@pytest.mark.parametrize("message", [PLAIN, AIMessage("hello")], ids=["dict", "message"])
@pytest.mark.parametrize("subgraphs", [False, True])
def test_a_message_handed_to_the_parent_is_streamed_once(message, subgraphs):
    graph = single(single(lambda state: Command(graph=Command.PARENT, update={"messages": [message]})))
    chunks = graph.stream(HELLO, stream_mode="messages", subgraphs=subgraphs, version="v2")
    assert [chunk["data"][0].content for chunk in chunks] == ["hello"]


def test_messages_carry_the_checkpoint_id_of_the_config():
    graph = single(lambda state: {"messages": [PLAIN]}, checkpointer=InMemorySaver())
    [(_, metadata)] = graph.stream(HELLO, THREAD, stream_mode="messages")
    assert "checkpoint_id" not in metadata
    config = graph.get_state(THREAD).parent_config
    [(_, metadata)] = graph.stream(None, config, stream_mode="messages")
    assert metadata["checkpoint_id"] == config["configurable"]["checkpoint_id"]


@kinds
def test_a_tools_question_expires_while_its_siblings_waits(kind):
    tools = tools_of(lambda name: interrupt(name, expires=0 if name == "ship" else 3600, default="no"), ["pay", "ship"])
    graph = caller(kind, tools, InMemorySaver()).copy({"name": "shop", "if_busy": "reject"})
    graph.invoke(HELLO, THREAD)
    assert [thread.status for thread in graph.recover()] == ["paused"]
    assert sorted(results(graph.invoke(Command(resume="yes"), THREAD))) == ["no", "yes"]
