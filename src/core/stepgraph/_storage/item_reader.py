"""Reads the items that manifests refer to, in a few range reads for each lane."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import inf

from stepgraph._effects import Steps
from stepgraph._storage.formats.frames import BadRecord, unframe_pack
from stepgraph._storage.formats.manifests import TOO_LARGE, Itemized, ItemRun, Part, parts_of
from stepgraph._storage.formats.records import ITEMS, pack_key
from stepgraph._storage.merging import SmallPacks
from stepgraph._storage.thread import StoredThread
from stepgraph._storage.values.packing import MAX_BYTES

_NEAR = 64
"""Runs with fewer items between them are read together."""
_MOST_KEPT = 64 * 2**20


class MissingItems(Exception):
    """A pack that a manifest refers to is not there."""


class ItemReader:
    """Keeps what it has read, up to a limit, so that a walk through history reads each pack once."""

    def __init__(self, thread: StoredThread) -> None:
        self._thread = thread
        self._lanes: defaultdict[tuple[str, str], dict[int, bytes]] = defaultdict(dict)
        self._kept = self._needed = 0
        self.small_packs = SmallPacks()

    def resolve(self, manifest: bytes, ns: str) -> Steps[Itemized]:
        """Raises ValueError if the manifest or a pack is damaged, and MissingItems if one is gone."""
        parts = parts_of(manifest, ns)
        if self._kept > _MOST_KEPT + 2 * self._needed:
            self._lanes.clear()
            self._kept, self.small_packs = 0, SmallPacks()
        try:
            return self._itemized(manifest, parts)
        except KeyError:
            pass
        lacking = [part for part in {*parts} if isinstance(part, ItemRun) and not self._has(part)]
        wanted, most = list(_spans(lacking, 0)), self._kept + _MOST_KEPT + 2 * MAX_BYTES
        for run in _spans(wanted, _NEAR):
            yield from self._read(run, wanted, most)
        try:
            return self._itemized(manifest, parts)
        except KeyError:
            raise MissingItems from None

    def _has(self, run: ItemRun) -> bool:
        return all(map(self._lanes[run[:2]].__contains__, range(run.start, run.start + run.length)))

    def _itemized(self, manifest: bytes, parts: list[Part]) -> Itemized:
        items, size = [], 0
        for part in parts:
            if isinstance(part, ItemRun):
                found = list(map(self._lanes[part[:2]].__getitem__, range(part.start, part.start + part.length)))
                items += found
                size += sum(map(len, found))
            else:
                size += len(part)
            if size > MAX_BYTES:
                raise ValueError(TOO_LARGE)
        self._needed = max(self._needed, size)
        return Itemized(manifest, parts, items, size)

    def _read(self, run: ItemRun, wanted: list[ItemRun], most: int) -> Steps[None]:
        """Keep the items of the packs that cover a run, or only the ``wanted`` ones once much is kept."""
        # A pack is kept under the number of its first item, so the run may begin in the pack before its range.
        first, stop = pack_key(run.lane, run.start), pack_key(run.lane, run.start + run.length)
        rows = yield from self._thread.read(run.ns, first, stop, None)
        if not rows or rows[-1][0] != first:
            rows = [*rows, *(yield from self._thread.read(run.ns, f"{ITEMS}{run.lane}/", first, 1))]
        lane = self._lanes[run[:2]]
        for key, data in rows:
            try:
                start, items = unframe_pack(run.ns, key, data)
            except BadRecord as problem:
                raise ValueError(f"the pack of items {key!r} {problem}") from None
            is_full = self._kept > _MOST_KEPT
            if not (is_full or run.ns):
                self.small_packs.note(run.lane, start, items, data)
            for number, item in enumerate(items, start):
                if item is not None and (not is_full or _covers(wanted, run.ns, run.lane, number)):
                    lane[number] = item
                    self._kept += len(item)
            if self._kept > most:
                raise ValueError(TOO_LARGE)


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
