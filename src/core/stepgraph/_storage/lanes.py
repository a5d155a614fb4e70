"""Lanes are the series in which items are numbered. In memory an item's lane and number are one address."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, count
from typing import Any

from stepgraph._storage.formats.frames import frame
from stepgraph._storage.formats.manifests import ItemRun
from stepgraph._storage.formats.records import PackRecord, pack_key
from stepgraph._types.ids import digest

WORTH_A_PACK = 1024
"""Fewer bytes may as well stay in the record that has them."""
_PACK_BYTES = 2**19
_LANE = 2**41
"""An item's address is its lane's index times this, plus its number."""
SHARED, RESULTS = "s", "r"
"""How the names of a step's lanes start. See ``sharing.py``."""

Changes = dict[str, bytes | None]


@lru_cache(maxsize=1024)
def lane_of(channel: str) -> str:
    """Channels whose lanes happen to have one name share it, which costs only longer manifests."""
    return digest(channel)[:4]


def new_lane(kind: str = "") -> str:
    """One of a step's or, with no ``kind``, one for the items of a single record."""
    return (kind + os.urandom(8).hex())[:16]


def is_of_a_step(lane: str) -> bool:
    """Whether the calls of a step add to it, also after a resume."""
    return lane.startswith((SHARED, RESULTS))


class Lanes:
    """Numbers the lanes that one outermost run meets."""

    def __init__(self) -> None:
        self._indexes: dict[tuple[str, str], int] = {}
        self._names: dict[int, tuple[str, str]] = {}
        self._count = count(1)

    def address(self, ns: str, lane: str) -> int:
        """That of the lane's item 0."""
        if (ns, lane) not in self._indexes:
            self._names[index := next(self._count)] = ns, lane
            self._indexes.setdefault((ns, lane), index)
        return self._indexes[ns, lane] * _LANE

    def run(self, address: int, length: int) -> ItemRun:
        """The run that starts at an address."""
        return ItemRun(*self._names[address // _LANE], address % _LANE, length)

    def place(self, items: Iterable[bytes], ns: str, lane: str, start: int, changes: Changes) -> dict[bytes, int]:
        """Number the distinct items from ``start``, and put their packs in ``changes``. Returns their addresses."""
        placed = dict(zip(dict.fromkeys(items), count(self.address(ns, lane) + start)))
        changes.update(packs_of(ItemRun(ns, lane, start, len(placed)), placed))
        return placed


def packs_of(run: ItemRun, items: Iterable[bytes]) -> Changes:
    """The records that store a run's items."""
    packs: Changes = {}
    listed: list[Any] = [*items]
    starts, at = [0, *accumulate(map(len, listed))], 0
    while at < len(listed):
        key, stop = pack_key(run.lane, run.start + at), bisect_left(starts, starts[at] + _PACK_BYTES)
        packs[key], at = frame(run.ns, key, PackRecord(listed[at:stop])), stop
    return packs
