import datetime
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from types import SimpleNamespace
from typing import Any, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core import messages as lc
from langchain_core.output_parsers import StrOutputParser
from langchain_support import HELLO, THREAD, Model, asking, single
from pydantic import Field, PrivateAttr, create_model

from stepgraph._storage.values import lowering
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._storage.values.stencils import Stencil
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import SerializationError
from stepgraph.prebuilt import create_react_agent


class State(TypedDict):
    value: Any


class Rated(lc.AIMessage):
    stars: int = 3
    _note: str = PrivateAttr(default="")


def stored(value):
    graph = single(lambda state: None, State, checkpointer=InMemorySaver())
    graph.invoke({"value": value}, THREAD)
    return graph.get_state(THREAD).values["value"]


@pytest.mark.parametrize(
    "message",
    [
        lc.HumanMessage("", id=None),
        lc.SystemMessage([{"type": "text", "text": "é"}], name="rules", undeclared=(1, 2)),
        lc.AIMessage("", usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}),
        asking("add", a=1),
        lc.AIMessageChunk("", tool_call_chunks=[{"name": "add", "args": '{"a', "id": "1", "index": 0}]),
        lc.ToolMessage("", tool_call_id="1", status="error", artifact={"on": datetime.date(2026, 1, 2)}),
        lc.ToolMessage("", tool_call_id="1", artifact=[lc.HumanMessage("inner")]),
        lc.ToolMessageChunk("", tool_call_id="1", artifact=0),
        lc.ChatMessage("", role="judge"),
        lc.FunctionMessage("", name="f"),
        lc.RemoveMessage("1"),
        lc.BaseMessage("", type="odd"),
        Rated("good", stars=5),
    ],
    ids=lambda message: type(message).__name__,
)
def test_a_message_comes_back_exactly(message):
    back = stored(message)
    assert back is not message
    assert (type(back), back, repr(back), back.model_dump()) == (
        type(message),
        message,
        repr(message),
        message.model_dump(),
    )


DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(), lambda part: st.lists(part) | st.tuples(part), max_leaves=4
)


@given(st.text(), st.none() | st.text(), st.dictionaries(st.text(), DATA, max_size=2), DATA)
def test_any_fields_come_back(content, name, more, artifact):
    message = lc.ToolMessage(content, tool_call_id="1", name=name, additional_kwargs=more, artifact=artifact)
    assert repr(stored(message)) == repr(message)


def test_private_attributes_are_kept_and_defaults_are_not_shared():
    message = Rated("x")
    message._note = "mine"
    back, one, two = stored([message, lc.AIMessage("a"), lc.AIMessage("b")])
    one.tool_calls.append("edited")
    assert (back._note, two.tool_calls, stored(two).tool_calls) == ("mine", [], [])


def test_a_message_that_holds_something_unstorable_is_refused():
    with pytest.raises(SerializationError, match=r"builtins\.object"):
        stored(lc.ToolMessage("", tool_call_id="1", artifact=object()))


PROCESS = """
import sys, stepgraph
from stepgraph.graph import START, StateGraph
saver = stepgraph.checkpointer("sqlite:///chat.db")
graph = StateGraph(dict).add_node("n", lambda state: state).add_edge(START, "n").compile(saver)
"""


def in_a_new_process(folder, source):
    return subprocess.run([sys.executable, "-B", "-c", PROCESS + source], cwd=folder, capture_output=True, text=True)


def test_a_fresh_process_reads_messages_but_imports_no_class_that_they_name(tmp_path):
    module = tmp_path / "notes.py"
    module.write_text("from langchain_core.messages import AIMessage\nclass Note(AIMessage):\n    stars: int = 3\n")
    write = """
import notes
for thread, kind in enumerate([notes.AIMessage, notes.Note]):
    graph.invoke({"m": kind("x")}, {"thread_id": thread})
"""
    assert in_a_new_process(tmp_path, write).returncode == 0
    module.write_text(module.read_text().replace("3", "4") + "    gained: str = 'new'\nprint('imported')\n")
    read = """
def read(thread):
    return graph.get_state({"configurable": {"thread_id": thread}}).values["m"]
print(type(read(0)).__name__, read(0).content)
try:
    read(1)
except stepgraph.errors.SerializationError as error:
    print("notes.Note is not loaded" in str(error))
import notes
print(type(read(1)) is notes.Note, read(1).stars, read(1).gained)
"""
    done = in_a_new_process(tmp_path, read)
    assert done.stdout.splitlines() == ["AIMessage x", "True", "imported", "True 3 new"], done.stderr


def test_an_agents_thread_grows_in_step_with_its_conversation():
    def read(page: int):
        """Read a page."""
        return str(page) * 1000

    def size(rounds):
        model = Model(replies=[*(asking("read", "read", page=page % 10) for page in range(rounds)), "Done."])
        with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
            create_react_agent(model, [read], checkpointer=SqliteSaver(connection)).invoke(HELLO, THREAD)
            return len(connection.serialize())

    assert size(40) < 2.5 * size(20)


def test_text_from_a_message_or_a_parser_is_stored():
    message = lc.AIMessage("done")
    for text in (message.text, StrOutputParser().invoke(message)):
        assert (type(stored(text)), stored(text)) == (type(text), "done")


def test_message_classes_with_one_name_keep_apart():
    messages = [create_model("Note", __base__=lc.AIMessage, **{field: (int, 1)})("x") for field in "aab"]
    assert list(map(type, stored(messages))) == list(map(type, messages))


def test_a_message_class_may_exclude_a_field_and_hold_a_lock():
    class Signed(lc.HumanMessage):
        token: str = Field("", exclude=True)
        _lock: Any = PrivateAttr(default_factory=threading.Lock)

    back = stored(Signed("x", token="made-up"))
    assert (back.content, back.token, back._lock.locked()) == ("x", "", False)


def test_later_turns_copy_a_long_chat_as_it_is_stored(monkeypatch):
    copies, copy = [], Stencil.copy
    monkeypatch.setattr(Stencil, "copy", lambda self: copies.append(1) or copy(self))
    turn = [lc.HumanMessage("Add."), asking("add", a=1), lc.ToolMessage("1", tool_call_id="1"), Rated("One.", stars=5)]
    graph = single(lambda state: state, State, checkpointer=InMemorySaver())
    graph.invoke({"value": turn * 16}, THREAD)
    for _ in range(4):
        assert graph.invoke({}, THREAD)["value"] == turn * 16
    assert copies


@pytest.mark.parametrize("size", [0, 200, 1900, 2000, 2048, 20_000])
def test_a_message_of_texts_alone_is_encoded_and_weighed_like_any_other(size, monkeypatch):
    def cut_out(part, *_):
        return SimpleNamespace(weight=len(part)) if type(part) is str else None

    value, found = [lc.HumanMessage("é" * size, id="one", name="someone")] * 2, []
    for _ in range(2):
        found.append(ValueCodec().encode_around(value, 1, cut_out, set()))
        monkeypatch.setattr(lowering, "_flat_size", lambda _: 0)
    assert found[0] == found[1]
    assert stored(value) == value


def test_one_message_too_many_times_is_refused():
    with pytest.raises(SerializationError, match="256 MiB"):
        ValueCodec().encode([lc.HumanMessage("x" * 1500)] * 2**18, "the messages")
