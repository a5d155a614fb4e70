"""Threads that another engine began."""

import asyncio
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, TypedDict

import pytest

import stepgraph
from durability.support import Calls
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.config import strand
from stepgraph.errors import GraphChangedError, GraphInterrupt, SerializationError, ThreadConflictError
from stepgraph.func import task
from stepgraph.graph import START, StateGraph
from stepgraph.importing import ImportedCheckpoint, ImportedTask, import_thread
from stepgraph.types import Command, Interrupt, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
ID, OTHER_ID = "a" * 32, "b" * 32


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]


def graph_of(node, saver=None):
    return StateGraph(State).add_node("node", node).add_edge(START, "node").compile(saver)


def at_node(log=(), **progress):
    values, tasks = {"log": list(log), "branch:to:node": None}, [ImportedTask(name="node", **progress)]
    return ImportedCheckpoint(values=values, versions=dict.fromkeys(values, 1), tasks=tasks)


def imported(node, **progress):
    graph = graph_of(node, stepgraph.checkpointer("memory"))
    import_thread(graph, "t", at_node(**progress))
    return graph


def result(name, value):
    return ImportedTask(name=name, writes=[("result", value)])


def in_parts(*parts):
    """Runs the parts as strands, the last first, as a node's threads may."""
    results, questions = {}, []
    for index, part in reversed(list(enumerate(parts))):
        try:
            with strand(index) as block:
                block.keep(results.setdefault(index, block.result or part()))
        except GraphInterrupt as pause:
            questions += pause.args[0]
    if questions:
        raise GraphInterrupt(questions)
    return {"log": [results[index] for index in sorted(results)]}


@task
def fetch(name):
    return f"new {name}"


def test_it_keeps_its_state_time_and_metadata():
    graph, when = graph_of(lambda state: {"log": ["ran"]}, InMemorySaver()), datetime(2025, 3, 4, tzinfo=UTC)
    import_thread(graph, "t", replace(at_node(["old"]), step=7, created_at=when, metadata={"team": "a"}))
    state = graph.get_state(THREAD)
    assert (state.next, state.created_at) == (("node",), when.isoformat())
    assert (state.metadata["step"], state.metadata["team"]) == (7, "a")
    assert "node" in str(graph.explain(THREAD, "node"))
    assert graph.invoke(None, THREAD) == {"log": ["old", "ran"]}
    assert [past.metadata["step"] for past in graph.get_state_history(THREAD)] == [8, 7]


def test_a_question_keeps_its_id_and_earlier_answers_stand():
    def node(state):
        return {"log": [interrupt("one"), interrupt("two, reworded"), interrupt("three")]}

    graph = imported(node, answers=[1], questions=[Interrupt("two", ID)])
    assert graph.invoke(None, THREAD)["__interrupt__"][0].id == ID
    assert graph.invoke(Command(resume={ID: 2}), THREAD)["__interrupt__"][0].value == "three"
    assert graph.invoke(Command(resume=3), THREAD) == {"log": [1, 2, 3]}


def test_an_answer_never_reaches_a_part_that_asks_something_else():
    def node(state):
        return in_parts(lambda: interrupt("pay Ann?"), lambda: interrupt("pay Bob?"))

    graph = imported(node, questions=[Interrupt("pay Ann?", ID)])
    assert [one.value for one in graph.invoke(Command(resume="yes"), THREAD)["__interrupt__"]] == ["pay Bob?"]
    assert graph.invoke(Command(resume="no"), THREAD) == {"log": ["yes", "no"]}


def test_what_a_part_asks_after_the_open_question_takes_no_earlier_answer():
    def node(state):
        return in_parts(lambda: interrupt("pay Ann?"), lambda: [interrupt("pay Bob?"), interrupt("sure?")])

    graph = imported(node, answers=["Ann"], questions=[Interrupt("pay Bob?", ID)])
    graph.invoke(Command(resume="Bob"), THREAD)
    assert graph.invoke(Command(resume="sure"), THREAD) == {"log": ["Ann", ["Bob", "sure"]]}


@pytest.mark.parametrize("asynchronous", [False, True])
def test_calls_find_their_results_by_number_and_name(asynchronous):
    def node(state):
        return {"log": [fetch(number).result() for number in range(5)]}

    graph = imported(node, calls={0: result("fetch", "old"), 2: result("fetch", None), 3: result("renamed", "wrong")})
    assert Calls(graph, asynchronous).invoke(None, THREAD) == {"log": ["old", "new 1", None, "new 3", "new 4"]}


def test_coroutines_take_turns_at_their_calls():
    async def twice():
        return [await fetch(0), await fetch(0)]

    async def node(state):
        return {"log": await asyncio.gather(twice(), twice())}

    graph = imported(node, calls={number: result("fetch", number) for number in range(4)})
    assert asyncio.run(graph.ainvoke(None, THREAD)) == {"log": [[0, 2], [1, 3]]}


def test_subgraphs_that_threads_call_are_known_by_their_input():
    inner, turn = graph_of(lambda state: {"log": [interrupt(state["log"][0])]}), threading.Event()

    def call(name):
        try:
            assert name == "b" or turn.wait(60)
            return inner.invoke({"log": [name]})["log"]
        finally:
            turn.set()

    def node(state):
        with ThreadPoolExecutor(2) as pool:
            return {"log": [one.result() for one in [pool.submit(copy_context().run, call, name) for name in "ab"]]}

    questions = [Interrupt("a", ID), Interrupt("b", OTHER_ID)]
    paused = [replace(at_node([one.value], questions=[one]), input={"log": [one.value]}) for one in questions]
    graph = imported(node, questions=questions, subgraphs=dict(enumerate(paused)))
    assert graph.invoke(Command(resume={ID: 1, OTHER_ID: 2}), THREAD) == {"log": [["a", 1], ["b", 2]]}


def test_a_new_subgraph_does_not_take_an_imported_one_s_place():
    inner = graph_of(lambda state: {"log": ["ran"]})

    def node(state):
        return in_parts(*(lambda name=name: inner.invoke({"log": [name]})["log"] for name in ("new", "old")))

    graph = imported(node, subgraphs={0: at_node(["imported"])})
    assert graph.invoke(None, THREAD) == {"log": [["new", "ran"], ["imported", "ran"]]}


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("checkpoint", "error"),
    [
        (at_node([threading.Lock()]), SerializationError),
        (replace(at_node(), tasks=[ImportedTask(name="ghost")]), GraphChangedError),
        (at_node(questions=[Interrupt(1, ID), Interrupt(2, OTHER_ID)]), ValueError),
        (replace(at_node(), persistent_subgraphs=[at_node()]), ValueError),
    ],
)
def test_what_the_graph_could_not_go_on_with_is_not_stored(checkpoint, error, dry_run):
    graph = graph_of(lambda state: None, saver := InMemorySaver())
    with pytest.raises(error):
        import_thread(graph, "t", checkpoint, dry_run=dry_run)
    assert saver.head("t") is None


def test_a_dry_run_stores_nothing_and_no_thread_is_overwritten():
    graph = graph_of(lambda state: None, saver := InMemorySaver())
    import_thread(graph, "t", at_node(), dry_run=True)
    assert saver.head("t") is None
    graph.invoke({"log": ["mine"]}, THREAD)
    for dry_run in (False, True):
        with pytest.raises(ThreadConflictError, match="already exists"):
            import_thread(graph, "t", at_node(), dry_run=dry_run)
    assert graph.get_state(THREAD).values == {"log": ["mine"]}


def test_a_new_thread_whose_run_has_stored_only_its_lease_is_left_to_it():
    def node(state):
        with pytest.raises(ThreadConflictError):
            import_thread(graph, "t", at_node())
        return {"log": ["mine"]}

    graph = graph_of(node, InMemorySaver())
    assert graph.invoke({}, THREAD, if_busy="reject", durability="exit") == {"log": ["mine"]}


@pytest.mark.parametrize("writes", [1, 2])
def test_one_that_was_cut_short_leaves_no_thread_and_can_be_repeated(writes):
    class Dying(InMemorySaver):
        left = writes

        def write(self, *arguments):
            self.left -= 1
            if self.left == -1:
                raise KeyboardInterrupt
            super().write(*arguments)

    inner = graph_of(lambda state: {"log": ["ran"]})
    graph = graph_of(lambda state: {"log": [inner.invoke({})["log"] for _ in range(2)]}, saver := Dying())
    checkpoint = at_node(subgraphs={0: at_node(["first"]), 1: at_node(["second"])})
    with pytest.raises(KeyboardInterrupt):
        import_thread(graph, "t", checkpoint)
    assert graph.get_state(THREAD).created_at is None
    import_thread(graph, "t", checkpoint)
    assert len(saver.logs("t")) == 3
    assert graph.invoke(None, THREAD) == {"log": [["first", "ran"], ["second", "ran"]]}
