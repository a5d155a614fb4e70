"""The kinds of stored record, and their keys. ``frames`` turns them into bytes and back."""

from __future__ import annotations

from collections.abc import Callable, Container
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple, TypeVar

import attrs

from stepgraph._storage.formats.deltas import Delta
from stepgraph._types.ids import digest, task_id

FORMAT = 2
"""What is written. Every format up to this one is read."""

CHECKPOINTS = "c/"
STEP_RECORDS = "t/"
ITEMS = "i/"
RESUME = "resume"
LEASE = "lease"
NOTES = "n/"
"""Notes lie among a checkpoint's task records, under this prefix."""
AFTER = "~"
"""Sorts after every character of a key."""

LAST_NUMBER = 2**40 - 1
"""The greatest that the key of a pack can hold, and so the most items in a lane."""

UNKNOWN_KIND = "?"
"""Format 1 does not say which class of channel wrote a snapshot."""

StoredWrite = list[Any]
"""``[channel, encoded value]``. In a task's record it may be a manifest, or a delta from the channel's own."""
LoggedAttempt = list[Any]
"""``[started, seconds, the error's repr or None, the encoded interrupts that it paused on or None]``.

The interrupts are empty where they were too large to keep.
"""
Route = list[Any]
"""``[router's name or None for the node's own goto, nodes chosen, nodes sent to]``."""


def _with_optional(record: Any, fields: list[Any]) -> list[Any]:
    """The fields, and after them a map of those optional ones that are set, if any is."""
    optional = {}
    for name in record.OPTIONAL:
        if value := getattr(record, name):
            optional[name] = value
    return [*fields, optional] if optional else fields


class Ran(NamedTuple):
    """A task of the step that led to a checkpoint. Stored as a list."""

    which: int | str
    """A Send's place in the queue, or -1. Format 1, and ``update_state``, have the task's id instead."""
    name: str
    wrote: list[str]
    routes: list[Route]


@attrs.define
class CheckpointRecord:
    """One checkpoint, as its difference from its parent or, at ``depth`` 0, in full."""

    parent: str | None
    time: int
    """Nanoseconds since 1970."""
    step: int
    source: str
    seed: str | None
    """What its tasks' ids derive from, where that is not its own id."""
    caller: str | None
    """For a persistent subgraph, the task that it ran for. Other subgraphs have that in their namespace."""
    parents: dict[str, str]
    metadata: dict[str, Any]
    ran: list[list[Any]]
    changed: dict[str, str]
    updated: list[str]
    next: list[str]
    depth: int
    values: dict[str, bytes | Delta | None]
    versions: dict[str, int]
    seen: dict[str, dict[str, int]]
    amended: bool = False
    """Whether its resume record holds writes. Set in the write that adds them, so their loss shows."""
    result: list[Any] | None = None
    """The result of the parent's only task, where that has no record of its own. See ``TaskRecord.folded``."""
    graph: str = ""
    """For a subgraph, the fingerprint of its program. For the outermost graph, its name if it was given one."""
    attempt: str = ""
    """For a subgraph, the attempt that called it."""
    memory: dict[str, str] = attrs.Factory(dict)
    """The checkpoint from which each persistent subgraph inside this graph goes on, by namespace."""
    lanes: dict[str, int] = attrs.Factory(dict)
    """How many items each lane of the namespace has, on any branch. Each entry replaces the parent's."""
    id: str = ""
    earlier_metadata: dict[str, Any] = attrs.Factory(dict)
    """What earlier runs of the thread had in their metadata, and this run has not."""
    migrations: list[int] = attrs.Factory(list)
    """How many it has had: of its own graph's, and of the outermost graph's. Empty for none."""
    aliases: dict[str, str] = attrs.Factory(dict)
    """For nodes that were renamed while they were due, the name from which their tasks' ids derive."""
    kinds: dict[str, str] = attrs.Factory(dict)
    """The class of each channel whose snapshot is not just its value. Each entry replaces the parent's."""
    format: int = FORMAT
    OPTIONAL: ClassVar = ("earlier_metadata", "migrations", "aliases", "kinds")

    def fields(self) -> list[Any]:
        """What is stored, in order."""
        fields = [
            self.parent, self.time, self.step, self.source, self.seed, self.caller, self.parents, self.metadata,
            self.ran, self.changed, self.updated, self.next, self.depth, self.values, self.versions, self.seen,
            self.amended, self.result, self.graph, self.attempt, self.memory, self.lanes,
        ]  # fmt: skip
        has_optional = self.earlier_metadata or self.migrations or self.aliases or self.kinds
        return _with_optional(self, fields) if has_optional else fields

    @property
    def created_at(self) -> str:
        """The time in ISO 8601."""
        return datetime.fromtimestamp(self.time / 1e9, UTC).isoformat()

    def tasks(self) -> list[Ran]:
        """The tasks whose writes this checkpoint applied, in order."""
        return [Ran(*task) for task in self.ran]

    def task_id(self, name: str, which: int | str) -> str:
        """The id of a task that was planned here."""
        return which if isinstance(which, str) else task_id(self.seed or self.id, self.aliases.get(name, name), which)

    def described(self) -> dict[str, Any]:
        """The metadata as users see it."""
        return {**self.metadata, "source": self.source, "step": self.step, "parents": self.parents}


@attrs.define(slots=False)
class TaskRecord:
    """What became of a task, or of a call of a ``@task`` function. ``writes`` is None until it has finished."""

    name: str
    writes: list[StoredWrite] | None = None
    routes: list[Route] = attrs.Factory(list)
    interrupts: bytes | None = None
    """The questions that it last paused on, kept after they are answered."""
    paused_at: dict[str, str] = attrs.Factory(dict)
    """Each subgraph's checkpoint at that pause, by namespace. Those that had paused come first."""
    children: dict[str, str] = attrs.Factory(dict)
    """Each subgraph's latest checkpoint, by namespace."""
    error: str | None = None
    handled: bytes | None = None
    """The failure that an error handler has taken over: ``[class reference, repr, args, attributes]``."""
    started: float = 0.0
    seconds: float = 0.0
    attempts: int = 1
    attempt: str = ""
    """The identity of its latest attempt, which a resumed run goes on with."""
    made_by: str = ""
    """For a call, the identity of the attempt that made it."""
    kept: list[str] | None = attrs.Factory(list)
    """The calls that it had made at that pause, which later attempts reuse too. None stands for all."""
    memory: dict[str, str] | None = attrs.Factory(dict)
    """Where it left the persistent subgraphs inside it, by namespace. None where that is not worked out yet."""
    parts: dict[str, bytes] = attrs.Factory(dict)
    """The results of those of its strands that finished though it did not."""
    behind: list[str] = attrs.Factory(list)
    """Those of its questions that a bare answer passes over, since an earlier strand has one too."""
    old_names: bool = False
    """Whether it was first stored in format 1, so that its strands keep that format's names."""
    id: str = attrs.field(default="", kw_only=True)
    deadlines: dict[str, list[Any]] = attrs.field(factory=dict, kw_only=True)
    """For each of its questions that expires, by id: ``[when, in seconds since 1970, the encoded default]``."""
    migrations: list[int] = attrs.field(factory=list, kw_only=True)
    """Set where the graph that wrote it had more of them than its checkpoint has had."""
    log: list[LoggedAttempt] = attrs.field(factory=list, kw_only=True)
    """Its attempts in all runs, oldest first. Empty where the other fields tell of the only one."""
    OPTIONAL: ClassVar = ("deadlines", "migrations", "log")

    def fields(self) -> list[Any]:
        """What is stored, in order."""
        return _with_optional(self, [
            self.name, self.writes, self.routes, self.interrupts, self.paused_at, self.children, self.error,
            self.handled, self.started, self.seconds, self.attempts, self.attempt, self.made_by, self.kept,
            self.memory, self.parts, self.behind, self.old_names,
        ])  # fmt: skip

    def copy(self) -> TaskRecord:
        """A shallow copy. ``attrs.evolve`` takes ten times as long, which a fan-out would pay for each task."""
        twin = object.__new__(TaskRecord)
        twin.__dict__ = self.__dict__.copy()
        return twin

    def exchanges(self) -> list[bytes]:
        """Its encoded questions, also those in its log."""
        return list(filter(None, [*(asked for *_, asked in self.log), self.interrupts]))

    def with_exchanges(self, change: Callable[[bytes], bytes]) -> TaskRecord:
        """A copy in which those are changed so."""
        twin = self.copy()
        twin.interrupts = self.interrupts and change(self.interrupts)
        twin.log = [[*head, asked and change(asked)] for *head, asked in self.log]
        return twin

    def logged(self) -> list[LoggedAttempt]:
        """Its ``log``, or else the one attempt that its other fields tell of."""
        ended = [self.error, self.interrupts] if self.writes is None else [None, None]
        return self.log or [[self.started, self.seconds, *ended]]

    def folded(self) -> list[Any]:
        """The short form of a plain result, which the next checkpoint carries. That has its name and routes."""
        return [self.writes, self.started, self.seconds, self.attempts, self.children, self.memory]

    @classmethod
    def of_folded(cls, name: str, routes: list[Route], folded: list[Any]) -> TaskRecord:
        """Reverse ``folded``."""
        writes, started, seconds, attempts, children, memory = folded
        writes = [list(write) for write in writes]
        return cls(
            name, writes, routes, children=children, started=started, seconds=seconds, attempts=attempts, memory=memory
        )

    @classmethod
    def unfolded(cls, parent: CheckpointRecord, child: CheckpointRecord, recorded: Container[str]) -> TaskRecord | None:
        """The result that a checkpoint carries. Of several tasks, it is that of the one which is not ``recorded``."""
        assert child.result is not None
        tasks = {parent.task_id(task.name, task.which): task for task in child.tasks()}
        owners = [identity for identity in tasks if len(tasks) == 1 or identity not in recorded]
        if len(owners) != 1:
            return None
        task = tasks[owners[0]]
        record = cls.of_folded(task.name, task.routes, child.result)
        record.id = owners[0]
        return record


@attrs.define
class ResumeRecord:
    """What has been added to a checkpoint from outside: answers by interrupt id, and batches of writes."""

    answers: dict[str, bytes] = attrs.Factory(dict)
    writes: list[list[StoredWrite]] = attrs.Factory(list)
    salt: str = ""
    """Set where a copy or a fork shares its tasks' ids with another, to give them idempotency keys of their own."""
    id: str = attrs.field(default="", kw_only=True)
    migrations: list[list[int]] = attrs.field(factory=list, kw_only=True)
    """As in a task's record, for each of the last batches. The ones before them are as old as the checkpoint."""
    OPTIONAL: ClassVar = ("migrations",)

    def fields(self) -> list[Any]:
        """What is stored, in order."""
        return _with_optional(self, [self.answers, self.writes, self.salt])

    def exchanges(self) -> list[bytes]:
        """Each encoded answer and write."""
        return [*self.answers.values(), *(data for batch in self.writes for _, data in batch)]

    def with_exchanges(self, change: Callable[[bytes], bytes]) -> ResumeRecord:
        """A copy in which those are changed so."""
        answers = {identity: change(data) for identity, data in self.answers.items()}
        writes = [[[name, change(data)] for name, data in batch] for batch in self.writes]
        return attrs.evolve(self, answers=answers, writes=writes)


@attrs.define
class NoteRecord:
    """A fact about a step that never changes once it is stored.

    Kind "used" says that stored work has acted on the answer to the interrupt ``subject``. Kind "place"
    says which ``number`` the task ``subject`` gave, in ``group``, to the coroutine or thread with these ``marks``.
    Kind "ended" says that a run stopped here at the time ``number``, for the cause ``group``. ``subject`` says more.
    """

    kind: str
    subject: str
    group: str = ""
    number: int = 0
    marks: list[str] = attrs.Factory(list)
    id: str = attrs.field(default="", kw_only=True)

    def fields(self) -> list[Any]:
        """What is stored, in order."""
        return [self.kind, self.subject, self.group, self.number, self.marks]

    @property
    def name(self) -> str:
        """Its key under the checkpoint."""
        return NOTES + digest(f"{self.kind}:{self.subject}:{self.group}:{self.number}")


def pack_key(lane: str, number: int) -> str:
    """The key of the pack that starts with that item."""
    return f"{ITEMS}{lane}/{number:010x}"


@attrs.define
class PackRecord:
    """Consecutive items of one lane. Pruning leaves None in place of those that nothing refers to."""

    items: list[bytes | None]

    def fields(self) -> list[Any]:
        """What is stored, in order."""
        return [self.items]


@attrs.define
class LeaseRecord:
    """The claim of the run that last held a thread, and what another needs to go on in its place."""

    until: float
    """When it lapses, in seconds since 1970."""
    graph: str
    configurable: dict[str, Any]
    metadata: dict[str, Any]
    limits: dict[str, int]
    """The plain parts of the call's config. The limits are its ``recursion_limit`` and ``max_concurrency``."""
    before: list[str] | str
    after: list[str] | str
    """The breakpoints of the call, where it had its own."""
    resumed_at: int = 0
    """When somebody last told the thread to go on, in nanoseconds since 1970."""
    recoveries: int = 0
    """How many have begun, one after another, with the thread at ``progress``."""
    progress: str = ""
    id: str = attrs.field(default="", kw_only=True)

    def fields(self) -> list[Any]:
        """What is stored, in order."""
        return [
            self.until, self.graph, self.configurable, self.metadata, self.limits, self.before, self.after,
            self.resumed_at, self.recoveries, self.progress,
        ]  # fmt: skip


Record = TypeVar("Record", CheckpointRecord, TaskRecord, ResumeRecord, NoteRecord, LeaseRecord)
StepRecord = TaskRecord | ResumeRecord | NoteRecord
"""A record that lies under a checkpoint."""
