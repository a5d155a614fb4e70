"""Merges the small packs of a list that has grown by an item or two at a time.

Each pack costs a new process a row and a frame to inflate. A run that has had to read many merges them before its
first step. A thread that stays with one process is spared the rewriting, unless ``get_state`` has had to read them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from stepgraph._storage.formats.frames import frame
from stepgraph._storage.formats.records import PackRecord, pack_key

_SMALL_ITEMS, _SMALL_BYTES = 16, 2**12
"""A small pack has fewer items than this, and takes fewer bytes."""
_WORTH_MERGING = 32
_MOST_PACKS = 128
_Pack = tuple[int, list[bytes | None]]


class SmallPacks:
    """Those of the outermost graph that a reader has met."""

    def __init__(self) -> None:
        self._lanes: defaultdict[str, dict[int, list[bytes | None]]] = defaultdict(dict)

    def note(self, lane: str, start: int, items: list[bytes | None], stored: bytes) -> None:
        """A pack has been read."""
        if len(items) < _SMALL_ITEMS and len(stored) < _SMALL_BYTES:
            self._lanes[lane][start] = items

    def merged(self) -> dict[str, bytes | None]:
        """The changes that replace them. Every item keeps its number, so no manifest changes."""
        changes: dict[str, bytes | None] = {}
        for lane, group in self._groups():
            keys = [pack_key(lane, start) for start, _ in group]
            changes.update(dict.fromkeys(keys))
            changes[keys[0]] = frame("", keys[0], PackRecord([item for _, items in group for item in items]))
        return changes

    @property
    def are_many(self) -> bool:
        """Whether some are worth merging."""
        return any(self._groups())

    def _groups(self) -> Iterator[tuple[str, list[_Pack]]]:
        for lane, packs in self._lanes.items():
            yield from ((lane, group) for group in _neighbours(sorted(packs.items())) if len(group) >= _WORTH_MERGING)


def _neighbours(packs: list[_Pack]) -> Iterator[list[_Pack]]:
    group: list[_Pack] = []
    stop = 0
    for start, items in packs:
        if start != stop or len(group) == _MOST_PACKS:
            yield group
            group = []
        group.append((start, items))
        stop = start + len(items)
    yield group
