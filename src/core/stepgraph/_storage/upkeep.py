"""Deleting, copying and pruning threads. No value is decoded, so no user class is needed."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from stepgraph._effects import Steps
from stepgraph._storage.formats import tokens
from stepgraph._storage.formats.frames import frame
from stepgraph._storage.formats.records import AFTER, LEASE, RESUME, STEP_RECORDS, CheckpointRecord, ResumeRecord
from stepgraph._storage.pruning import doomed_checkpoints, prune_thread
from stepgraph._storage.reader import CheckpointReader, Results
from stepgraph._storage.recent import Recent
from stepgraph._storage.standing import OpenStep, is_running
from stepgraph._storage.thread import StoredThread, saver_call
from stepgraph.errors import StepgraphWarning, ThreadConflictError

_TRIES = 3
_MOST_IN_ONE_WRITE = 2**28
_Logs = dict[str, dict[str, bytes]]


def delete_thread(saver: Any, thread_id: object) -> Steps[None]:
    """Remove a thread with all of its namespaces."""
    yield saver_call(saver, "delete", str(thread_id))
    Recent.of(saver).take(str(thread_id))


def copy_thread(saver: Any, source_id: object, target_id: object) -> Steps[None]:
    """Give an unused thread id the whole history of another, as it was at one moment."""
    source, target = StoredThread(saver, source_id), StoredThread(saver, target_id)
    yield from _open_source(source)
    yield from target.open()
    if target.latest:
        raise ValueError(f"Thread {target.id!r} already exists. Delete it first, or copy to another id.")
    logs, record, results = yield from _snapshot(source)
    if record.next:
        resume = results.resume or ResumeRecord()
        resume.salt, key = os.urandom(8).hex(), f"{STEP_RECORDS}{record.id}/{RESUME}"
        logs[""][key] = frame("", key, resume)
    count = sum(key.startswith(f"{STEP_RECORDS}{record.id}/") for key in logs[""])
    mark = OpenStep(record, results.tasks, results.resume).mark if source.mark in tokens.UNDER_LEASE else source.mark
    for ns in (yield from target.namespaces()):  # what a copy that was cut short has left
        yield from target.advance(ns, dict.fromkeys((yield from _records(target, ns))), "", 0, tokens.UNMARKED)
    size = sum(len(data) for records in logs.values() for data in records.values())
    root = logs.pop("")
    for ns, records in logs.items():
        if target.joins_writes and size <= _MOST_IN_ONE_WRITE:
            target.put_off(ns, records, "", 0, tokens.UNMARKED)
        else:
            yield from target.advance(ns, records, "", 0, tokens.UNMARKED)
    yield from target.advance("", root, record.id, count, mark)  # until now there is no copy


def _open_source(thread: StoredThread) -> Steps[None]:
    yield from thread.open()
    if not thread.latest:
        raise ValueError(f"There is no thread {thread.id!r} to copy.")


def _snapshot(thread: StoredThread) -> Steps[tuple[_Logs, CheckpointRecord, Results]]:
    """All of an open thread's records at one moment, and its newest step."""
    for _ in range(_TRIES):
        logs: _Logs = {}
        for ns in (yield from thread.namespaces()):
            logs[ns] = yield from _records(thread, ns)
        with suppress(ThreadConflictError):
            reader = CheckpointReader(thread, "")
            record = yield from reader.need(thread.latest)
            results = yield from reader.results(record)
            if (yield from _still_holds(thread, logs)):
                return logs, record, results
        yield from _open_source(thread)
    raise ThreadConflictError(f"Thread {thread.id!r} changed while it was being copied. Try again.")


def _records(thread: StoredThread, ns: str) -> Steps[dict[str, bytes]]:
    """Without the lease, as no run holds a copy."""
    return {key: data for key, data in (yield from thread.read(ns, "", AFTER, None)) if key != LEASE}


def _still_holds(thread: StoredThread, logs: _Logs) -> Steps[bool]:
    """Tasks and subgraphs write without moving the token, so only reading again shows that none has."""
    if (yield from thread.namespaces()) != list(logs):
        return False
    for ns, records in logs.items():
        if (yield from _records(thread, ns)) != records:
            return False
    return bool((yield from thread.call("head")) == thread.token)


def prune(saver: Any, thread_ids: Iterable[object], strategy: str, keep: int) -> Steps[None]:
    """Keep the newest checkpoints of each namespace, or nothing."""
    if isinstance(thread_ids, str):
        raise TypeError(f"prune takes a list of thread ids: write [{thread_ids!r}].")
    if strategy not in ("keep_latest", "delete"):
        raise ValueError(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
    if keep < 1:
        raise ValueError(f"keep must be at least 1, not {keep}. To keep nothing, use strategy='delete'.")
    if strategy == "delete" and keep != 1:
        warnings.warn("keep has no effect with strategy='delete', which keeps nothing.", StepgraphWarning, stacklevel=4)
    for thread_id in thread_ids:
        if strategy == "delete":
            yield from delete_thread(saver, thread_id)
        elif hindrance := (yield from _prune_one(saver, thread_id, keep)):
            message = f"Thread {str(thread_id)!r} was not pruned, as {hindrance}. Prune it later."
            warnings.warn(message, StepgraphWarning, stacklevel=4)


def _prune_one(saver: Any, thread_id: object, keep: int) -> Steps[str]:
    """A run has the right of way. Returns why the thread could not be pruned, or ""."""
    for _ in range(_TRIES):
        thread = StoredThread(saver, thread_id)
        yield from thread.open()
        with suppress(ThreadConflictError):
            if (yield from is_running(thread)):
                return "a run holds its lease"
            yield from prune_thread(thread, keep)
            return ""
    return "a run keeps writing to it"


def prunable(saver: Any, thread_id: str, keep: int) -> Steps[int]:
    """How many of a thread's checkpoints ``prune`` would drop."""
    thread = StoredThread(saver, thread_id)
    yield from thread.open()
    return 0 if (yield from is_running(thread)) else (yield from doomed_checkpoints(thread, keep))
