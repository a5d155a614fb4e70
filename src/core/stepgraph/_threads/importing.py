"""Stores a thread that another engine began, as one checkpoint of its graph and one of each subgraph."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from time import time_ns
from typing import Any

from stepgraph._effects import Steps, sync
from stepgraph._names import UNNAMED
from stepgraph._program.compiled import CompiledGraph, program_of
from stepgraph._program.program import Program
from stepgraph._run.config import stored_metadata
from stepgraph._run.persist.answers import ANSWER
from stepgraph._run.tasks.inheritance import CALLS, bequest
from stepgraph._storage.formats.checkpoint_ids import id_start
from stepgraph._storage.formats.frames import frame
from stepgraph._storage.formats.records import (
    AFTER,
    CHECKPOINTS,
    RESUME,
    STEP_RECORDS,
    UNKNOWN_KIND,
    CheckpointRecord,
    ResumeRecord,
    StepRecord,
    TaskRecord,
)
from stepgraph._storage.standing import OpenStep, is_running
from stepgraph._storage.thread import StoredThread
from stepgraph._threads.owners import saver_of
from stepgraph._threads.snapshots import get_state
from stepgraph._types.commands import Interrupt
from stepgraph._types.ids import call_id, digest
from stepgraph._types.namespace import Namespace
from stepgraph.errors import ThreadConflictError


@dataclass(frozen=True, kw_only=True)
class ImportedTask:
    """A task that is due, or a call of a ``@task`` function inside one, with what has become of it.

    ``answers``, ``calls`` and ``subgraphs`` are each numbered from 0 in the order that the task asked for them.
    """

    name: str
    send_index: int | None = None
    """For the task of a Send, its place in the queue."""
    writes: Sequence[tuple[str, Any]] | None = None
    """None unless it has finished. A call has one write, whose value is its result."""
    error: str | None = None
    answers: Sequence[Any] = ()
    questions: Sequence[Interrupt[Any]] = ()
    """The open ones that it shows. They keep their ids. One may be its own, and the rest its calls' and subgraphs'."""
    calls: Mapping[int, ImportedTask] = field(default_factory=dict)
    subgraphs: Mapping[int, ImportedCheckpoint] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ImportedCheckpoint:
    """A graph or subgraph as it stands. ``values`` has the snapshot of each channel that is not empty."""

    values: Mapping[str, Any]
    versions: Mapping[str, int]
    seen: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """For each node, the versions of its triggers when it last ran."""
    tasks: Sequence[ImportedTask] = ()
    step: int = 0
    created_at: datetime | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Only its text, numbers and booleans are kept, as of a config's."""
    graph: CompiledGraph | None = None
    """For a subgraph, which one it is, if that is known."""
    input: Any = None
    """For a subgraph, what it was called with. It tells apart those that one task calls side by side."""
    namespace: str | None = None
    """Given only for a subgraph with ``checkpointer=True``."""
    persistent_subgraphs: Sequence[ImportedCheckpoint] = ()
    """For the outermost graph, the subgraphs with ``checkpointer=True`` that no task is inside."""


def import_thread(
    graph: CompiledGraph, thread_id: str, checkpoint: ImportedCheckpoint, *, dry_run: bool = False
) -> None:
    """Store a new thread in the graph's saver, once the graph has been seen to read it. No node or router runs.

    Raises ``ThreadConflictError`` if the thread exists. If it is cut short there is no thread, and it can be
    called again. ``dry_run`` makes the same checks, and stores nothing.
    """
    program = program_of(graph)
    records = _Records(program, checkpoint)
    trial = graph.registry.get("checkpointers", "memory")()
    sync.drive(records.store(StoredThread(trial, thread_id)))
    sync.drive(get_state(replace(program, checkpointer=trial), {"thread_id": thread_id}, subgraphs=True))
    sync.drive(records.store(StoredThread(saver_of(program), thread_id), dry_run=dry_run))


@dataclass(frozen=True)
class _Step:
    """A checkpoint that is being laid out."""

    ns: Namespace
    record: CheckpointRecord
    tasks: dict[str, TaskRecord] = field(default_factory=dict)


class _Records:
    """The records of one imported thread, by namespace and key."""

    def __init__(self, program: Program, checkpoint: ImportedCheckpoint) -> None:
        self._codec, self._name = program.codec, "" if program.name == UNNAMED else program.name
        self._logs: defaultdict[str, dict[str, bytes | None]] = defaultdict(dict)
        self._answers: dict[str, bytes] = {}
        self._memory: dict[str, str] = {}
        for resting in checkpoint.persistent_subgraphs:
            if not Namespace(resting.namespace or "").persistent:
                raise ValueError("Each of the `persistent_subgraphs` needs its `namespace`, with no task ids.")
            self._seal(self._checkpoint(resting, Namespace(resting.namespace or ""), {}))
        self._root = root = self._checkpoint(checkpoint, Namespace(), {})
        root.record.memory = self._memory
        if self._answers:  # the outermost graph keeps those of its subgraphs too
            self._add(root, RESUME, ResumeRecord(self._answers))
        self._seal(root)

    def store(self, thread: StoredThread, *, dry_run: bool = False) -> Steps[None]:
        """The outermost graph's records go last, as there is no thread until then."""
        yield from thread.open()
        if thread.latest or (yield from is_running(thread)):
            raise ThreadConflictError(f"Thread {thread.id!r} already exists, and an import never overwrites one.")
        if dry_run:
            return
        for ns in (yield from thread.namespaces()) if thread.token else ():  # of an import that was cut short
            stale = yield from thread.read(ns, "", AFTER, None)
            yield from thread.advance(ns, {key: None for key, _ in stale}, "", 0)
        for ns in sorted(self._logs.keys() - {""}):
            yield from thread.advance(ns, self._logs[ns], "", 0)
        mark = OpenStep(self._root.record, self._root.tasks, ResumeRecord(self._answers)).mark
        yield from thread.advance("", self._logs[""], self._root.record.id, len(self._logs[""]) - 1, mark)

    def _add(self, step: _Step, name: str, record: StepRecord) -> None:
        key = f"{STEP_RECORDS}{step.record.id}/{name}"
        if isinstance(record, TaskRecord):
            step.tasks[name] = record
        self._logs[step.ns.text][key] = frame(step.ns.text, key, record)

    def _seal(self, step: _Step) -> None:
        key = CHECKPOINTS + step.record.id
        self._logs[step.ns.text][key] = frame(step.ns.text, key, step.record)

    def _checkpoint(self, given: ImportedCheckpoint, ns: Namespace, parents: dict[str, str]) -> _Step:
        time = max(1, min(int(given.created_at.timestamp() * 1e6) * 1000, time_ns())) if given.created_at else time_ns()
        random = os.urandom(8).hex()
        record = CheckpointRecord(
            parent=None,
            time=time,
            step=given.step,
            source="loop" if given.step >= 0 else "input",
            seed=None,
            caller=None,
            parents=parents,
            metadata=stored_metadata({"metadata": given.metadata}),
            ran=[],
            changed={},
            updated=[],
            next=[task.name for task in given.tasks],
            depth=0,
            values={name: self._codec.encode(value, repr(name)) for name, value in given.values.items()},
            versions=dict(given.versions),
            seen={node: dict(versions) for node, versions in given.seen.items()},
            graph=(program_of(given.graph).fingerprint if given.graph else "") if ns else self._name,
            kinds=dict.fromkeys(given.values, UNKNOWN_KIND),
            id=f"{id_start(time)}-{random[:4]}-{random[4:]}",
        )
        step = _Step(ns, record)
        for task in given.tasks:
            identity = record.task_id(task.name, -1 if task.send_index is None else task.send_index)
            self._task(step, task, identity, identity, ns)
        if ns.persistent:
            self._memory[ns.text] = record.id
        return step

    def _task(self, step: _Step, task: ImportedTask, owner: str, identity: str, outer: Namespace) -> None:
        """``owner`` is the id of the node's task that it is, or is a call inside."""
        record, encode = TaskRecord(task.name, error=task.error, started=step.record.time / 1e9), self._codec.encode
        if task.writes is not None:
            record.writes = [[name, encode(value, f"{name!r} from {task.name!r}")] for name, value in task.writes]
            record.error = None
        else:
            ns = outer.inside(task.name, identity)
            record.kept = self._calls(step, task, owner, identity, ns)
            record.children = self._subgraphs(step, task, identity, ns)
            self._questions(step, task, identity)
            if task.questions:
                record.interrupts = encode(list(task.questions), f"the interrupt of {task.name!r}")
                record.paused_at = record.children
        if task.writes is not None or any((task.error, task.answers, task.questions, task.calls, task.subgraphs)):
            self._add(step, owner if identity == owner else f"{owner}/{identity}", record)

    def _calls(self, step: _Step, task: ImportedTask, owner: str, identity: str, ns: Namespace) -> list[str]:
        ids = {number: call_id(identity, call.name, CALLS, number) for number, call in task.calls.items()}
        for number, call in task.calls.items():
            self._task(step, call, owner, ids[number], ns)
        if ids:
            note = bequest(identity, "call", max(ids))
            self._add(step, note.name, note)
        return list(ids.values())

    def _subgraphs(self, step: _Step, task: ImportedTask, identity: str, ns: Namespace) -> dict[str, str]:
        children, parents = {}, {**step.record.parents, step.ns.text: step.record.id}
        for number, given in sorted(task.subgraphs.items(), key=lambda item: (not _asks(item[1]), item[0])):
            inside = Namespace(given.namespace) if given.namespace else ns.numbered(str(number))
            inner = self._checkpoint(given, inside, parents)
            inner.record.caller = identity if inside.persistent else None
            self._seal(inner)
            children[inside.text] = inner.record.id
            note = bequest(identity, "subgraph", number, arguments=[] if given.input is None else [given.input])
            self._add(step, note.name, note)
        return children

    def _questions(self, step: _Step, task: ImportedTask, identity: str) -> None:
        notes = []
        for number, answer in enumerate(task.answers):
            notes.append(bequest(identity, "question", number, asked := digest(f"{identity}:answered:{number}")))
            self._answers[asked] = self._codec.encode(answer, ANSWER)
        inner = {question.id for question in _questions_inside(task)}
        own = [question for question in task.questions if question.id not in inner]
        if len(own) > 1:
            raise ValueError(f"Task {task.name!r} has {len(own)} open questions of its own, but can have only one.")
        notes += [bequest(identity, "question", len(notes), question.id, [question.value]) for question in own]
        for note in notes:
            self._add(step, note.name, note)


def _asks(checkpoint: ImportedCheckpoint) -> bool:
    return any(task.questions for task in checkpoint.tasks)


def _questions_inside(task: ImportedTask) -> Iterator[Interrupt[Any]]:
    for inner in (*task.calls.values(), *(one for graph in task.subgraphs.values() for one in graph.tasks)):
        yield from inner.questions
        yield from _questions_inside(inner)
