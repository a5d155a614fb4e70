"""Deleting, copying and pruning threads. No value is decoded, so no user class is needed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from stepgraph._effects import Steps
from stepgraph._storage.formats.records import AFTER, CHECKPOINTS, seal
from stepgraph._storage.reader import CheckpointReader
from stepgraph._storage.recent import Recent
from stepgraph._storage.thread import StoredThread, effect
from stepgraph.errors import ThreadConflictError

_PAGE = 256


def delete_thread(saver: Any, thread_id: object) -> Steps[None]:
    """Remove a thread with all of its namespaces."""
    yield effect(saver, "delete", str(thread_id))
    Recent.of(saver).take(str(thread_id))


def _namespaces(thread: StoredThread) -> Steps[list[str]]:
    """The root comes last, so that what it refers to is in place before it."""
    logs = yield effect(thread.saver, "logs", thread.id)
    return sorted((ns for _, ns in logs), reverse=True)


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
    for ns in (yield from _namespaces(source)):
        logs[ns] = dict((yield from source.read(ns, "", AFTER, None)))
    if (yield effect(saver, "head", source.id)) != source.token:
        raise ThreadConflictError(f"Thread {source.id!r} changed while it was being copied. Try again.")
    for ns, records in logs.items():
        yield target.advance(ns, records, *(("", 0) if ns else (source.latest, source.sealed)))
        target.advanced()


def prune(saver: Any, thread_ids: Iterable[object], strategy: str, keep: int) -> Steps[None]:
    """Keep the newest checkpoints of each namespace, or nothing."""
    if isinstance(thread_ids, str):
        raise TypeError(f"prune takes a list of thread ids: write [{thread_ids!r}].")
    if strategy not in ("keep_latest", "delete"):
        raise ValueError(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
    if keep < 1:
        raise ValueError(f"keep must be at least 1, not {keep}. To keep nothing, use strategy='delete'.")
    for thread_id in thread_ids:
        if strategy == "delete":
            yield from delete_thread(saver, thread_id)
            continue
        thread = StoredThread(saver, thread_id)
        yield from thread.open()
        if thread.latest:
            yield from CheckpointReader(thread, "").need(thread.latest)
        # The root goes first, so that no checkpoint is left whose subgraphs' records are gone.
        oldest = yield from _prune_log(thread, "", keep)
        for ns in filter(None, (yield from _namespaces(thread))):
            yield from _prune_log(thread, ns, keep if (yield from _in_reach(thread, ns, oldest)) else 0)


def _in_reach(thread: StoredThread, ns: str, oldest: str) -> Steps[bool]:
    """Whether a namespace is a persistent subgraph's, or may belong to a task of a surviving checkpoint."""
    log = CheckpointReader(thread, ns)
    latest = yield from log.latest_id()
    return ":" not in ns or not latest or (yield from log.need(latest)).parents.get("", "") >= oldest


def _prune_log(thread: StoredThread, ns: str, keep: int) -> Steps[str]:
    """Rewrite in full each survivor that loses its parent, in the write that deletes the rest.

    Returns the oldest checkpoint whose tasks the survivors hold.
    """
    log, seeds = CheckpointReader(thread, ns), []
    newest = (yield from thread.read(ns, CHECKPOINTS, CHECKPOINTS + AFTER, keep)) if keep else []
    survivors = {key[len(CHECKPOINTS) :] for key, _ in newest}
    changes: dict[str, bytes | None] = {}
    for checkpoint in survivors:
        record = yield from log.need(checkpoint)
        seeds.append(record.seed or record.id)
        if record.parent and record.parent not in survivors:
            rebased = (yield from log.image(record)).in_full(record)
            rebased.parent = None
            changes[CHECKPOINTS + checkpoint] = seal(ns, CHECKPOINTS + checkpoint, rebased)
    stop = AFTER
    while rows := (yield from thread.read(ns, "", stop, _PAGE)):
        changes.update((key, None) for key, _ in rows if key.split("/")[1] not in survivors)
        stop = rows[-1][0]
    if changes:
        yield from thread.write(ns, changes)
    return min(seeds, default="")
