"""A ``checkpointer=True`` subgraph remembers each call of its thread's branch exactly once."""

import itertools
import operator
import threading
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest

from run.support import AT_ONCE, EMPTY, THREAD, Joined, Tapped, asked, line, logs, nested, wait_for
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.func import task
from stepgraph.graph import START
from stepgraph.types import Command, interrupt


class Diary(TypedDict):
    pages: Annotated[list, operator.add]


class Crash(BaseException):
    pass


def diarist(*steps, via="node"):
    """A node that tells a persistent subgraph the last entry of the log, and logs all that it remembers."""
    nodes = [lambda state, step=step: {"pages": [step()]} for step in steps] or [lambda state: None]
    diary = line(*nodes, schema=Diary).compile(checkpointer=True)

    def write(entry):
        return " ".join(diary.invoke({"pages": [entry]})["pages"])

    if via == "task":
        return lambda state: {"log": [task(write)(state["log"][-1]).result()]}
    return lambda state: {"log": [write(state["log"][-1])]}


def told(call, graph, entry, config=THREAD, **options):
    return call(graph, {"log": [entry]}, config, **options)["log"][-1]


@pytest.fixture(params=["node", "task", "subgraph"])
def build(request):
    def build(*steps, **policies):
        return nested(line(diarist(*steps, via=request.param), **policies), request.param == "subgraph")

    return build


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_it_remembers_every_run_of_its_thread_and_no_other(call, executor, build, durability):
    graph = build().compile(InMemorySaver(), executor=executor)
    assert [told(call, graph, entry, durability=durability) for entry in "abc"] == ["a", "a b", "a b c"]
    assert told(call, graph, "x", {"thread_id": "other"}) == "x"


def test_an_update_of_its_paused_parent_does_not_double_its_writes(call, executor, build):
    graph = build(lambda: "read", lambda: interrupt("?")).compile(InMemorySaver(), executor=executor)
    call(graph, {"log": ["a"]}, THREAD)
    graph.update_state(THREAD, EMPTY, START)
    assert asked(call(graph, None, THREAD)) == ["?"]
    assert call(graph, Command(resume="yes"), THREAD)["log"][-1] == "a read yes"


@pytest.mark.parametrize("prune", [False, True])
@pytest.mark.parametrize("fork_by", ["update", "input"])
def test_a_fork_forgets_the_branch_that_it_left(call, executor, build, prune, fork_by):
    graph = build().compile(saver := InMemorySaver(), executor=executor)
    told(call, graph, "a")
    earlier = graph.get_state(THREAD).config
    told(call, graph, "left")
    if fork_by == "update":
        graph.update_state(earlier, EMPTY)
    else:
        assert told(call, graph, "b", earlier) == "a b"
    if prune:
        saver.prune(["t"])
    assert told(call, graph, "c") == ("a c" if fork_by == "update" else "a b c")


def paused_within(kinds):
    """A thread that is paused below subgraphs, each of which is persistent or not."""
    graph = line(lambda state: {"log": [interrupt("go on?")]}, lambda state: None, lambda state: None)
    for persistent in kinds:
        graph = line(graph.compile(checkpointer=persistent))
    graph = graph.compile(InMemorySaver())
    graph.invoke(EMPTY, THREAD)
    return graph


nestings = pytest.mark.parametrize("kinds", [*itertools.product([None, True], repeat=3)], ids=str)


@nestings
def test_a_pause_that_pruning_keeps_can_be_answered_anew(kinds):
    graph = paused_within(kinds)
    paused = graph.get_state(THREAD).config
    graph.invoke(Command(resume="yes"), THREAD)
    graph.checkpointer.prune(["t"], keep=2)
    assert graph.invoke(Command(resume="no"), paused) == {"log": ["no"]}


@nestings
def test_pruning_keeps_the_subgraphs_of_a_pause_that_was_updated(kinds):
    graph = paused_within(kinds)
    graph.update_state(THREAD, EMPTY)
    graph.checkpointer.prune(["t"])
    assert graph.get_state(THREAD, subgraphs=True).next == ("n0",)


def test_a_copy_goes_on_by_itself(call, build):
    graph = build().compile(saver := InMemorySaver())
    told(call, graph, "a")
    saver.copy_thread("t", "copy")
    assert [told(call, graph, "b"), told(call, graph, "c", {"thread_id": "copy"})] == ["a b", "a c"]


def test_an_update_at_its_own_config_is_remembered(call):
    graph = line(diarist()).compile(InMemorySaver())
    told(call, graph, "a")
    graph.update_state({"configurable": {"thread_id": "t", "checkpoint_ns": "n0"}}, {"pages": ["edit"]})
    assert told(call, graph, "b") == "a edit b"


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_crash_at_any_write_neither_loses_nor_repeats_a_call(call, build, durability):
    for survived in itertools.count():
        saver, writes = Tapped(), itertools.count(-survived)

        def crash(ns, writes=writes):
            if next(writes) >= 0:
                raise Crash

        graph = build(lambda: "1", lambda: "2").compile(saver)
        told(call, graph, "a")
        before, saver.tap = graph.get_state(THREAD).config, crash
        with suppress(Crash):
            told(call, graph, "b", durability=durability)
            break
        saver.tap = lambda ns: None
        again = {"log": ["b"]} if graph.get_state(THREAD).config == before else None
        assert call(graph, again, THREAD)["log"][-1] == "a 1 2 b 1 2", survived
    assert survived


@pytest.mark.parametrize("via", ["node", "task"])
def test_it_can_be_retried_while_its_timed_out_call_still_runs(call, via):
    release, threads, stuck = threading.Event(), Joined(), []

    def slow():
        if stuck:
            return "fresh"
        stuck.append(True)
        wait_for(release)
        return "stale"

    builder = line(diarist(lambda: "read", slow, via=via), timeout=0.2, retry_policy=AT_ONCE)
    graph = builder.compile(InMemorySaver(), executor=threads)
    assert told(call, graph, "a") == "a read fresh"
    release.set()
    threads.join()
    assert told(call, graph, "b") == "a read fresh b read fresh"


@pytest.mark.parametrize("checkpointer", [None, True])
@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize("by_id", [False, True])
def test_an_answer_at_its_own_config_is_used_after_a_replay_from_there(call, checkpointer, depth, by_id):
    inner = line(logs(lambda: "read"), logs(lambda: interrupt("?"))).compile(checkpointer)
    graph = line(nested(line(inner), depth).compile(), logs(lambda: "after")).compile(InMemorySaver())
    call(graph, EMPTY, THREAD)
    state = graph.get_state(THREAD, subgraphs=True)
    while state.tasks[0].state:
        state = state.tasks[0].state
    [question] = call(graph, None, state.config)["__interrupt__"]
    answer = Command(resume={question.id: "yes"} if by_id else "yes")
    assert call(graph, answer, state.config) == {"log": ["read", "yes", "after"]}
    assert graph.get_state(THREAD).next == ()
