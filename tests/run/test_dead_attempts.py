"""Nothing of an attempt that failed, timed out or was cancelled is stored, streamed or reused."""

import asyncio
import itertools
import threading
from contextlib import suppress

import pytest

from run.support import (
    AT_ONCE,
    EMPTY,
    THREAD,
    Joined,
    Tapped,
    asked,
    attempt_number,
    line,
    logs,
    nested,
    turns,
    wait_for,
)
from stepgraph._run.tasks.task import CURRENT
from stepgraph.cache.memory import InMemoryCache
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.config import get_stream_writer
from stepgraph.func import task
from stepgraph.types import CachePolicy, Command, interrupt
from threads.workers import until

SOON = 0.05


def as_task(work, **policies):
    return lambda: task(name="work", **policies)(work)().result()


def as_subgraph(work, checkpointer=None):
    graph = line(logs(work)).compile(checkpointer)
    return lambda: graph.invoke(EMPTY)["log"][-1]


def stuck_once(entered, release):
    def slow():
        if entered.is_set():
            return "fresh"
        entered.set()
        wait_for(release)
        return "stale"

    return slow


HELPERS = {
    "task": as_task,
    "subgraph": as_subgraph,
    "persistent subgraph": lambda work: as_subgraph(work, True),
    "task in a subgraph": lambda work: as_subgraph(as_task(work)),
    "subgraph in a task": lambda work: as_task(as_subgraph(work)),
    "task in a task": lambda work: as_task(as_task(work)),
}
helpers = pytest.mark.parametrize("helper", HELPERS.values(), ids=HELPERS)


@helpers
@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("successor", ["retry", "handler"])
def test_a_resume_finds_only_the_work_of_the_attempt_that_paused(call, executor, helper, depth, successor):
    numbers, saver, outages = itertools.count(1), InMemorySaver(), [ConnectionError()]
    first, second = helper(lambda: next(numbers)), helper(lambda: next(numbers))

    def careful(state):
        return {"log": [quote := first(), interrupt(quote), second()]}

    def hasty(state):
        if not outages:
            return careful(state)
        first(), second()
        raise outages.pop()

    def graph():
        policy = {"retry_policy": AT_ONCE} if successor == "retry" else {"error_handler": careful}
        return nested(line(hasty, **policy), depth).compile(saver, executor=executor)

    assert asked(call(graph(), EMPTY, THREAD)) == [3]
    assert call(graph(), Command(resume="ok"), THREAD) == {"log": [3, "ok", 4]}


@helpers
def test_a_retry_after_a_pause_keeps_what_was_shown_and_repeats_the_rest(call, executor, helper):
    numbers = itertools.count(1)
    draw = helper(lambda: next(numbers))

    def node(state):
        log = [shown := draw(), interrupt(shown), draw()]
        if attempt_number() == 1:
            raise ConnectionError
        return {"log": log}

    graph = line(node, retry_policy=AT_ONCE).compile(InMemorySaver(), executor=executor)
    call(graph, EMPTY, THREAD)
    assert call(graph, Command(resume="ok"), THREAD) == {"log": [1, "ok", 3]}


@helpers
def test_work_that_outlasts_its_timeout_stores_nothing(call, helper):
    release, threads, saver, written, stuck = threading.Event(), Joined(), Tapped(), [], []

    def draft():
        if stuck:
            return "fresh"
        stuck.append(True)
        wait_for(release)
        return "stale"

    write = helper(draft)

    def node(state):
        return {"log": [text := write(), interrupt(text)]}

    graph = line(node, retry_policy=AT_ONCE, timeout=4 * SOON).compile(saver, executor=threads)
    assert asked(call(graph, EMPTY, THREAD)) == ["fresh"]
    saver.tap = written.append
    release.set()
    threads.join()
    assert written == []
    assert call(line(node).compile(saver), Command(resume="ok"), THREAD) == {"log": ["fresh", "ok"]}


@helpers
def test_work_that_ends_between_its_timeout_and_a_pause_leaves_the_thread_readable(call, helper):
    release, threads = threading.Event(), Joined()

    def fall_back(state):
        release.set()
        threads.join()
        return {"log": [interrupt("?")]}

    builder = line(logs(helper(lambda: wait_for(release))), timeout=2 * SOON, error_handler=fall_back, executor=threads)
    graph = builder.compile(InMemorySaver())
    call(graph, EMPTY, THREAD)
    assert call(graph, Command(resume="ok"), THREAD) == {"log": ["ok"]}


def test_a_late_attempt_neither_streams_nor_fills_the_cache():
    release, ended, threads, cache, runs = threading.Event(), threading.Event(), Joined(), InMemoryCache(), []

    def fetch():
        runs.append(True)
        if len(runs) > 1:
            return "fresh"
        wait_for(release)
        with suppress(BaseException):
            get_stream_writer()("stale")
        ended.set()
        return "stale"

    def fall_back(state):
        release.set()
        wait_for(ended)
        get_stream_writer()("fell back")

    node = logs(as_task(fetch, cache_policy=CachePolicy()))
    builder = line(node, timeout=4 * SOON, error_handler=fall_back, executor=threads)
    chunks = list(builder.compile(cache=cache).stream(EMPTY, stream_mode=["custom", "updates"]))
    threads.join()
    assert chunks == [("custom", "fell back"), ("updates", {"__error_handler__n0": None})]
    assert line(node).compile(cache=cache).invoke(EMPTY) == {"log": ["fresh"]}


@pytest.mark.parametrize("helper", [as_task, as_subgraph])
def test_a_write_in_flight_when_its_attempt_dies_is_not_taken_for_the_next_attempts(call, helper):
    numbers, armed, attempts, saver = itertools.count(1), [], [], Tapped()

    def draw():
        if (number := next(numbers)) == 1:
            armed.append(attempts[-1])
        return number

    def hold(ns):
        if armed:
            drawn_in = armed.pop()
            until(lambda: not drawn_in.may_write)
            threading.Event().wait(SOON)  # so that the next attempt could get ahead

    saver.tap, saver.awrite, work = hold, None, helper(draw)

    def node(state):
        attempts.append(CURRENT.get())
        return {"log": [number := work(), interrupt(number)]}

    [shown] = asked(call(line(node, retry_policy=AT_ONCE, timeout=3 * SOON).compile(saver), EMPTY, THREAD))
    assert shown > 1
    assert call(line(node).compile(saver), Command(resume="ok"), THREAD) == {"log": [shown, "ok"]}


@helpers
@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_work_left_running_at_ctrl_c_stores_nothing_and_runs_again(helper, stop):
    entered, release, threads, saver, written = threading.Event(), threading.Event(), Joined(), Tapped(), []

    start = task(name="start")(helper(stuck_once(entered, release)))

    def node(state):
        future = start()
        if not release.is_set():
            wait_for(entered)
            raise stop
        return {"log": [future.result()]}

    graph = line(node).compile(saver, executor=threads)
    with pytest.raises(stop):
        graph.invoke(EMPTY, THREAD)
    saver.tap = written.append
    release.set()
    threads.join()
    assert written == []
    assert graph.invoke(None, THREAD) == {"log": ["fresh"]}


@helpers
def test_a_cancelled_run_stores_nothing_after_it_has_returned(helper):
    entered, release, threads, saver, written = threading.Event(), threading.Event(), Joined(), Tapped(), []

    graph = line(logs(helper(stuck_once(entered, release)))).compile(saver, executor=threads)

    async def main():
        running = asyncio.create_task(graph.ainvoke(EMPTY, THREAD))
        await asyncio.to_thread(wait_for, entered)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        saver.tap = written.append
        release.set()
        await asyncio.to_thread(threads.join)
        await turns()
        assert written == []
        return await graph.ainvoke(None, THREAD)

    assert asyncio.run(main()) == {"log": ["fresh"]}


@pytest.mark.parametrize("helper", [helper for name, helper in HELPERS.items() if "persistent" not in name])
@pytest.mark.parametrize("policy", [{}, {"retry_policy": AT_ONCE}, {"error_handler": logs(lambda: "handled")}])
def test_a_savers_error_ends_the_run_even_if_the_node_swallows_it(call, helper, policy):
    outages, armed = [ConnectionError("the database is down")], []

    def fail_once(ns):
        if armed and outages:
            raise outages.pop()

    work = helper(lambda: armed.append(True) or "worked")

    def node(state):
        try:
            found = work()
        except Exception:
            found = "swallowed"
        return {"log": [helper(lambda: found)()]}

    graph = line(node, **policy).compile(Tapped(fail_once))
    with pytest.raises(ConnectionError, match="database is down"):
        call(graph, EMPTY, THREAD)
    assert call(graph, None, THREAD) == {"log": ["worked"]}
