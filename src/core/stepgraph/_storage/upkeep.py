"""Deleting, copying and pruning threads. No value is decoded, so no user class is needed."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from stepgraph._effects import Steps
from stepgraph._storage import memory
from stepgraph._storage.formats.frames import seal
from stepgraph._storage.formats.records import AFTER, CHECKPOINTS, RESUME, TASKS, ResumeRecord
from stepgraph._storage.reader import CheckpointReader
from stepgraph._storage.recent import Recent
from stepgraph._storage.thread import StoredThread, saver_call
from stepgraph._types.namespace import Namespace
from stepgraph.errors import ThreadConflictError

_PAGE = 256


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
    for ns in reversed((yield from source.namespaces())):  # the root comes last, after all that it refers to
        logs[ns] = dict((yield from source.read(ns, "", AFTER, None)))
    reader = CheckpointReader(source, "")
    if (record := (yield from reader.need(source.latest))).next:
        resume = (yield from reader.results(record)).resume or ResumeRecord()
        resume.salt, key = os.urandom(8).hex(), f"{TASKS}{record.id}/{RESUME}"
        logs[""][key] = seal("", key, resume)
    if (yield from source.call("head")) != source.token:
        raise ThreadConflictError(f"Thread {source.id!r} changed while it was being copied. Try again.")
    count = sum(key.startswith(f"{TASKS}{record.id}/") for key in logs[""])
    for ns, records in logs.items():
        yield from target.advance(ns, records, *(("", 0) if ns else (record.id, count)))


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
        yield from _Pruning(thread, keep).run()


class _Pruning:
    """Goes through a thread from the outside in, so that no checkpoint is left whose subgraphs' records are gone."""

    def __init__(self, thread: StoredThread, keep: int) -> None:
        self._thread, self._keep = thread, keep
        self._oldest = ""
        """The oldest root checkpoint whose tasks the survivors hold."""
        self._named: defaultdict[str, set[str]] = defaultdict(set)
        """The checkpoints that survivors go on from, by namespace."""

    def run(self) -> Steps[None]:
        if self._thread.latest:
            yield from CheckpointReader(self._thread, "").need(self._thread.latest)
        # A persistent subgraph may be named from inside any other namespace, so those come last.
        inner = sorted(filter(None, (yield from self._thread.namespaces())), key=lambda ns: Namespace(ns).persistent)
        plans = []
        for ns in ["", *inner]:
            plans.append((ns, (yield from self._changes(CheckpointReader(self._thread, ns)))))
        for ns, changes in plans:
            if changes:
                yield from self._thread.advance(ns, changes, self._thread.latest, self._thread.sealed)

    def _survivors(self, reader: CheckpointReader) -> Steps[set[str]]:
        latest, survivors = (yield from reader.latest_id()), set[str]()
        if reader.ns and latest and not Namespace(reader.ns).persistent:
            called_at = (yield from reader.need(latest)).parents.get("", "")
            if called_at < self._oldest:
                return survivors
        newest = yield from self._thread.read(reader.ns, CHECKPOINTS, CHECKPOINTS + AFTER, self._keep)
        for named in self._named.pop(reader.ns, ()):
            if (yield from reader.find(named)):
                survivors.update((yield from memory.with_updates(reader, named, latest)))
        return survivors | {key[len(CHECKPOINTS) :] for key, _ in newest}

    def _changes(self, reader: CheckpointReader) -> Steps[dict[str, bytes | None]]:
        """Delete all but the survivors, and rewrite each of them that loses its parent or is of format 1."""
        survivors, seeds = (yield from self._survivors(reader)), []
        changes: dict[str, bytes | None] = {}
        for checkpoint in survivors:
            record = yield from reader.need(checkpoint)
            results = yield from reader.results(record)
            yield from memory.complete(reader, record, results)
            seeds.append(record.seed or record.id)
            unfinished = [task.children for task in results.tasks.values() if task.writes is None]
            for named in (record.memory, *unfinished, *(task.memory or {} for task in results.tasks.values())):
                for ns, inner in named.items():
                    self._named[ns].add(inner)
            orphaned = record.parent and record.parent not in survivors
            if orphaned:
                record = (yield from reader.state(record)).in_full(record)
                record.parent = record.result = None
            if orphaned or (record.format == 1 and record.memory):
                changes[CHECKPOINTS + checkpoint] = seal(reader.ns, CHECKPOINTS + checkpoint, record)
        if not reader.ns:
            self._oldest = min(seeds, default="")
        stop = AFTER
        while rows := (yield from self._thread.read(reader.ns, "", stop, _PAGE)):
            changes.update((key, None) for key, _ in rows if key.split("/")[1] not in survivors)
            stop = rows[-1][0]
        return changes
