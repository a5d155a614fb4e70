"""Decodes a thread's large values for a run. The part of a long list that earlier runs have had is copied instead."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any
from weakref import ref

from stepgraph._storage.formats.manifests import Joined, Resolved
from stepgraph._storage.values.blocks import BLOCK
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._storage.values.freezing import Freezer
from stepgraph._storage.values.packing import container_header, header_length, long_list_length
from stepgraph._storage.values.stencils import Stencil

_MOST_BYTES = 12 * 2**20
"""For the stencils of one list."""
_HASH_BYTES = 40
_STRIDE = BLOCK // 4
"""The last stencil grows by this many elements at a time."""


class Thawer:
    """Serves one channel of one thread, for one run after another."""

    _codec: ref[ValueCodec] | None = None
    """None until it meets a long list. Only then does it get lists of its own."""
    _stencils: list[Stencil] = []
    """For the first blocks of the list."""
    _next: list[int] = []
    """A hash of each element after those, as the last run had them. Their items would keep a whole state alive."""
    _refused: list[int] = []
    """Those of the first elements of a stretch that can have no stencil."""

    @property
    def knows_a_list(self) -> bool:
        """Whether it is of any use to a later run."""
        return self._codec is not None

    @property
    def size(self) -> int:
        """Roughly the memory that it takes."""
        return sum(stencil.size for stencil in self._stencils) + _HASH_BYTES * len(self._next)

    def thaw(self, codec: ValueCodec, freezer: Freezer, found: Resolved, what: str) -> Any:
        """The value. The freezer learns of it, so as not to encode it again.

        That is unless an object in it has taken the default of a new field, which the stored items lack.
        """
        (_, parts, items, size), completed = found.stored, codec.completed
        head, *runs = parts or [b""]
        if type(head) is not bytes or not head or bytes in map(type, runs):
            return codec.decode(_plain(found), what)
        freezer.make_room(size)
        if len(head) != header_length(head):
            value = codec.decode(_plain(found), what)
            if codec.completed == completed:
                freezer.learn_collection(codec, value, head, items)
            return value
        if not (length := long_list_length(head)):
            if self._codec:
                vars(self).clear()
        elif not (self._codec and self._codec() is codec):  # another graph may have other classes
            self._codec, self._stencils, self._next, self._refused = ref(codec), [], [], []
        copies: list[Any] = []
        at = 0
        for place, stencil in enumerate(self._stencils):
            if items[at : at + len(stencil.items)] != stencil.items:
                del self._stencils[place:]
                break
            freezer.take_fresh(block := stencil.copy())
            copies += block.members.values
            at += len(block.items)
        data = _as_list(length - len(copies), items := items[at:]) if copies else _plain(found)
        rest = codec.decode(data, what)
        blocks = freezer.learn(codec, rest, data, items) if codec.completed == completed else []
        if length:
            self._add_stencils(codec, list(chain.from_iterable([block.encoded for block in blocks])), what)
        return copies + rest if copies else rest

    def _add_stencils(self, codec: ValueCodec, encoded: list[Sequence[bytes]], what: str) -> None:
        """Elements get one only if the last run had them in the same place, so a list that shifts wastes no work."""
        stencils, room, at = self._stencils, _MOST_BYTES - self.size, 0
        hashes = list(map(hash, map(tuple, encoded)))
        while True:
            short = stencils[-1] if stencils and len(stencils[-1].encoded) < BLOCK else None
            most = min(BLOCK - (len(short.encoded) if short else 0), len(encoded) - at, len(self._next) - at)
            stretch, first = slice(at, at + most // _STRIDE * _STRIDE), hashes[at : at + _STRIDE]
            if not (some := encoded[stretch]) or hashes[stretch] != self._next[stretch] or first == self._refused:
                break
            if len(data := _as_list(len(some), list(chain.from_iterable(some)))) > room:
                break
            originals = codec.decode(data, what)
            if not (stencil := codec.is_repeatable(originals, data) and Stencil.of(some, originals, short)):
                self._refused = first
                break
            room += (stencils.pop().size if short else 0) - stencil.size
            stencils.append(stencil)
            at += len(some)
        self._next = hashes[at:]


def _plain(found: Resolved) -> bytes:
    return found if type(found) is Joined else found.stored.plain()


def _as_list(length: int, items: list[bytes]) -> bytes:
    return b"".join((container_header([], length), *items))
