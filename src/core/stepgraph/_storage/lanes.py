"""Lanes are the series in which items are numbered. In memory an item's lane and number are one address."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import lru_cache
from itertools import count
from threading import Lock

from stepgraph._storage.formats.frames import frame
from stepgraph._storage.formats.manifests import ItemRun
from stepgraph._storage.formats.records import PackRecord, pack_key
from stepgraph._types.ids import digest

WORTH_A_PACK = 1024
"""Fewer bytes may as well stay in the record that has them."""
_PACK_BYTES = 2**19
_LANE = 2**41
"""An item's address is its lane's index times this, plus its number."""
_OF_A_CHANNEL, _SHARED = 4, "s"

Changes = dict[str, bytes | None]


@lru_cache(maxsize=1024)
def lane_of(channel: str) -> str:
    """Channels whose lanes happen to have one name share it, which costs only longer manifests."""
    return digest(channel)[:_OF_A_CHANNEL]


def is_of_a_channel(lane: str) -> bool:
    """Whether ``lane_of`` made that name."""
    return len(lane) == _OF_A_CHANNEL


def private_lane() -> str:
    """A new one, for the items of a single record."""
    return os.urandom(8).hex()


def shared_lane() -> str:
    """A new one, for items that the calls of one step pass on to each other."""
    return _SHARED + os.urandom(7).hex()


def is_shared(lane: str) -> bool:
    """Whether ``shared_lane`` made that name."""
    return lane.startswith(_SHARED)


class Lanes:
    """Numbers the lanes that one outermost run meets."""

    def __init__(self) -> None:
        self._indexes: dict[tuple[str, str], int] = {}
        self._names: dict[int, tuple[str, str]] = {}
        self._count = count(1)
        self.ends: dict[str, int] = {}
        """The next free number of each shared lane. Those of channels are in the checkpoints."""
        self.sharing = Lock()
        """Held while items get their place in shared lanes."""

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
    pack: list[bytes | None] = []
    size = 0
    for number, item in enumerate(items, run.start + 1):
        pack.append(item)
        if (size := size + len(item)) >= _PACK_BYTES or number == run.start + run.length:
            key = pack_key(run.lane, number - len(pack))
            packs[key] = frame(run.ns, key, PackRecord(pack))
            pack, size = [], 0
    return packs
