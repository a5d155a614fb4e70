"""A message that waits beside a checkpoint has one id, however it was written and whoever reads it."""

from hashlib import blake2b
from typing import Annotated, TypedDict
from uuid import UUID

import pytest
from langchain_core.messages import AIMessage, RemoveMessage, convert_to_messages
from langchain_support import HELLO, THREAD, contents, single

from durability.support import abreast
from stepgraph.channels import DeltaChannel
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import END, MessagesState, add_messages
from stepgraph.types import Command, Migration, interrupt

FORMS = {
    "dict": lambda text: {"role": "ai", "content": text},
    "tuple": lambda text: ("ai", text),
    "text": lambda text: text,
    "message": lambda text: AIMessage(text, id=None),
}
REDUCERS = {
    "add_messages": add_messages,
    "wrapped": lambda old, new: add_messages(old, new),
    "batch": DeltaChannel(lambda old, writes: old + convert_to_messages([one for write in writes for one in write])),
}
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
schemas = pytest.mark.parametrize(
    "schema", [TypedDict("Chat", {"messages": Annotated[list, one]}) for one in REDUCERS.values()], ids=REDUCERS
)


def ids(state):
    return [message.id for message in state["messages"]]


def asks_thrice(state):
    for question in "abc":
        interrupt(question)


@forms
@schemas
def test_the_messages_of_commands(invoke, schema, form):
    graph = single(asks_thrice, schema, checkpointer=InMemorySaver())
    invoke(graph, HELLO, THREAD)
    first, second = (invoke(graph, Command(resume=1, update={"messages": [form("ok")]}), THREAD) for _ in range(2))
    paused = graph.get_state(THREAD)
    assert ids(first) == ids(second)[:2]
    assert ids(second) == ids(paused.values) == ids(invoke(graph, Command(resume=1), THREAD))
    assert ids(graph.get_state(paused.config).values) == ids(second)
    assert len({*ids(second)}) == 3


@forms
@schemas
def test_the_messages_of_a_task_whose_sibling_has_paused(invoke, schema, form):
    def ask(state):
        return {"messages": [form(interrupt("go on?"))]}

    builder = abreast(schema, ask=ask, say=lambda state: {"messages": [form("same"), form("same")]})
    graph = builder.compile(InMemorySaver())
    shown = ids(invoke(graph, HELLO, THREAD))
    assert ids(graph.get_state(THREAD).values) == shown
    final = invoke(graph, Command(resume="first"), THREAD)
    assert contents(final) == ["hi", "first", "same", "same"]
    assert ids(final)[:1] + ids(final)[2:] == shown
    assert len({*ids(final)}) == 4


@pytest.mark.parametrize(
    "form",
    [
        lambda name: {"role": "tool", "content": "ok", "tool_call_id": name},
        lambda name: {"role": "ai", "content": "ok", "name": name},
        lambda name: {"role": "ai", "content": "", "tool_calls": [{"name": name, "args": {}, "id": "1"}]},
    ],
)
def test_a_message_with_the_same_content_does_not_take_the_id(form):
    builder = abreast(
        MessagesState, ask=lambda _: {"messages": [form(interrupt("who?"))]}, say=lambda _: {"messages": [form("b")]}
    )
    graph = builder.compile(InMemorySaver())
    shown = graph.invoke(HELLO, THREAD)["messages"][-1]
    assert graph.invoke(Command(resume="a"), THREAD)["messages"][-1] == shown


def test_an_id_that_was_shown_can_be_removed():
    graph = single(asks_thrice, checkpointer=InMemorySaver())
    graph.invoke(HELLO, THREAD)
    graph.invoke(Command(resume=1, update={"messages": ["a note"]}), THREAD)
    graph.update_state(THREAD, {"messages": [RemoveMessage(ids(graph.get_state(THREAD).values)[-1])]})
    assert contents(graph.get_state(THREAD).values) == ["hi"]


@pytest.mark.parametrize("then", ["ended", "migrated"])
def test_an_id_outlasts_what_else_applies_the_write(then):
    builder = abreast(MessagesState, ask=asks_thrice, say=lambda state: {"messages": ["said"]})
    graph = builder.compile(saver := InMemorySaver())
    graph.invoke(HELLO, THREAD)
    shown = ids(graph.invoke(Command(resume=1, update={"messages": ["a note"]}), THREAD))
    if then == "ended":
        graph.update_state(THREAD, None, as_node=END)
    else:
        newest = Migration(values=lambda state: {"messages": state["messages"][-2:]})
        graph, shown = builder.compile(saver, migrations=[newest]), shown[-2:]
    assert ids(graph.get_state(THREAD).values) == shown


def test_resumed_subgraphs_that_say_the_same_are_both_heard():
    def team():
        return single(lambda state: {"messages": [interrupt("what?")]}, MessagesState)

    graph = abreast(MessagesState, one=team(), other=team()).compile(InMemorySaver())
    answers = {question.id: "done" for question in graph.invoke(HELLO, THREAD)["__interrupt__"]}
    assert contents(graph.invoke(Command(resume=answers), THREAD)) == ["hi", "done", "done"]


def test_the_id_is_derived_as_the_format_says():
    def digest(text):
        return blake2b(text.encode(), digest_size=16).hexdigest()

    graph = single(asks_thrice, MessagesState, checkpointer=InMemorySaver())
    graph.invoke(HELLO, THREAD)
    graph.invoke(Command(resume=1, update={"messages": [("user", "thanks \U0001fa77")]}), THREAD)
    state, likeness = graph.get_state(THREAD), r'["human", null, "thanks \ud83e\ude77", null, []]'
    checkpoint = state.config["configurable"]["checkpoint_id"]
    assert ids(state.values)[-1] == str(UUID(digest(f"{checkpoint}:0:{digest(likeness)}:1")))
