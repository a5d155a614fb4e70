"""A graph's channel values, writes and task outcomes in their stored form, and back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from time import time
from typing import Any, Protocol

from stepgraph._kernel.state import Write
from stepgraph._names import PRIVATE, RETURN
from stepgraph._program.program import Program
from stepgraph._run.outcome import Done, Failed, Outcome, Paused
from stepgraph._storage.formats.manifests import Resolved
from stepgraph._storage.formats.records import LoggedAttempt, StoredWrite, TaskRecord
from stepgraph._storage.item_writer import ItemWriter
from stepgraph._storage.thawing import Thawer
from stepgraph._storage.values import failures
from stepgraph._storage.values.freezing import Brief, Freezer
from stepgraph._storage.values.lowering import SCALARS
from stepgraph._storage.values.packing import NONE, packers
from stepgraph._storage.values.pieces import Earlier
from stepgraph._storage.values.remembered import Frozen
from stepgraph.constants import START, TASKS
from stepgraph.errors import GraphBubbleUp, NodeError, SerializationError, is_invalid_resume

_BRIEF: dict[str, Brief] = {RETURN: "value", START: "wrapper"}
_CARRIERS = frozenset({START, TASKS, RETURN})
"""An input, a Send and the result of a call often hold a part of the state."""
_LABELS = {TASKS: "this step's queue of Sends"}
_MOST_LOGGED, _MOST_LOGGED_BYTES = 100, 2**18
"""A record is written whole after each attempt, so it keeps only so many, and so much of their questions."""


class Tried(Protocol):
    """A task, as far as its record tells of it."""

    name: str
    started: float
    attempts: int
    failure: NodeError | None
    record: TaskRecord | None
    retried: float
    unlogged: Sequence[LoggedAttempt]


class Encoder:
    """Serves one run."""

    def __init__(self, program: Program, freezer: Freezer, thawers: dict[str, Thawer]) -> None:
        self._thawers = thawers
        self._program, self._untracked, self._freezer = program, program.topology.untracked, freezer
        self.items: ItemWriter | None = None
        """Knows what is stored, so that an edited text is cut where it was cut before."""

    def value(self, channel: str, value: Any) -> bytes | Frozen:
        """A channel's snapshot, or a write to it."""
        if (type(value) is int and value.bit_length() < 64) or type(value) in SCALARS:
            return packers.pack(value)
        program, earlier = self._program, Earlier(partial(self.items.earlier, channel, value)) if self.items else ()
        if self._untracked:
            value = program.storable(channel, value)
        held = self.items.held() if self.items and channel in _CARRIERS else ()
        try:
            return self._freezer.freeze(
                program.codec, value, _LABELS.get(channel) or repr(channel), earlier, _BRIEF.get(channel), held
            )
        except SerializationError:
            if channel in (program.input_channels, PRIVATE) and type(value) is dict:
                for key, item in value.items():  # to name the key at fault
                    program.codec.encode(item, f"the private state of {key!r}" if channel == PRIVATE else repr(key))
            raise

    def writes(self, writes: Sequence[Write]) -> list[StoredWrite]:
        """Writes, without those to untracked channels."""
        stored = []
        for name, value in writes:
            if name not in self._untracked:
                stored.append([name, NONE if value is None else self.value(name, value)])
        return stored

    def whole_writes(self, writes: Sequence[Write]) -> list[StoredWrite]:
        """``writes`` as plain bytes, which is how a resume record has them in memory."""
        return [
            [name, b"".join((data.head, *data.items)) if type(data) is Frozen else data]
            for name, data in self.writes(writes)
        ]

    def snapshot(self, name: str, data: bytes, what: str) -> Any:
        """Decode a channel's snapshot, in such a way that its objects need not be encoded again."""
        codec = self._program.codec.for_key(name)
        if not isinstance(data, Resolved):
            return codec.decode(data, what)
        return self._thawers.setdefault(name, Thawer()).thaw(codec, self._freezer, data, what)

    def record(self, task: Tried, outcome: Outcome | None, base: TaskRecord | None) -> TaskRecord:
        """A task's record. ``base`` has what it has stored and asked so far, if anything."""
        writes, routes = (self.writes(outcome.writes), outcome.routes) if type(outcome) is Done else (None, [])
        error = handled = None
        if writes is None or task.failure:
            cause = outcome.error if isinstance(outcome, Failed) else task.failure.error if task.failure else None
            error = (
                None if cause is None or isinstance(cause, GraphBubbleUp) or is_invalid_resume(cause) else repr(cause)
            )
            handled = failures.encode(self._program.codec, task.failure.error) if task.failure else None
        started, seconds = task.started, time() - task.started
        if base is None and not task.unlogged:
            return TaskRecord(task.name, writes, routes, None, {}, {}, error, handled, started, seconds, task.attempts)
        record = base.copy() if base else TaskRecord(task.name)
        if task.unlogged or record.started:  # it has been tried before
            record.log = _log(task, outcome, record, error)
        record.writes, record.routes, record.error, record.handled = writes, routes, error, handled
        record.started, record.seconds, record.attempts = started, seconds, task.attempts
        return record

    def folded(self, task: Tried, done: Done) -> list[Any]:
        """``record(...).folded()``, for a task that has finished at its first try and called nothing."""
        return [self.writes(done.writes), task.started, time() - task.started, 1, {}, {}]

    def result_in(self, record: TaskRecord) -> Done:
        """The result of a task that has finished."""
        return Done(decode_writes(self._program, record.writes or (), f"node {record.name!r}"), record.routes)

    def failure_in(self, record: TaskRecord) -> Exception:
        """The error that a task's handler has taken over."""
        return failures.decode(self._program.codec, record.handled or b"")


def _log(task: Tried, outcome: Outcome | None, base: TaskRecord, error: str | None) -> list[LoggedAttempt]:
    """The attempts so far. With no ``outcome``, the next one has not begun."""
    before = task.record or base
    stored = before.logged() if before.log or (before.started and (before.error or before.interrupts)) else []
    log = [*stored, *task.unlogged]
    if log and outcome is not None:
        began, paused = task.retried or task.started, isinstance(outcome, Paused)
        log.append(
            [began, time() - began, error if isinstance(outcome, Failed) else None, base.interrupts if paused else None]
        )
    kept, room = [], _MOST_LOGGED_BYTES
    for *head, asked in reversed(log[-_MOST_LOGGED:]):
        room -= len(asked or b"")
        kept.append([*head, asked if room >= 0 else asked and b""])
    return kept[::-1]


def decode_writes(program: Program, writes: Sequence[StoredWrite], whose: str) -> list[Write]:
    """Reverse ``Encoder.writes``, for the channels that the graph has."""
    channels = program.topology.channels
    return [
        (name, program.codec.for_key(name).decode(data, f"{name!r} from {whose}"))
        for name, data in writes
        if name in channels
    ]
