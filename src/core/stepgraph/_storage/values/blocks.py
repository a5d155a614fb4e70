"""Live objects, each beside its encoding."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain, compress, count
from operator import is_not
from typing import Any

import attrs

from stepgraph._storage.values.lowering import ITEM_BYTES, MAX_DEPTH
from stepgraph._storage.values.packing import container_header
from stepgraph._storage.values.readable import nests_within
from stepgraph._storage.values.shadows import POINTER, Shadow, identities

BLOCK = 64
"""The most elements in one block."""
DEEPEST = 12
"""A container that lies deeper is not made of blocks."""


class Members:
    """What a list or dict holds at one moment, or a stretch of that. Never edited."""

    __slots__ = ("ids", "key_ids", "keys", "leads", "values")

    def __init__(self, keys: tuple[Any, ...] | None, values: tuple[Any, ...]) -> None:
        self.keys, self.values = keys, values
        self.leads = values if keys is None else keys
        """The objects by which they are remembered."""
        self.ids, self.key_ids = identities(values), None if keys is None else identities(keys)

    @classmethod
    def of(cls, container: Collection[Any]) -> Members:
        """All that it holds."""
        if type(container) is dict:
            return cls(tuple(container), tuple(container.values()))
        return cls(None, tuple(container))

    def between(self, start: int, stop: int) -> Members:
        """A stretch of them."""
        if stop - start == len(self.values):
            return self
        return Members(self.keys and self.keys[start:stop], self.values[start:stop])

    def __add__(self, other: Members) -> Members:
        return Members(self.keys and other.keys and self.keys + other.keys, self.values + other.values)

    def are(self, other: Members) -> bool:
        """Whether the two have the very same objects."""
        return self.ids == other.ids and self.key_ids == other.key_ids

    def continue_with(self, other: Members, at: int) -> bool:
        """Whether, from that place on, they are the very objects that the other has."""
        if self.key_ids is None or other.key_ids is None:
            return self.key_ids is other.key_ids and self.ids.startswith(other.ids, at * POINTER)
        return self.ids.startswith(other.ids, at * POINTER) and self.key_ids.startswith(other.key_ids, at * POINTER)


@attrs.define(eq=False)
class Block:
    """Neighbouring elements of a list, or entries of a dict. Never edited, except to fill in its last two fields."""

    members: Members
    encoded: list[Sequence[bytes]]
    items: list[bytes]
    weight: int
    shadow: Shadow | None
    places: dict[int, int] | None = None
    is_shallow: bool = False
    """Whether it is known to fit in any container that is made of blocks, however deep that lies."""

    @classmethod
    def of(cls, members: Members, encoded: list[Any], shadow: Shadow | None) -> Block:
        """The shadow must be no younger than the encodings, or it would hide an edit that came between them."""
        items = list(chain.from_iterable(encoded))
        return cls(members, encoded, items, weight_of(encoded, items), shadow)

    def __add__(self, other: Block) -> Block:
        return Block(
            self.members + other.members,
            self.encoded + other.encoded,
            self.items + other.items,
            self.weight + other.weight,
            self.shadow and other.shadow and self.shadow + other.shadow,
            None,
            self.is_shallow and other.is_shallow,
        )

    def fits_at(self, depth: int) -> bool:
        """Whether its elements are within the limit on nesting in a container at that depth."""
        if depth > 1 and not self.is_shallow:
            header = container_header([] if self.members.keys is None else {}, len(self.encoded))
            self.is_shallow = nests_within(MAX_DEPTH - DEEPEST, header, self.items)
        return depth == 1 or self.is_shallow

    def match(self, members: Members, at: int) -> tuple[int, int]:
        """The start and length of the stretch of its own elements that a container has from that place on."""
        mine, lead = self.members, members.leads[at]
        if (members.keys is None) is not (mine.keys is None):
            return 0, 0
        if mine.leads[0] is lead:
            start = 0
        else:
            if self.places is None:
                self.places = dict(zip(map(id, mine.leads), count()))
            start = self.places.get(id(lead), len(mine.leads))
        length = same_so_far(mine.values[start:], members.values[at : at + len(mine.values) - start])
        if members.keys is not None:
            length = same_so_far(mine.leads[start : start + length], members.keys[at : at + length])
        return start, length


def weight_of(encoded: list[Any], items: list[bytes]) -> int:
    """The size of some elements, as the limit on values counts it."""
    return sum(map(len, items)) + ITEM_BYTES * len(encoded)


def same_so_far(these: Sequence[Any], those: Sequence[Any], order: Callable[[Any], Iterable[Any]] = iter) -> int:
    """How many of the very same objects the two start with or, in ``reversed`` order, end with."""
    return next(compress(count(), map(is_not, order(these), order(those))), min(len(these), len(those)))
