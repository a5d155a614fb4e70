"""The caller's side of a remote call: it sends a job, and takes in what happened on the worker."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from stepgraph._effects import Steps, Stopped
from stepgraph._effects.workers import Wakeup
from stepgraph._kernel.channel import MISSING
from stepgraph._program.actions import Action
from stepgraph._run.job import STARTED, Job, Outcome, Records
from stepgraph._run.locating import already_running
from stepgraph._run.run import without_ids
from stepgraph._run.task import Task
from stepgraph._run.watch import relayed
from stepgraph._storage.formats.records import AFTER
from stepgraph._storage.thread import StoredThread, effect
from stepgraph.errors import GraphInterrupt

if TYPE_CHECKING:
    pass

_LOCK = threading.Lock()


class _Shelf:
    """Knows where a thread has records of subgraphs, so that a job needs no search of its own."""

    def __init__(self) -> None:
        self._listed = False
        self._under: dict[str, set[str]] = {}
        self._turns: dict[str, int] = {}
        """Counts the changes to a node's persistent subgraphs. It is odd while one is being stored."""

    def _index(self, ns: str) -> None:
        parts = ns.split("|")
        for end in range(1, len(parts) + 1):
            self._under.setdefault("|".join(parts[:end]), set()).add(ns)

    def lend(self, task: Task, thread: StoredThread) -> Steps[tuple[Records, int]]:
        """What subgraphs inside the node stored on an earlier attempt or keep between calls, and its turn."""
        if not self._listed:
            for _, ns in (yield effect(thread.saver, "logs", thread.id)):
                self._index(ns)
            self._listed = True
        home, records = without_ids(task.ns), {}
        turn = self._turns.get(home, 0)
        for ns in {*self._under.get(task.ns, ()), *self._under.get(home, ())}:
            records[ns] = dict((yield from thread.read(ns, "", AFTER, None)))
        return records, turn

    def take_back(self, task: Task, records: Records, turn: int) -> Steps[None]:
        """Store what the job wrote, unless another job has changed the same persistent subgraph meanwhile."""
        journal, home = task.run.journal, without_ids(task.ns)
        assert journal is not None
        persistent = any(f"{ns}|".startswith(f"{home}|") for ns in records)
        if persistent:
            with _LOCK:
                if turn % 2 or self._turns.get(home, 0) != turn:
                    raise already_running(home)
                self._turns[home] = turn + 1
        try:
            for ns, written in records.items():
                self._index(ns)
                yield from journal.adopt(written) if ns == journal.ns else journal.thread.write(ns, written)
        finally:
            if persistent:
                self._turns[home] = turn + 2


_SHELVES: WeakKeyDictionary[StoredThread, _Shelf] = WeakKeyDictionary()


def call_remotely(task: Task, action: Action, value: Any) -> Steps[Any]:
    """Have the task's executor call the node, and take in what happened there."""
    run = task.run
    outcome = yield from _round_trip(task, action, value, again=False)
    # An answer given in advance serves one question only, so it stays here until a job has asked for it.
    if isinstance(outcome.error, GraphInterrupt) and any(
        run.answer(question, spare=True) is not MISSING for question in outcome.unanswered
    ):
        outcome = yield from _round_trip(task, action, value, again=True)
    task.attempt.counts.update(outcome.counts)
    if outcome.error is not None:
        vars(outcome.error).update(outcome.details)
        raise outcome.error
    return outcome.value


def _round_trip(task: Task, action: Action, value: Any, *, again: bool) -> Steps[Outcome]:
    run = task.run
    if run.journal is None:
        outcome = yield from _wait_for(task, Job(task, action, value, {}, again=again))
    else:
        shelf = _SHELVES.setdefault(run.journal.thread, _Shelf())
        records, turn = yield from shelf.lend(task, run.journal.thread)
        outcome = yield from _wait_for(task, Job(task, action, value, records, again=again))
        if not run.abandoned:
            yield from shelf.take_back(task, outcome.records, turn)
        run.root.visited.update(outcome.visited)
    if outcome.children:
        task.children = {} if task.children is None else task.children  # a timed task shares its dict
        task.children.update(outcome.children)
    if outcome.drain_reason is not None:
        run.drain_control().request_drain(outcome.drain_reason)
    task.attempt.inner_keys.update(outcome.inner_keys)
    return outcome


def _wait_for(task: Task, job: Job) -> Steps[Outcome]:
    def relay(message: Any) -> None:
        if task.stopped:
            return
        if isinstance(message, tuple):
            index, ns, mode, data = message
            relayed(task, mode, data)
            task.run.sinks[index].deliver(ns, mode, data)
        elif task.pulse and message == STARTED:
            task.pulse.start()
        elif task.pulse:
            task.pulse.beat()
        task.progress()

    bell, submitted = Wakeup(), []
    task.abort = bell.ring
    try:
        # A driver that is cancelled during the effect drops its result, and the job must not be lost with it.
        yield (lambda: submitted.append(task.executor.submit(job, relay))), None, ()
        submitted[0].add_done_callback(bell.ring)
        while not submitted[0].done():
            if task.stopped:
                raise Stopped
            yield bell.wait()
    except BaseException:
        for future in submitted:
            future.cancel()
        raise
    outcome: Outcome = submitted[0].result()
    return outcome
