"""Drops a thread's old checkpoints, and then the items that nothing refers to any longer."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator

from stepgraph._effects import Steps
from stepgraph._storage import memory
from stepgraph._storage.formats.frames import frame, unframe_pack
from stepgraph._storage.formats.manifests import ItemRun, is_manifest, parts_of
from stepgraph._storage.formats.records import (
    AFTER,
    CHECKPOINTS,
    ITEMS,
    LEASE,
    STEP_RECORDS,
    CheckpointRecord,
    PackRecord,
)
from stepgraph._storage.formats.tokens import UNMARKED
from stepgraph._storage.reader import CheckpointReader, Results
from stepgraph._storage.spent_answers import SpentAnswers
from stepgraph._storage.thread import Rows, StoredThread
from stepgraph._types.namespace import Namespace

_PAGE = 256
_FORMAT_1 = b"\x01"
_MOST_IN_ONE_WRITE = 2**15
"""In records. Other writers may have to wait for it."""
Plan = list[tuple[str, dict[str, bytes | None]]]
"""Writes, in an order that leaves a sound thread wherever it is cut short."""
_Bounds = dict[tuple[str, str], list[int]]
"""For each namespace and lane, the numbers at which stretches of needed items start and stop, in turn."""


def prune_thread(thread: StoredThread, keep: int) -> Steps[None]:
    """Keep the ``keep`` newest checkpoints of each namespace that is still in reach.

    Raises ``ThreadConflictError``, and leaves a sound thread, if a run writes meanwhile.
    """
    if not (yield from _Pruning(thread, keep).plan()):
        return
    # A run in progress may have added records that need what that plan drops. So take the thread, and plan again.
    yield from thread.prune("", {})
    plan = yield from _Pruning(thread, keep).plan()
    is_one_write = thread.joins_writes and sum(len(changes) for _, changes in plan) <= _MOST_IN_ONE_WRITE
    for place, (ns, changes) in enumerate(plan, 1):
        if is_one_write and place < len(plan):
            thread.put_off(ns, changes, thread.latest, thread.task_count, thread.mark)
        else:
            yield from thread.prune(ns, changes)


def doomed_checkpoints(thread: StoredThread, keep: int) -> Steps[int]:
    """How many ``prune_thread`` would drop."""
    plan = yield from _Pruning(thread, keep).plan()
    return sum(key.startswith(CHECKPOINTS) and data is None for _, changes in plan for key, data in changes.items())


def runs_at(reader: CheckpointReader, record: CheckpointRecord, results: Results) -> Steps[Iterator[ItemRun]]:
    """The items that a checkpoint and the records under it refer to."""
    state = yield from reader.state(record, walking=True)
    writes = [write for task in results.tasks.values() for write in task.writes or ()]
    values = [
        *state.values.values(),
        *results.manifests,
        *(reader.expanded(record.id, state, write) for write in writes),
    ]
    try:
        parts = [part for data in values if is_manifest(data) for part in parts_of(data, reader.ns)]
    except ValueError as error:
        raise reader.thread.damaged(reader.ns, record.id, f"is damaged: {error}") from error
    return (part for part in parts if isinstance(part, ItemRun))


def _bounds(runs: Iterable[ItemRun]) -> _Bounds:
    found: _Bounds = {}
    for run in sorted(runs):
        bounds, stop = found.setdefault(run[:2], []), run.start + run.length
        if bounds and run.start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], stop)
        else:
            bounds += run.start, stop
    return found


def _group_of(key: str) -> str:
    """The checkpoint or the lane that a record belongs to."""
    return key.partition("/")[2].partition("/")[0]


class _Pruning:
    """Goes through a thread from the outside in, so that no checkpoint is left whose subgraphs' records are gone."""

    def __init__(self, thread: StoredThread, keep: int) -> None:
        self._thread, self._keep = thread, keep
        self._at_rest = thread.mark != UNMARKED
        """Otherwise a run may be in progress. It may come back to any item, and to any checkpoint of its step."""
        self._oldest = ""
        """The oldest root checkpoint whose tasks the survivors hold."""
        self._named: defaultdict[str, set[str]] = defaultdict(set)
        """The checkpoints that survivors go on from, by namespace."""
        self._runs: set[ItemRun] = set()
        self._spent = SpentAnswers(thread)

    def plan(self) -> Steps[Plan]:
        if self._thread.latest:
            yield from CheckpointReader(self._thread, "").need(self._thread.latest)
        # A record names only the checkpoints of subgraphs that lie deeper than its own graph.
        namespaces = sorted((yield from self._thread.namespaces()), key=lambda ns: len(Namespace(ns).parts))
        plan = []
        for ns in namespaces:
            plan.append((ns, (yield from self._old_records(CheckpointReader(self._thread, ns)))))
        # First, since only the steps that are about to go can tell which answers these are.
        plan.insert(0, ("", (yield from self._spent.changes())))
        needed = _bounds(self._runs)
        for ns in namespaces if self._at_rest else ():
            plan.append((ns, (yield from self._old_items(ns, needed))))
        return [(ns, changes) for ns, changes in plan if changes]

    def _survivors(self, reader: CheckpointReader) -> Steps[set[str]]:
        latest, survivors = (yield from reader.latest_id()), set[str]()
        if reader.ns and latest and not Namespace(reader.ns).persistent:
            called_at = (yield from reader.need(latest)).parents.get("", "")
            if called_at < self._oldest and reader.ns not in self._named:
                return survivors
        newest = yield from self._thread.read(reader.ns, CHECKPOINTS, CHECKPOINTS + AFTER, self._keep)
        if reader.ns and not self._at_rest:
            step = CHECKPOINTS + self._thread.latest
            rows = yield from self._thread.read(reader.ns, step, CHECKPOINTS + AFTER, None)
            # Format 1 has no marks, but no run that outlasts pruning has written it.
            newest = [*newest, *(row for row in rows if not row[1].startswith(_FORMAT_1))]
        for named in self._named.pop(reader.ns, ()):
            if (yield from reader.find(named)):
                survivors.update((yield from memory.with_updates(reader, named, latest)))
        return survivors | {key[len(CHECKPOINTS) :] for key, _ in newest}

    def _old_records(self, reader: CheckpointReader) -> Steps[dict[str, bytes | None]]:
        """Delete all but the survivors, and rewrite each of them that loses its parent or the way to its memory."""
        survivors, seeds = (yield from self._survivors(reader)), []
        changes: dict[str, bytes | None] = {}
        for checkpoint in sorted(survivors, reverse=True):
            record = yield from reader.need(checkpoint)
            results = yield from reader.results(record)
            yield from memory.complete(reader, record, results)
            self._runs.update((yield from runs_at(reader, record, results)))
            self._spent.survives(reader.ns, record, results)
            seeds.append(record.seed or record.id)
            unfinished = [task.children for task in results.tasks.values() if task.writes is None]
            paused = [task.paused_at for task in results.tasks.values()]  # a new answer goes on from there
            for named in (record.memory, *unfinished, *paused, *(task.memory or {} for task in results.tasks.values())):
                for ns, inner in named.items():
                    self._named[ns].add(inner)
            if orphaned := record.parent and record.parent not in survivors:
                record = (yield from reader.state(record)).in_full(record, orphaned=True)
            if orphaned or (record.format == 1 and record.memory):
                changes[CHECKPOINTS + checkpoint] = frame(reader.ns, CHECKPOINTS + checkpoint, record)
        if not reader.ns:
            self._oldest = min(seeds, default="")
        for start, stop in (("", ITEMS), (ITEMS + AFTER, AFTER)):
            while rows := (yield from self._page(reader.ns, start, stop)):
                changes.update((key, None) for key, _ in rows if _group_of(key) not in survivors and key != LEASE)
                stop = rows[-1][0]
        if self._at_rest:
            yield from self._spent.dropped(reader, {_group_of(key) for key in changes if key.startswith(STEP_RECORDS)})
        return changes

    def _page(self, ns: str, start: str, stop: str) -> Steps[Rows]:
        return self._thread.read(ns, start, stop, _PAGE)

    def _old_items(self, ns: str, needed: _Bounds) -> Steps[dict[str, bytes | None]]:
        changes: dict[str, bytes | None] = {}
        stop = ITEMS + AFTER
        while rows := (yield from self._page(ns, ITEMS, stop)):
            stop = rows[-1][0]
            for key, data in rows:
                bounds = needed.get((ns, _group_of(key)))
                changes.update(self._thinned(ns, key, data, bounds) if bounds else [(key, None)])
        return changes

    def _thinned(self, ns: str, key: str, data: bytes, bounds: list[int]) -> Iterable[tuple[str, bytes | None]]:
        try:
            start, stored = unframe_pack(ns, key, data)
        except ValueError as error:
            raise self._thread.damaged(ns, self._thread.latest, f"is damaged: {error}") from None
        items = [item if bisect_right(bounds, n) % 2 else None for n, item in enumerate(stored, start)]
        if items != stored:
            yield key, frame(ns, key, PackRecord(items)) if any(items) else None
