"""The caller's side of a remote call: it sends a job, and takes in what happened on the worker."""

from __future__ import annotations

import threading
from typing import Any
from weakref import WeakKeyDictionary

from stepgraph._effects import Steps, Stopped
from stepgraph._effects.wakeup import Wakeup
from stepgraph._kernel.channel import MISSING
from stepgraph._program.actions import Action
from stepgraph._program.adapters import adapters_in_use
from stepgraph._run.persist.history import AttemptHistory
from stepgraph._run.persist.visit import already_running
from stepgraph._run.remote.briefs import STARTED, Records, Report
from stepgraph._run.remote.job import Job
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._storage.formats.records import AFTER, CHECKPOINTS, ITEMS, CheckpointRecord
from stepgraph._storage.pruning import runs_at
from stepgraph._storage.reader import CheckpointReader
from stepgraph._storage.thread import StoredThread
from stepgraph._types.namespace import Namespace
from stepgraph.errors import GraphInterrupt

_LOCK = threading.Lock()


class _Lender:
    """Knows where a thread has records of subgraphs, so that a job needs no search of its own."""

    def __init__(self) -> None:
        self._listed = False
        self._under: dict[str, set[str]] = {}
        self._turns: dict[str, int] = {}
        """Counts the changes to a node's persistent subgraphs. It is odd while one is being stored."""

    def _index(self, ns: str) -> None:
        parts = Namespace(ns).parts
        for end in range(1, len(parts) + 1):
            self._under.setdefault("|".join(parts[:end]), set()).add(ns)

    def lend(self, attempt: Attempt, thread: StoredThread) -> Steps[tuple[Records, int]]:
        """What subgraphs inside the node stored on an earlier attempt or keep between calls, and its turn."""
        if not self._listed:
            for ns in (yield from thread.namespaces()):
                self._index(ns)
            self._listed = True
        home, records = attempt.ns.without_ids().text, {}
        turn = self._turns.get(home, 0)
        for ns in {*self._under.get(attempt.ns.text, ()), *self._under.get(home, ())}:
            records[ns] = dict((yield from thread.read(ns, "", AFTER, None)))
        for ns, lane in (yield from _foreign_lanes(thread, records)):
            records.setdefault(ns, {}).update(
                (yield from thread.read(ns, f"{ITEMS}{lane}/", f"{ITEMS}{lane}/{AFTER}", None))
            )
        return records, turn

    def take_back(self, attempt: Attempt, history: AttemptHistory, report: Report, turn: int) -> Steps[None]:
        """Store what the job wrote, unless another job has changed the same persistent subgraph meanwhile."""
        recorder, home = history.recorder, attempt.ns.without_ids()
        persistent = any(map(home.encloses, report.records))
        if persistent:
            with _LOCK:
                if turn % 2 or self._turns.get(home.text, 0) != turn:
                    raise already_running(home.text)
                self._turns[home.text] = turn + 1
        try:
            yield from recorder.answers.mark_used(report.acted_on, attempt)
            for ns, written in sorted(report.records.items()):
                self._index(ns)
                if ns == recorder.ns.text:
                    yield from recorder.writer.put_sealed(written, attempt)
                else:
                    yield from recorder.visit.thread.write(ns, written, attempt)
            history.progress.update(report.progress)
            recorder.learn_places(report.places)
            for ns, checkpoint in report.progress.memory.items():
                recorder.visit.leave(ns, attempt, checkpoint)
        finally:
            if persistent:
                self._turns[home.text] = turn + 2


def _foreign_lanes(thread: StoredThread, records: Records) -> Steps[set[tuple[str, str]]]:
    """The lanes of other namespaces that these records refer to, as they do if the node once ran locally."""
    lanes = set()
    for ns, held in records.items():
        reader = CheckpointReader(thread, ns)
        checkpoints = sorted((key for key in held if key.startswith(CHECKPOINTS)), reverse=True)
        later: list[CheckpointRecord] = []
        for key in checkpoints:
            record = yield from reader.need(key.removeprefix(CHECKPOINTS), len(checkpoints))
            runs = yield from runs_at(reader, record, (yield from reader.results(record, None, later)))
            lanes |= {run[:2] for run in runs if run.ns not in records}
            later = [record]
    return lanes


_LENDERS: WeakKeyDictionary[StoredThread, _Lender] = WeakKeyDictionary()


def call_remotely(attempt: Attempt, action: Action, value: Any) -> Steps[Any]:
    """Have the attempt's executor call the node, and take in what happened there."""
    report = yield from _round_trip(attempt, action, value, again=False)
    # An answer given in advance serves one question only, so it stays here until a job has asked for it.
    if isinstance(report.error, GraphInterrupt) and any(
        attempt.answer(question, spare=True) is not MISSING for question in report.unanswered
    ):
        report = yield from _round_trip(attempt, action, value, again=True)
    if report.counts:
        attempt.strands.skip_to(report.counts)
    if report.error is not None:
        vars(report.error).update(report.details)
        raise report.error
    return report.value


def _round_trip(attempt: Attempt, action: Action, value: Any, *, again: bool) -> Steps[Report]:
    run = attempt.run
    if (history := attempt.history) is None:
        report = yield from _wait_for(attempt, Job(attempt, action, value, {}, again=again))
    else:
        try:
            lender = _LENDERS.setdefault(history.recorder.visit.thread, _Lender())
            records, turn = yield from lender.lend(attempt, history.recorder.visit.thread)
            yield from history.recorder.inline_calls(attempt.task_id)
            report = yield from _wait_for(attempt, Job(attempt, action, value, records, again=again))
            yield from lender.take_back(attempt, history, report, turn)
        except Exception as error:
            if run.is_savers_own(error):
                attempt.doom(error)
            raise
    if report.drain_reason is not None:
        run.control().request_drain(report.drain_reason)
    attempt.allow(report.inner_keys)
    attempt.hear(report.heard)
    return report


def _relay(attempt: Attempt, message: Any) -> None:
    if attempt.stopped:
        return
    if isinstance(message, tuple) and attempt.run.streams:
        index, ns, mode, data = message
        for adapter in adapters_in_use(attempt.run.program.registry):
            adapter.plugin.relayed(attempt.config, mode, data)
        attempt.run.streams.sinks[index].deliver(ns, mode, data)
    elif attempt.heartbeat and message == STARTED:
        attempt.heartbeat.start()
    elif attempt.heartbeat:
        attempt.heartbeat.beat()
    attempt.progress()


def _wait_for(attempt: Attempt, job: Job) -> Steps[Report]:
    wakeup, submitted = Wakeup(), []

    def submit() -> None:
        # A driver that is cancelled during the effect drops its result, and the job must not be lost with it.
        submitted.append(attempt.executor.submit(job, lambda message: _relay(attempt, message)))

    attempt.on_cancel(wakeup.set)
    try:
        yield submit, None, ()
        submitted[0].add_done_callback(wakeup.set)
        while not submitted[0].done():
            if attempt.stopped:
                raise Stopped
            yield wakeup.wait()
    except BaseException:
        for future in submitted:
            future.cancel()
        raise
    report: Report = submitted[0].result()
    return report
