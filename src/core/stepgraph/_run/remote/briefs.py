"""What travels to a worker, and what comes back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from stepgraph._names import PREVIOUS, PRIVATE, TASK_KEY
from stepgraph._run.persist.history import Progress
from stepgraph._run.remote.reopening import Reopening
from stepgraph._run.scope import Scope
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._storage.formats.records import CheckpointRecord, NoteRecord, TaskRecord
from stepgraph._types.migrations import Heritage
from stepgraph._types.namespace import Namespace
from stepgraph._types.runtime import ExecutionInfo, RunControl
from stepgraph.errors import GraphInterrupt

Records = dict[str, dict[str, Any]]
"""Stored records by namespace and key."""
Post = Callable[[Any], None]

STARTED, ALIVE = "started", "alive"
"""Any other message is a stream chunk: ``(index of the sink, namespace, mode, data)``."""


@attrs.frozen(kw_only=True)
class ThreadBrief:
    """What the node's calls and subgraphs need to know of the thread."""

    thread_id: str
    checkpoint: CheckpointRecord
    """Without its state."""
    records: Records
    earlier: TaskRecord
    calls: dict[str, TaskRecord]
    places: list[NoteRecord]
    memory: dict[str, str]
    resumed: bool
    pins: dict[str, str]
    answering: bool

    @classmethod
    def of(cls, attempt: Attempt, records: Records, *, again: bool) -> ThreadBrief | None:
        """None if the attempt's run stores nothing."""
        if (history := attempt.history) is None:
            return None
        recorder, inside = history.recorder, f"{attempt.task_id}/"
        bare = attrs.evolve(recorder.checkpoint, values={}, versions={}, seen={}, ran=[], next=[], result=None)
        bare.aliases = recorder.aliases
        earlier, calls = history.earlier, {key: one for key, one in recorder.results.items() if key.startswith(inside)}
        subjects = [attempt.shown_id, *(call.id for call in calls.values())]
        return cls(
            thread_id=recorder.visit.thread.id,
            checkpoint=bare,
            records=records,
            earlier=earlier,
            calls=calls,
            places=[note for subject in subjects for note in recorder.places.get(subject, ())],
            memory={
                ns: max(history.remembered(ns), recorder.visit.left_at(ns))
                for ns in records
                if Namespace(ns).persistent
            },
            resumed=recorder.resumed or again,
            pins=dict(recorder.visit.pins),
            answering=recorder.visit.answering,
        )


@attrs.frozen(kw_only=True)
class Brief:
    """All that a node can ask of its attempt."""

    name: str
    input: Any
    config: dict[str, Any]
    context: Any
    control: RunControl
    execution: ExecutionInfo
    hidden: dict[str, Any]
    store: Reopening | None
    cache: Reopening | None
    asynchronous: bool
    at_exit: bool
    heritage: Heritage | None
    task_id: str
    place: int
    triggers: tuple[str, ...]
    step: int
    depth: int
    ns: str
    parents: dict[str, str]
    salt: str
    answers: dict[str, Any]
    heard: frozenset[str]
    sinks: list[tuple[frozenset[str], bool]]
    """The modes of each stream, and whether it includes subgraphs."""
    timed: bool
    idle: tuple[bool, float] | None
    """Whether any progress counts as a heartbeat, and the shortest idle timeout that waits for one."""
    thread: ThreadBrief | None

    @classmethod
    def of(cls, attempt: Attempt, value: Any, records: Records, *, again: bool) -> Brief:
        """``again`` says that the attempt has been to a worker before."""
        run, task, runtime = attempt.run, attempt.task, attempt.runtime
        assert runtime.execution_info is not None
        config = {key: item for key, item in attempt.config.items() if key != "callbacks"}
        local = {TASK_KEY, *attempt.local_entries}
        config["configurable"] = {key: item for key, item in config["configurable"].items() if key not in local}
        return cls(
            name=task.name,
            input=value,
            config=config,
            context=runtime.context,
            control=run.control(),
            execution=runtime.execution_info,
            hidden={PRIVATE: {task.name: runtime.private}, PREVIOUS: runtime.previous},
            store=Reopening.of(runtime.store),
            cache=Reopening.of(run.options.cache),
            asynchronous=run.asynchronous,
            at_exit=run.options.at_exit,
            heritage=run.options.heritage,
            task_id=task.id,
            place=task.place,
            triggers=task.triggers,
            step=run.step,
            depth=run.depth,
            ns=run.ns.text,
            parents=run.parents,
            salt=run.salt,
            answers=run.answers.everything() if run.answers else {},
            heard=attempt.heard,
            sinks=[(sink.modes, sink.subgraphs) for sink in run.streams.sinks] if run.streams else [],
            timed=attempt.heartbeat is not None,
            idle=_idle_limit(attempt),
            thread=ThreadBrief.of(attempt, records, again=again),
        )


def _idle_limit(attempt: Attempt) -> tuple[bool, float] | None:
    scope: Scope | None = attempt
    found = []
    while scope is not None:
        if scope.heartbeat and scope.heartbeat.idle_timeout:
            found.append((scope.heartbeat.automatic, scope.heartbeat.idle_timeout))
        scope = scope.outer
    return (found[0][0], min(seconds for _, seconds in found)) if found else None


@attrs.frozen(kw_only=True)
class Report:
    """What the caller needs to go on as if the node had run there."""

    value: Any
    error: BaseException | None
    details: dict[str, Any]
    """The error's attributes, notes among them, which a class with its own ``__reduce__`` may drop."""
    records: Records
    progress: Progress
    places: list[NoteRecord]
    counts: dict[str, int]
    inner_keys: frozenset[str]
    heard: frozenset[str]
    acted_on: frozenset[str]
    """The answers that its records depend on."""
    unanswered: list[str]
    """The questions that an answer given in advance would have served."""
    drain_reason: str | None

    def __str__(self) -> str:
        if isinstance(self.error, GraphInterrupt):
            return "interrupt"
        return "result" if self.error is None else f"exception {self.error!r}"
