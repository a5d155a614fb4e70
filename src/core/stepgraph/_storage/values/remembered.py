"""What a run remembers of the values that it has encoded, by their identity."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress, count, repeat, takewhile
from operator import attrgetter, or_
from typing import Any

import attrs

from stepgraph._storage.values.blocks import Block, Members
from stepgraph._storage.values.readable import Counted
from stepgraph._storage.values.shadows import POINTER

_LEAST_MEMORY, _LAYOUT_BYTES = 2**20, 128


@attrs.define(eq=False)
class Frozen:
    """An encoded value that no later edit can reach: ``head``, then the ``items``. Never edited itself."""

    head: bytes
    items: list[bytes]
    weight: int
    """Its size, as the limit on values counts it."""


Lull = dict[Block, tuple[Members, Frozen] | None]
"""The blocks that cannot have been edited since they were checked, and the latest container to start with each."""


class Remembered:
    """Any thread may use it. It keeps the objects that it remembers alive.

    Memory is bounded by generations: once enough has been added, whatever was not used since last time goes.
    """

    def __init__(self) -> None:
        self._recent: dict[int, Any] = {}
        """Blocks by their own id and that of each element or key, long texts by theirs, and layouts."""
        self._older: dict[int, Any] = {}
        self._added = self._largest = 0
        self.blockless: dict[str, tuple[type, Members, Frozen]] = {}
        """For each channel, its latest long container that has no blocks."""
        self.counted: dict[str, Counted] = {}
        """For each channel that has had a very large value."""
        self.lull: Lull | None = None
        """Set while nothing can be edited in place, and only one thread is at work. See ``persist/lulls.py``."""

    def take_fresh(self, block: Block) -> None:
        """Remember a block of objects that have just been made, and that no user's code has seen."""
        self.remember(block)
        self.note_intact(block)

    def note_intact(self, block: Block) -> None:
        """A block has just been made or checked. That holds to the end of a lull."""
        if (lull := self.lull) is not None and block.shadow and not block.shadow.lacks_id:
            lull.setdefault(block)

    def make_room(self, size: int) -> None:
        """A value of this many bytes is about to be remembered."""
        self._largest = max(self._largest, size)

    def recall_block(self, member: object) -> Block | None:
        """The block that an object is an element or a key of."""
        found = self._recall(id(member))
        return found if type(found) is Block else None

    def strangers(self, members: Sequence[object]) -> int:
        """How many objects these start with of which nothing is remembered."""
        if not members:
            return 0
        recent, older = (map(known.__contains__, map(id, members)) for known in (self._recent, self._older))
        return next(compress(count(), map(or_, recent, older)), len(members))

    def is_element(self, member: object) -> bool:
        """Whether an object is remembered as an element of a list."""
        return (block := self.recall_block(member)) is not None and block.members.keys is None

    def knows(self, block: Block) -> bool:
        """Whether a block is remembered, and safe from the next change of generations."""
        return id(block) in self._recent

    def remember(self, block: Block) -> None:
        """Have each of a block's members lead to it."""
        self._keep(zip(map(id, (block, *block.members.leads)), repeat(block)), block.weight)

    def remember_layout(self, blocks: list[Block]) -> None:
        """Have a long container's first member lead to its blocks, since a member that repeats leads to only one.

        They end before any that has no shadow, and so is not remembered.
        """
        if blocks := [*takewhile(attrgetter("shadow"), blocks)]:
            self._keep([(-id(blocks[0].members.leads[0]), blocks)], _LAYOUT_BYTES + POINTER * len(blocks))

    def recall_layout(self, first: object) -> Sequence[Block]:
        """The blocks of the last long container that began with this member."""
        return self._recall(-id(first)) or ()

    def remember_text(self, text: str | bytes, frozen: Frozen) -> None:
        """Have a long text lead to its items."""
        self._keep([(id(text), (text, frozen))], frozen.weight)

    def recall_text(self, text: str | bytes) -> Frozen | None:
        """The items of this very text."""
        found = self._recall(id(text))
        return found[1] if type(found) is tuple and found[0] is text else None

    def _recall(self, key: int) -> Any:
        return self._recent.get(key) or self._older.get(key)

    def _keep(self, entries: Iterable[tuple[int, Any]], weight: int) -> None:
        self._added += weight
        if self._added > _LEAST_MEMORY + 4 * self._largest:
            self._older, self._recent, self._added = self._recent, {}, weight
        self._recent.update(entries)
