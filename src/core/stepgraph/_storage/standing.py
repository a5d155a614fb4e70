"""How a thread stands, worked out from its newest records. No state is decoded, and no user's class is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from time import time
from typing import Any

import attrs

from stepgraph._effects import Steps
from stepgraph._names import BRANCH, UNNAMED
from stepgraph._storage.formats import tokens
from stepgraph._storage.formats.checkpoint_ids import tick_of
from stepgraph._storage.formats.frames import BadRecord, unframe
from stepgraph._storage.formats.records import (
    LEASE,
    CheckpointRecord,
    LeaseRecord,
    ResumeRecord,
    TaskRecord,
)
from stepgraph._storage.reader import CheckpointReader
from stepgraph._storage.thread import StoredThread
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._types.commands import Interrupt
from stepgraph._types.ids import digest
from stepgraph._types.snapshots import Status, ThreadInfo
from stepgraph.constants import TASKS

MOST_RECOVERIES = 3
"""A thread whose runs keep dying at one place is given up after this many, so that it cannot take down every worker."""
_CODEC = ValueCodec(opaque=True)


class OpenStep:
    """The step that starts from a checkpoint, and what has become of its tasks."""

    def __init__(self, record: CheckpointRecord, tasks: Mapping[str, TaskRecord], resume: ResumeRecord | None) -> None:
        self._record, self._resume = record, resume or ResumeRecord()
        self._tasks = [task for key, task in tasks.items() if "/" not in key]
        self._unfinished = [task for task in self._tasks if task.writes is None]

    @cached_property
    def due(self) -> list[str]:
        """The nodes of its tasks, with those that a ``Command`` has added."""
        due = list(self._record.next)
        for name, data in (write for batch in self._resume.writes for write in batch):
            if name == TASKS:
                due.append(str(getattr(_CODEC.decode(data, "a Send"), "node", "")))
            elif name.startswith(BRANCH) and name.removeprefix(BRANCH) not in due:
                due.append(name.removeprefix(BRANCH))
        return due

    @property
    def next(self) -> tuple[str, ...]:
        """Those of them that have no result, as a snapshot has it."""
        left = Counter(self.due) - Counter(task.name for task in self._tasks if task.writes is not None)
        return tuple(left.elements()) or tuple(self.due)

    @cached_property
    def _waiting(self) -> list[tuple[TaskRecord, list[Interrupt[Any]]]]:
        """The tasks that have open questions, with those. The error of one that a handler has taken over is past."""
        found = []
        for task in self._unfinished:
            if task.interrupts and (task.error is None or task.handled):
                asked = _CODEC.decode_questions(task.interrupts, "an interrupt")
                if still_open := [question for question in asked if question.id not in self._resume.answers]:
                    found.append((task, still_open))
        return found

    @property
    def questions(self) -> dict[str, Interrupt[Any]]:
        """The open ones, by id."""
        return {question.id: question for _, asked in self._waiting for question in asked}

    @property
    def deadlines(self) -> dict[str, list[Any]]:
        """Those of the open questions, as a task's record has them."""
        pairs = ((task, question.id) for task, asked in self._waiting for question in asked)
        return {identity: task.deadlines[identity] for task, identity in pairs if identity in task.deadlines}

    @property
    def failures(self) -> list[TaskRecord]:
        """The records of the tasks that have failed."""
        waiting = {id(task) for task, _ in self._waiting}
        return [task for task in self._unfinished if task.error and id(task) not in waiting]

    @property
    def idle(self) -> bool:
        """Whether a run would find nothing to do but to ask the open questions again."""
        finished = len(self._tasks) - len(self._unfinished)
        unanswered = sum(
            len(still_open) == len(_CODEC.decode_questions(task.interrupts or b"", "an interrupt"))
            for task, still_open in self._waiting
        )
        return not self.due or (unanswered > 0 and finished + unanswered >= len(self.due))

    @property
    def status(self) -> Status:
        """That of a thread that rests here."""
        return "failed" if self.failures else "paused" if self._waiting else "unfinished" if self.due else "finished"

    @property
    def mark(self) -> str:
        """The mark of a thread that rests here."""
        if (status := self.status) == "paused" and (deadlines := self.deadlines):
            return tokens.expiring(min(when for when, _ in deadlines.values()))
        return tokens.AT_REST[status]


@attrs.frozen(kw_only=True)
class Standing:
    """A thread as it was found. ``record`` and ``step`` are None if it has no checkpoint of its outermost graph."""

    thread: StoredThread
    status: Status
    record: CheckpointRecord | None = None
    step: OpenStep | None = None
    lease: LeaseRecord | None = None
    """The last one, which may have ended. It is read only where it can matter."""
    problem: str | None = None
    """Why it is damaged, or has failed though no task has."""

    @property
    def info(self) -> ThreadInfo:
        """As users see it."""
        record, lease, thread = self.record, self.lease, self.thread
        graph = (record.graph or UNNAMED) if record and record.format > 1 else None
        metadata = {**record.earlier_metadata, **record.metadata} if record else {}
        if lease and (thread.mark in tokens.UNDER_LEASE or not (record and record.graph)):
            graph, metadata = (
                lease.graph,
                metadata | lease.configurable | lease.metadata,
            )  # its run may not have stored a checkpoint
        tick = tick_of(thread.latest)
        return ThreadInfo(
            thread_id=thread.id,
            graph=graph,
            status=self.status,
            next=self.step.next if self.step else (),
            updated_at=datetime.fromtimestamp(tick / 1e9, UTC) if tick > 0 else None,
            metadata=metadata,
        )


def read_lease(thread: StoredThread) -> Steps[LeaseRecord | None]:
    """The record of the thread's last lease."""
    rows = yield from thread.read("", LEASE, LEASE + "!", 1)
    try:
        return unframe("", LEASE, rows[0][1], LeaseRecord) if rows else None
    except BadRecord as problem:
        raise thread.damaged("", thread.latest, f"has a lease that {problem}") from None


def is_running(thread: StoredThread) -> Steps[bool]:
    """Whether a run holds a lease on it that has not lapsed."""
    return thread.mark == tokens.LEASED and _is_live((yield from read_lease(thread)))


def _is_live(lease: LeaseRecord | None) -> bool:
    return lease is not None and lease.until > time()


def standing_of(thread: StoredThread) -> Steps[Standing]:
    """How an open thread stands."""
    reader, record, step, mark = CheckpointReader(thread, ""), None, None, thread.mark[:1]
    if thread.latest:  # a run that saves only at its end can die between its subgraphs' records and its own
        record = yield from reader.need(thread.latest)
        results = yield from reader.results(record)
        step = OpenStep(record, results.tasks, results.resume)
    lease = (yield from read_lease(thread)) if mark in (*tokens.UNDER_LEASE, tokens.EXPIRING) else None
    status: Status = step.status if step else "unfinished"
    if mark == tokens.LEASED and _is_live(lease):
        status = "running"
    elif lease and mark in tokens.UNDER_LEASE and step and not step.idle:
        hopeless = lease.recoveries >= MOST_RECOVERIES and lease.progress == (yield from progress_of(thread))
        status = "failed" if hopeless else "stalled"
    elif mark == tokens.FAILED:
        status = "failed"
    given_up = status == "failed" and not (step and step.failures)
    problem = f"given up after {MOST_RECOVERIES} recoveries without progress" if given_up else None
    return Standing(thread=thread, status=status, record=record, step=step, lease=lease, problem=problem)


def progress_of(thread: StoredThread) -> Steps[str]:
    """A digest that changes whenever a step, a task or a ``@task`` call of the open step finishes, at any depth."""
    finished: list[Any] = []
    for ns in (yield from thread.namespaces()):
        reader = CheckpointReader(thread, ns)
        if (latest := (yield from reader.latest_id())) and latest >= thread.latest:
            results = yield from reader.results((yield from reader.need(latest)))
            finished += latest, sorted(key for key, task in results.tasks.items() if task.writes is not None)
    return digest(repr(finished))


def last_active(found: Standing) -> Steps[float]:
    """In seconds since 1970. A conversation inside one node or subgraph goes on without a checkpoint of the root's."""
    thread, times = found.thread, [tick_of(found.thread.latest) / 1e9]
    if found.record and found.step and found.step.due:
        results = yield from CheckpointReader(thread, "").results(found.record)
        times += [task.started + task.seconds for task in results.tasks.values()]
        for ns in (yield from thread.namespaces()):
            times.append(tick_of((yield from CheckpointReader(thread, ns).latest_id())) / 1e9)
    return max(times)
