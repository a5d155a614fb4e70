"""Live objects, each beside its encoding."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from operator import is_
from typing import Any

import attrs

from stepgraph._storage.values.lowering import ITEM_BYTES
from stepgraph._storage.values.shadows import Shadow

BLOCK = 64
"""The most elements in one block."""


@attrs.define(eq=False)
class Block:
    """Neighbouring elements of a list, or entries of a dict. Never edited, except to fill in ``places``."""

    keys: list[Any] | None
    values: list[Any]
    encoded: list[Sequence[bytes]]
    items: list[bytes]
    weight: int
    shadow: Shadow | None
    places: dict[int, int] | None = None

    @classmethod
    def of(cls, keys: list[Any] | None, values: list[Any], encoded: list[Any], shadow: Shadow | None) -> Block:
        """The shadow must be no younger than the encodings, or it would hide an edit that came between them."""
        items = list(chain.from_iterable(encoded))
        return cls(keys, values, encoded, items, sum(map(len, items)) + ITEM_BYTES * len(values), shadow)

    def __add__(self, other: Block) -> Block:
        return Block(
            None if self.keys is None or other.keys is None else self.keys + other.keys,
            self.values + other.values,
            self.encoded + other.encoded,
            self.items + other.items,
            self.weight + other.weight,
            self.shadow and other.shadow and self.shadow + other.shadow,
        )

    def match(self, keys: list[Any] | None, values: list[Any], at: int) -> tuple[int, int]:
        """The start and length of the stretch of its own elements that a container has from that place on."""
        mine, member = self.keys or self.values, (keys or values)[at]
        if (keys is None) is not (self.keys is None):
            return 0, 0
        if mine[0] is member:
            start = 0
        else:
            if self.places is None:
                self.places = dict(zip(map(id, mine), range(len(mine)), strict=True))
            start = self.places.get(id(member), len(mine))
        stop = at + len(mine) - start
        length = _same_so_far(self.values[start:], values[at:stop])
        return start, length if keys is None else min(length, _same_so_far(mine[start:], keys[at:stop]))


def _same_so_far(these: list[Any], those: list[Any]) -> int:
    if all(map(is_, these, those)):
        return min(len(these), len(those))
    return list(map(is_, these, those)).index(False)
