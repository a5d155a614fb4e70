"""A subgraph that is all of a step shares writes with its parent, and no node or router runs ahead of the disk."""

import asyncio
from functools import wraps
from typing import TypedDict

import pydantic
import pytest

import stepgraph
from run.support import EMPTY, THREAD, asked, line
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import StorageError, ThreadConflictError
from stepgraph.graph import END
from stepgraph.types import Command, interrupt


class Counted(InMemorySaver):
    """Write number ``failing`` raises, before or ``after`` it is applied."""

    writes, failing, after = 0, None, False

    def write(self, thread, ns, records, expect, head, others=None):
        self.writes += 1
        if self.writes != self.failing or self.after:
            super().write(thread, ns, records, expect, head, others)
        if self.writes == self.failing:
            raise StorageError("The disk is full.")


@pytest.fixture(params=["sync", "async"])
def call(request):
    if request.param == "sync":
        return lambda graph, *args, **options: graph.invoke(*args, **options)
    return lambda graph, *args, **options: asyncio.run(graph.ainvoke(*args, **options))


class Said(TypedDict):
    log: list


def agent(name, also=lambda: None, depth=0, **options):
    def speak(state):
        also()
        return {"log": [*state["log"], name]}

    graph = line(speak, schema=Said).compile(**options)
    for _ in range(depth):
        graph = line(graph, schema=Said).compile()
    return graph


def team(also=lambda: None, **options):
    return line(agent("a", also, **options), agent("b", also, **options), schema=Said)


def history(saver):
    """Each checkpoint's depth, step and log. A namespace has one n for each node on the way."""
    found = ((one.config["configurable"]["checkpoint_ns"], one) for one in saver.list(None))
    return sorted(
        (ns.count("n"), one.metadata["step"], one.checkpoint["channel_values"].get("log", [])) for ns, one in found
    )


class FiveMethods(InMemorySaver):
    def write(self, thread, ns, records, expect, head):
        super().write(thread, ns, records, expect, head)


@pytest.mark.parametrize("options", [{}, {"depth": 2}, {"checkpointer": True}], ids=str)
@pytest.mark.parametrize("if_busy", [None, "reject"])
def test_a_turn_of_two_agents_takes_three_writes(call, options, if_busy):
    saver = Counted()
    assert call(team(**options).compile(saver, if_busy=if_busy), EMPTY, THREAD) == {"log": ["a", "b"]}
    assert saver.writes == 3 + bool(if_busy)


@pytest.mark.parametrize("options", [{}, {"depth": 2}, {"checkpointer": True}, {"checkpointer": False}], ids=str)
@pytest.mark.parametrize("url", ["memory", "sqlite:///{}/runs.db"])
def test_each_node_and_router_finds_what_it_would_with_a_write_for_each_namespace(call, options, url, tmp_path):
    def seen_with(saver):
        seen = []

        def look(state=None):
            seen.append(history(saver))
            return END

        builder = team(look, **options).add_node("last", agent("c", look, **options)).add_edge("n1", "last")
        call(builder.add_conditional_edges("n1", look).compile(saver), EMPTY, THREAD)
        return [*seen, history(saver)]

    with stepgraph.checkpointer(url.format(tmp_path)) as saver:
        assert seen_with(saver) == seen_with(FiveMethods())


def test_the_reader_of_a_stream_finds_each_step_stored():
    graph = team().compile(InMemorySaver())
    for values in graph.stream(EMPTY, THREAD, stream_mode="values"):
        assert graph.get_state(THREAD).values == values


@pytest.mark.parametrize("code", ["observer", "validator", "subclass"])
def test_other_code_around_a_subgraph_finds_the_step_before_stored(code):
    saver, inner, seen = InMemorySaver(), agent("b"), []

    def look():
        seen.append(graph.get_state(THREAD)[:2])

    class Watcher:
        def stepgraph_task_start(self, task):
            if task.name == "inner":
                look()

    class Checked(pydantic.BaseModel):
        log: list

        def model_post_init(self, context):
            look()

    class Wrapped(type(inner)):
        def invoke(self, *args, **options):
            look()
            return super().invoke(*args, **options)

    if code == "subclass":
        inner.__class__ = Wrapped
    builder = line(lambda state: {"log": ["paid"]}, schema=Said)
    builder.add_node("inner", inner, input_schema=Checked if code == "validator" else None).add_edge("n0", "inner")
    graph = builder.compile(saver, observers=[Watcher()] if code == "observer" else [])
    graph.invoke(EMPTY, THREAD)
    assert seen == [({"log": ["paid"]}, ("inner",))]


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("failing", [1, 2, 3])
def test_a_failed_write_leaves_a_thread_that_goes_on(call, failing, after):
    saver, spoken = Counted(), []
    graph = team(lambda: spoken.append(1), depth=1).compile(saver)
    saver.failing, saver.after = failing, after
    with pytest.raises(StorageError, match="disk is full") as caught:
        call(graph, EMPTY, THREAD)
    assert "failed too" not in str(getattr(caught.value, "__notes__", ""))
    assert len(spoken) == failing - 1
    assert call(graph, None if saver.head("t") else EMPTY, THREAD) == {"log": ["a", "b"]}
    assert len(spoken) == 2 + (failing > 1 and not after)


def test_a_run_that_has_lost_its_thread_calls_no_node(call):
    spoken = []

    class Overtaken(InMemorySaver):
        def write(self, thread, ns, records, expect, head, others=None):
            if not self.head(thread):
                super().write(thread, "", {}, None, ".0.rival")
            super().write(thread, ns, records, expect, head, others)

    with pytest.raises(ThreadConflictError):
        call(team(lambda: spoken.append(1)).compile(Overtaken()), EMPTY, THREAD)
    assert not spoken


def test_a_breakpoint_or_a_question_leaves_nothing_unstored(call):
    graph = line(agent("a"), agent("b", lambda: interrupt("Go on?")), schema=Said).compile(InMemorySaver())
    call(graph, EMPTY, THREAD, interrupt_before=["n1"])
    assert graph.get_state(THREAD)[:2] == ({"log": ["a"]}, ("n1",))
    assert asked(call(graph, None, THREAD)) == ["Go on?"]
    assert call(graph, Command(resume="yes"), THREAD) == {"log": ["a", "b"]}


@pytest.mark.parametrize("patched", ["instance", "class"])
def test_a_patched_write_sees_every_record(call, monkeypatch, patched):
    saver, seen = InMemorySaver(), set()
    target = saver if patched == "instance" else InMemorySaver
    original = target.write

    @wraps(original)
    def write(*args):
        seen.update(args[-3])
        original(*args)

    monkeypatch.setattr(target, "write", write)
    call(team().compile(saver), EMPTY, THREAD)
    assert seen == {key for _, ns in saver.logs() for key, _ in saver.read("t", ns, "", "~", None)}
