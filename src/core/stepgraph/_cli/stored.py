"""Describes stored threads and checkpoints with no graph at hand, and none of the user's classes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from stepgraph._effects import Steps, sync
from stepgraph._names import BRANCH, JOIN, PRIVATE
from stepgraph._storage.formats.records import AFTER, CHECKPOINTS, CheckpointRecord
from stepgraph._storage.reader import CheckpointReader, Results, Stored
from stepgraph._storage.saver import BaseCheckpointSaver
from stepgraph._storage.standing import Standing
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._storage.views import label, open_thread
from stepgraph.constants import START, TASKS

_CODEC = ValueCodec(opaque=True)
_PAGE = 256


def _reader(saver: BaseCheckpointSaver, thread: str, ns: str) -> CheckpointReader:
    return CheckpointReader(sync.drive(open_thread(saver, {"thread_id": thread})), ns)


def _pending(record: CheckpointRecord, results: Results) -> dict[str, Any]:
    """What was due at a checkpoint, and why any of it has no result."""
    unfinished = [task for task in results.tasks.values() if task.writes is None]
    asked = [
        _CODEC.decode(task.interrupts, "an interrupt") for task in unfinished if task.interrupts and not task.error
    ]
    return {
        "next": record.next,
        "interrupts": list({one.id: one for questions in asked for one in questions}.values()),
        "errors": [{"node": task.name, "error": task.error} for task in unfinished if task.error],
    }


def summary(found: Standing) -> dict[str, Any]:
    """How a thread stands."""
    record, step, info = found.record, found.step, found.info
    errors = [{"node": task.name, "error": task.error} for task in (step.failures if step else ())]
    return {
        "thread_id": info.thread_id,
        "status": info.status,
        "step": record and record.step,
        "updated_at": record and record.created_at,
        "next": step.due if step else [],
        "interrupts": list(step.questions.values()) if step else [],
        "errors": [{"node": None, "error": found.problem}] if found.problem else errors,
        "graph": info.graph,
        "metadata": info.metadata,
    }


def checkpoints(saver: BaseCheckpointSaver, thread: str, ns: str, limit: int | None) -> Iterator[dict[str, Any]]:
    """A thread's checkpoints, newest first."""
    reader, found = _reader(saver, thread, ns), deque[dict[str, Any]]()

    def walk() -> Steps[None]:
        yield from reader.walk(lambda stored: found.append(_describe(thread, stored)), limit=limit)

    return sync.iterate(walk(), found)


def _describe(thread: str, stored: Stored) -> dict[str, Any]:
    record, state, results = stored
    values = {
        name: _CODEC.decode(data, label(name, thread, record.id))
        for name, data in state.values.items()
        if name not in (PRIVATE, TASKS) and not name.startswith((BRANCH, JOIN))
    }
    return {
        "checkpoint_id": record.id,
        "parent_id": record.parent,
        "created_at": record.created_at,
        "step": record.step,
        "source": record.source,
        "metadata": record.metadata,
        "ran": [task.name for task in record.tasks()],
        "input": values.pop(START, None),
        "values": values,
        **_pending(record, results),
        "updated_channels": sorted(name for name in record.updated if name != PRIVATE),
        "channel_versions": _public(state.versions),
        "versions_seen": state.seen,
    }


def _public(by_channel: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in by_channel.items() if name != PRIVATE}


def count_checkpoints(saver: BaseCheckpointSaver, thread: str) -> int:
    """How many a thread has, in all of its namespaces. Damaged ones count."""
    count = 0
    for _, ns in saver.logs(thread):
        stop = CHECKPOINTS + AFTER
        while rows := saver.read(thread, ns, CHECKPOINTS, stop, _PAGE):
            count, stop = count + len(rows), rows[-1][0]
    return count
