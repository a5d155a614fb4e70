"""What a run no longer needs is freed at once, without the garbage collector."""

import asyncio
import gc
import operator
import weakref
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.func import entrypoint, task
from stepgraph.graph import START, StateGraph

T = {"configurable": {"thread_id": "t"}}


@dataclass
class Note:
    text: str


class Notes(TypedDict):
    notes: Annotated[list[Note], operator.add]


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_the_state_goes_with_the_result_of_a_run():
    inner = StateGraph(Notes).add_node("write", lambda state, config: {"notes": [Note("x" * 300)]})
    outer = StateGraph(Notes).add_node("inner", inner.add_edge(START, "write").compile())
    graph = outer.add_edge(START, "inner").compile(InMemorySaver())
    for _ in range(2):
        notes = [weakref.ref(note) for note in graph.invoke({"notes": [Note("y" * 300)]}, T)["notes"]]
        assert notes
        assert not any(note() for note in notes)


def test_a_workflow_holds_few_of_its_finished_results():
    @task
    def write(number):
        return Note(str(number) * 1000)

    @entrypoint(checkpointer=InMemorySaver())
    def workflow(count):
        notes = [weakref.ref(write(number).result()) for number in range(count)]
        return sum(note() is not None for note in notes)

    assert workflow.invoke(200, T) < 40


@pytest.mark.parametrize("options", [{}, {"if_busy": "reject"}], ids=["unleased", "leased"])
@pytest.mark.parametrize("mode", ["updates", "custom"])
@pytest.mark.parametrize("kind", ["graph", "subgraph", "workflow"])
def test_a_stream_that_tasks_have_read_closes_when_it_is_dropped(kind, mode, options):
    async def say(_, writer):
        writer("said")
        await asyncio.sleep(0)

    async def work(state):
        return [await task(say)(state) for _ in range(2)]

    def twice(node):
        return StateGraph(Notes).add_sequence([("a", node), ("b", node)]).add_edge(START, "a")

    if kind == "workflow":
        graph = entrypoint(checkpointer=InMemorySaver(), **options)(work)
    else:
        graph = twice(say if kind == "graph" else twice(say).compile()).compile(InMemorySaver(), **options)

    async def client():
        stream = graph.astream({"notes": []}, T, stream_mode=mode, subgraphs=True)
        await asyncio.ensure_future(anext(stream))  # as a server does, to send keep-alives meanwhile
        await asyncio.sleep(0)
        dropped = weakref.ref(stream)
        del stream
        assert dropped() is None
        await graph.ainvoke(None, T)
        return (await graph.aget_state(T)).next

    assert asyncio.run(client()) == ()
