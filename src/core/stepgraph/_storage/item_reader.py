"""Reads the items that manifests refer to, in a few range reads for each lane."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from stepgraph._effects import Steps
from stepgraph._storage.formats.frames import BadRecord, unseal
from stepgraph._storage.formats.manifests import Itemized, ItemRun, Part, parts_of
from stepgraph._storage.formats.records import ITEMS, PackRecord, pack_key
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

    def resolve(self, manifest: bytes, ns: str) -> Steps[Itemized]:
        """Raises ValueError if the manifest or a pack is damaged, and MissingItems if one is gone."""
        parts = parts_of(manifest, ns)
        if self._kept > _MOST_KEPT + 2 * self._needed:
            self._lanes.clear()
            self._kept = 0
        try:
            return Itemized(manifest, parts, self._items(parts))
        except KeyError:
            pass
        for run in _spans(part for part in parts if isinstance(part, ItemRun) and not self._has(part)):
            yield from self._read(run)
        try:
            return Itemized(manifest, parts, self._items(parts))
        except KeyError:
            raise MissingItems from None

    def _has(self, run: ItemRun) -> bool:
        return all(map(self._lanes[run[:2]].__contains__, range(run.start, run.start + run.length)))

    def _items(self, parts: list[Part]) -> list[bytes]:
        items, size = [], 0
        for part in parts:
            if isinstance(part, ItemRun):
                found = list(map(self._lanes[part[:2]].__getitem__, range(part.start, part.start + part.length)))
                items += found
                if (size := size + sum(map(len, found))) > MAX_BYTES or len(items) > MAX_BYTES // 8:
                    raise ValueError("a manifest is larger than any value may be")
        self._needed = max(self._needed, size)
        return items

    def _read(self, run: ItemRun) -> Steps[None]:
        """A pack is kept under the number of its first item, so the run may begin in the pack before its range."""
        first, stop = pack_key(run.lane, run.start), pack_key(run.lane, run.start + run.length)
        rows = yield from self._thread.read(run.ns, first, stop, None)
        if not rows or rows[-1][0] != first:
            rows = [*rows, *(yield from self._thread.read(run.ns, f"{ITEMS}{run.lane}/", first, 1))]
        lane = self._lanes[run[:2]]
        for key, data in rows:
            try:
                pack = unseal(run.ns, key, data, PackRecord)
            except BadRecord as problem:
                raise ValueError(f"the pack of items {key!r} {problem}") from None
            found = {number: item for number, item in enumerate(pack.items, pack.start) if item is not None}
            lane.update(found)
            self._kept += sum(map(len, found.values()))


def _spans(runs: Iterable[ItemRun]) -> Iterator[ItemRun]:
    """As few runs as cover these, without much that is not needed."""
    span = None
    for run in sorted(runs):
        if span and run[:2] == span[:2] and run.start <= span.start + span.length + _NEAR:
            span = span._replace(length=max(span.length, run.start + run.length - span.start))
        else:
            yield from [span] if span else ()
            span = run
    yield from [span] if span else ()
