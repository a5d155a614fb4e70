"""What a run no longer needs is freed at once, without the garbage collector."""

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
