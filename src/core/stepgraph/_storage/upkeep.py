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
from stepgraph._storage.formats.records import AFTER, LEASE, RESUME, STEP_RECORDS, ResumeRecord
from stepgraph._storage.pruning import doomed_checkpoints, prune_thread
from stepgraph._storage.reader import CheckpointReader
from stepgraph._storage.recent import Recent
from stepgraph._storage.standing import OpenStep, is_running
from stepgraph._storage.thread import StoredThread, saver_call
from stepgraph.errors import StepgraphWarning, ThreadConflictError

_TRIES = 3


def delete_thread(saver: Any, thread_id: object) -> Steps[None]:
    """Remove a thread with all of its namespaces."""
    yield saver_call(saver, "delete", str(thread_id))
    Recent.of(saver).take(str(thread_id))


def copy_thread(saver: Any, source_id: object, target_id: object) -> Steps[None]:
    """Give an unused thread id the whole history of another."""
    source, target = StoredThread(saver, source_id), StoredThread(saver, target_id)
    yield from source.open()
    yield from target.open()
    if not source.latest:
        raise ValueError(f"There is no thread {source.id!r} to copy.")
    if target.latest:
        raise ValueError(f"Thread {target.id!r} already exists. Delete it first, or copy to another id.")
    logs = {}
    for ns in reversed((yield from source.namespaces())):  # the root comes last: until then there is no copy
        logs[ns] = dict((yield from source.read(ns, "", AFTER, None)))
    reader = CheckpointReader(source, "")
    record = yield from reader.need(source.latest)
    results = yield from reader.results(record)
    if record.next:
        resume = results.resume or ResumeRecord()
        resume.salt, key = os.urandom(8).hex(), f"{STEP_RECORDS}{record.id}/{RESUME}"
        logs[""][key] = frame("", key, resume)
    if (yield from source.call("head")) != source.token:
        raise ThreadConflictError(f"Thread {source.id!r} changed while it was being copied. Try again.")
    count = sum(key.startswith(f"{STEP_RECORDS}{record.id}/") for key in logs[""])
    logs[""].pop(LEASE, None)  # no run holds the copy
    mark = OpenStep(record, results.tasks, results.resume).mark if source.mark in tokens.UNDER_LEASE else source.mark
    for ns, records in logs.items():
        yield from target.advance(ns, records, *(("", 0, tokens.UNMARKED) if ns else (record.id, count, mark)))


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
