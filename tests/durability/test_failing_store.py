"""Each store operation fails in turn, before or after it applies, once or until the process is replaced."""

import asyncio
import itertools
import random
import sqlite3
from contextlib import closing, suppress

import pytest

from durability import programs
from durability.support import Log, T, asks, chain, says, thread
from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError
from stepgraph.types import Command, RetryPolicy


class Outage(StorageError):
    pass


class Failing(BaseCheckpointSaver):
    """Fails operation number ``at``. If ``lasting``, every later one fails too, as if the process had died."""

    def __init__(self, inner, at, applied=False, lasting=False):
        self.inner, self.at, self.applied, self.lasting = inner, at, applied, lasting
        self.count, self.failed = itertools.count(), None

    def _do(self, method, *args):
        number = next(self.count)
        if number == self.at:
            self.failed = method
            if self.applied:
                getattr(self.inner, method)(*args)
        if number == self.at or (self.lasting and number > self.at):
            raise Outage(f"{method} number {number}")
        return getattr(self.inner, method)(*args)

    def head(self, *args):
        return self._do("head", *args)

    def read(self, *args):
        return self._do("read", *args)

    def write(self, *args):
        return self._do("write", *args)

    def logs(self, *args):
        return self._do("logs", *args)

    def delete(self, *args):
        return self._do("delete", *args)


@pytest.fixture
def disk(tmp_path):
    with closing(sqlite3.connect(tmp_path / "runs.db", check_same_thread=False)) as connection:
        saver = SqliteSaver(connection)
        saver.setup()
        connection.execute("PRAGMA synchronous=OFF")  # nothing here outlives the process, and there are many runs
        yield saver


def each_failure(disk, attempt):
    """Call ``attempt(saver, name)`` with each failure in turn, and yield the name after each that struck."""
    for at in itertools.count():
        for applied in (False, True):
            saver, name = (
                Failing(disk, at, applied, lasting=random.Random(at + applied).random() < 0.5),
                f"{at}{applied}",
            )
            try:
                attempt(saver, name)
            except StorageError:
                assert saver.failed
            else:
                assert not saver.failed, f"the failure of {saver.failed} number {at} was swallowed"
                assert at > 0
                return
            yield name
            if saver.failed != "write":
                break


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_run_recovers_from_the_failure_of_any_operation(name, disk):
    expected, notes, chance = programs.undisturbed(name, disk), [], random.Random(name)
    graph = programs.build(name, disk, notes.append)

    def attempt(saver, case):
        notes.clear()
        programs.finish(name, graph.copy({"checkpointer": saver}), thread(case), asynchronous=chance.random() < 0.15)

    for case in each_failure(disk, attempt):
        stored, before = programs.stored_labels(disk, thread(case)), notes[:]
        assert programs.finish(name, graph, thread(case)) == expected, case
        if programs.saves_each_step(name):
            programs.check_only_work_in_flight_is_repeated(before, stored, notes[len(before) :])
        assert next(graph.get_state_history(thread(case))).values == expected
        disk.delete_thread(case)


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_run_recovers_from_one_failure_after_another(name, disk):
    expected = programs.undisturbed(name, disk)
    for seed in range(4):
        chance, result = random.Random(seed), None
        while result is None:
            saver = Failing(disk, chance.randrange(3, 45), chance.random() < 0.5, chance.random() < 0.5)
            with suppress(StorageError):
                result = programs.finish(name, programs.build(name, saver), thread(seed))
        assert result == expected
        assert programs.stored_labels(disk, thread(seed)) >= set(expected["log"])


class Cancelling(Failing):
    """Cancels the task that runs the graph while operation number ``at`` is under way."""

    def __init__(self, inner, at):
        super().__init__(inner, at)
        self.task = asyncio.current_task()

    def _do(self, method, *args):
        if next(self.count) == self.at:
            self.task.get_loop().call_soon_threadsafe(self.task.cancel)
        return getattr(self.inner, method)(*args)


@pytest.mark.parametrize("name", ["fan_out", "subgraphs", "interrupts", "remembering_every_5", "remembering_at_exit"])
def test_a_run_that_is_cancelled_during_any_operation_resumes(name, disk):
    async def first_turn(at):
        graph = programs.build(name, Cancelling(disk, at))
        await graph.ainvoke({"turn": 1}, thread(at), **programs.PROGRAMS[name][2])

    expected = programs.undisturbed(name, disk)
    for at in itertools.count():
        with suppress(asyncio.CancelledError):
            asyncio.run(first_turn(at))
            break
        assert programs.finish(name, programs.build(name, disk), thread(at)) == expected, at
    assert at > 3


def paused(saver):
    return chain(Log, "a", "b", inner=chain(Log, "c", ask=asks("?")).compile()).compile(checkpointer=saver)


@pytest.mark.parametrize("operation", ["prune", "copy", "update"])
def test_upkeep_that_fails_leaves_a_thread_that_resumes(operation, disk):
    graph = paused(disk)
    graph.invoke({"log": []}, T)
    disk.copy_thread("t", "undisturbed")
    expected = graph.invoke(Command(resume="yes"), thread("undisturbed"))

    def attempt(saver, name):
        (saver if operation == "copy" else disk).copy_thread("t", name)
        if operation == "prune":
            saver.prune([name])
        if operation == "update":
            paused(saver).update_state(graph.get_state(thread(name)).tasks[0].state, {"log": []})

    for name in each_failure(disk, attempt):
        if graph.get_state(thread(name)).metadata is None:
            assert operation == "copy"
            disk.copy_thread("t", name)
        assert graph.invoke(Command(resume="yes"), thread(name)) == expected
        assert list(disk.list(thread(name)))


def test_a_failing_store_is_not_the_nodes_failure_so_nothing_is_retried_or_handled(disk):
    handled = []
    builder = chain(Log, "a").add_edge("a", "inner")
    builder.add_node(
        "inner",
        chain(Log, b=says("b")).compile(),
        retry_policy=RetryPolicy(retry_on=Exception, initial_interval=0),
        error_handler=lambda state: handled.append(state),
    )
    struck = list(each_failure(disk, lambda saver, name: builder.compile(saver).invoke({"log": []}, thread(name))))
    assert len(struck) > 8
    assert not handled
