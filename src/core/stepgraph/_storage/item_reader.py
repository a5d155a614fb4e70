"""Reads the items that manifests refer to, in a few range reads for each lane."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import inf

from stepgraph._effects import Steps
from stepgraph._storage.formats.frames import unframe_pack
from stepgraph._storage.formats.manifests import TOO_LARGE, Itemized, ItemRun, Part, parts_of
from stepgraph._storage.formats.records import AFTER, ITEMS, LAST_NUMBER, pack_key
from stepgraph._storage.lanes import is_of_a_step
from stepgraph._storage.merging import SmallPacks
from stepgraph._storage.thread import StoredThread
from stepgraph._storage.values.packing import MAX_BYTES

_NEAR = 64
"""Runs with fewer items between them are read together."""
_MOST_KEPT = 64 * 2**20
_FIRST_AHEAD, _MOST_AHEAD, _AHEAD_BYTES = 64, 2048, 2**20
"""How far past a run the lane of a step is read: in items, and in bytes once their size is known."""


class MissingItems(Exception):
    """A pack that a manifest refers to is not there."""


class _Kept:
    """The items that have been read, by namespace and lane, and then by number."""

    def __init__(self) -> None:
        self.lanes: defaultdict[tuple[str, str], dict[int, bytes]] = defaultdict(dict)
        self.size = 0
        self.small_packs = SmallPacks()

    def has(self, run: ItemRun) -> bool:
        return all(map(self.lanes[run[:2]].__contains__, range(run.start, run.start + run.length)))

    def itemized(self, manifest: bytes, parts: list[Part]) -> Itemized:
        """Raises KeyError if an item is not here."""
        items, size = [], 0
        for part in parts:
            if isinstance(part, ItemRun):
                found = list(map(self.lanes[part[:2]].__getitem__, range(part.start, part.start + part.length)))
                items += found
                size += sum(map(len, found))
            else:
                size += len(part)
            if size > MAX_BYTES:
                raise ValueError(TOO_LARGE)
        return Itemized(manifest, parts, items, size)


class ItemReader:
    """Keeps what it has read, so that a walk through history reads each pack once. Several threads may use it.

    It starts afresh once it holds ``spare`` bytes more than twice its largest value.
    """

    def __init__(self, thread: StoredThread, spare: int = _MOST_KEPT) -> None:
        self._thread, self._spare = thread, spare
        self._kept, self._needed, self._ahead = _Kept(), 0, _FIRST_AHEAD

    @property
    def small_packs(self) -> SmallPacks:
        """Those among the packs that it keeps."""
        return self._kept.small_packs

    def resolve(self, manifest: bytes, ns: str, confirm: Callable[[], Steps[None]]) -> Steps[Itemized]:
        """Raises ValueError if the manifest or a pack is damaged, and MissingItems if one is gone.

        ``confirm`` is called after any read, to raise unless the packs belong to the manifest.
        """
        parts, kept = parts_of(manifest, ns), self._kept
        try:
            value = kept.itemized(manifest, parts)
        except KeyError:
            value = None
        if value is None:
            if kept.size > self._spare + 2 * self._needed:
                kept = self._kept = _Kept()
            lacking = [part for part in {*parts} if isinstance(part, ItemRun) and not kept.has(part)]
            wanted, room = list(_spans(lacking, 0)), _MOST_KEPT + 2 * MAX_BYTES
            for run in _spans(wanted, _NEAR):
                room -= yield from self._read(run, wanted, kept, room)
            yield from confirm()
            try:
                value = kept.itemized(manifest, parts)
            except KeyError:
                raise MissingItems from None
        self._needed = max(self._needed, value.size)
        return value

    def marked_end(self, ns: str, lane: str) -> Steps[int | None]:
        """The number of a lane's last pack, if that is an empty one. Raises ValueError if it is damaged."""
        for key, data in (yield from self._thread.read(ns, f"{ITEMS}{lane}/", f"{ITEMS}{lane}/{AFTER}", 1)):
            start, items = unframe_pack(ns, key, data)
            return None if items else start
        return None

    def _read(self, run: ItemRun, wanted: list[ItemRun], kept: _Kept, room: int) -> Steps[int]:
        """Keep the items of the packs that cover a run, or only the ``wanted`` ones once much is kept.

        Returns how many bytes that were.
        """
        ahead = max(run.length, self._ahead) if is_of_a_step(run.lane) else 0  # the calls that follow will want those
        # A pack is kept under the number of its first item, so the run may begin in the pack before its range.
        first = pack_key(run.lane, run.start)
        stop = pack_key(run.lane, min(run.start + run.length + ahead, LAST_NUMBER))
        rows = yield from self._thread.read(run.ns, first, stop, None)
        if not rows or rows[-1][0] != first:
            rows = [*rows, *(yield from self._thread.read(run.ns, f"{ITEMS}{run.lane}/", first, 1))]
        lane, size = kept.lanes[run[:2]], 0
        had = len(lane)
        for key, data in rows:
            start, items = unframe_pack(run.ns, key, data)
            is_full = kept.size + size > _MOST_KEPT
            if not (is_full or run.ns):
                kept.small_packs.note(run.lane, start, items, data)
            for number, item in enumerate(items, start):
                if item is not None and (not is_full or _covers(wanted, run.ns, run.lane, number)):
                    lane[number] = item
                    size += len(item)
            if size > room:
                raise ValueError(TOO_LARGE)
        if ahead and size:
            self._ahead = min(_MOST_AHEAD, _AHEAD_BYTES * (len(lane) - had) // size)
        kept.size += size
        return size


def _covers(runs: list[ItemRun], ns: str, lane: str, number: int) -> bool:
    """Whether an item is in one of these runs, which are in order and do not overlap."""
    run = runs[bisect_right(runs, (ns, lane, number, inf)) - 1]
    return run[:2] == (ns, lane) and run.start <= number < run.start + run.length


def _spans(runs: Iterable[ItemRun], near: int) -> Iterator[ItemRun]:
    """As few runs as cover these, bridging gaps of up to ``near`` items."""
    span = None
    for run in sorted(runs):
        if span and run[:2] == span[:2] and run.start <= span.start + span.length + near:
            span = span._replace(length=max(span.length, run.start + run.length - span.start))
        else:
            yield from [span] if span else ()
            span = run
    yield from [span] if span else ()
