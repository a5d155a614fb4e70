"""Recognises the items that a step's calls have had before, without keeping them alive."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b
from itertools import count

from stepgraph._storage.lanes import WORTH_A_PACK

_LEAST = 2**14
"""So many of the latest items of each kind are remembered at least."""


def _digest(item: bytes) -> bytes:
    return blake2b(item, digest_size=16).digest()


class MetItems:
    """Once enough items have been added, those that were not used since last time go."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()
        """Of all items. A collision only shares one early."""
        self._older_hashes: set[int] = set()
        self._digests: dict[int, bytes] = {}
        """Of the items in shared lanes, by address."""
        self._addresses: dict[bytes, int] = {}
        self._used: set[int] = set()
        self._added = 0

    def which(self, items: Sequence[bytes]) -> set[int]:
        """The hashes of those that have been met."""
        hashes = set(map(hash, items))
        return (hashes & self._hashes) | (hashes & self._older_hashes)

    def note(self, items: Sequence[bytes]) -> None:
        """A call has had these."""
        if len(self._hashes) > _LEAST + 4 * len(items):
            self._older_hashes, self._hashes = self._hashes, set()
        self._hashes.update(map(hash, items))

    def match(self, items: Sequence[bytes], at: int) -> tuple[int, int]:
        """The address and length of a shared run with the items from there on. Empty unless it is worth having."""
        if (address := self._addresses.get(_digest(items[at]))) is None:
            return 0, 0
        length = 1
        while at + length < len(items) and self._digests.get(address + length) == _digest(items[at + length]):
            length += 1
        return address, length if sum(map(len, items[at : at + length])) >= WORTH_A_PACK else 0

    def note_run(self, address: int, items: Sequence[bytes]) -> None:
        """A call has used a run of a shared lane."""
        self._used.update(range(address, address + len(items)))
        for place, item in zip(count(address), items):
            if place not in self._digests:
                self._digests[place], self._added = (digest := _digest(item)), self._added + 1
                self._addresses.setdefault(digest, place)
        if self._added > _LEAST:
            self._digests = {place: self._digests[place] for place in sorted(self._used, reverse=True)}
            self._addresses = {digest: place for place, digest in self._digests.items()}
            self._used, self._added = set(), 0
