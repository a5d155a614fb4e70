"""The states that runs last stored, so that the next turn of a chat need not read its thread again."""

from __future__ import annotations

from threading import Lock
from weakref import finalize

import attrs

from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats.manifests import Itemized
from stepgraph._storage.thawing import Thawer

_MOST_THREADS = 1024
_MOST_BYTES = 32 * 2**20
_BY_SAVER: dict[int, Recent] = {}
"""By id, since a saver need not be hashable and its attributes are its own."""


class Recent:
    """States by checkpoint id. What an id stands for never changes, so none can go stale."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._held: dict[str, tuple[str, EncodedState, dict[str, Itemized], dict[str, Thawer], int]] = {}
        self._bytes = 0

    @staticmethod
    def of(saver: object) -> Recent:
        """The saver's own, which goes when the saver does."""
        if id(saver) not in _BY_SAVER:
            try:
                finalize(saver, _BY_SAVER.pop, id(saver), None)
            except TypeError:  # it has slots, and none for weak references
                return Recent()
            _BY_SAVER.setdefault(id(saver), Recent())
        return _BY_SAVER[id(saver)]

    def take(self, thread: str, thawers: dict[str, Thawer]) -> dict[str, EncodedState]:
        """Remove and return what is held for a thread. Its thawers are added to ``thawers``."""
        with self._lock:
            if thread not in self._held:
                return {}
            checkpoint, state, large, held, size = self._held.pop(thread)
            self._bytes -= size
        thawers.update(held)
        return {checkpoint: attrs.evolve(state, values=state.values | {name: large[name].unjoined() for name in large})}

    def put(
        self, thread: str, checkpoint: str, state: EncodedState, large: dict[str, Itemized], thawers: dict[str, Thawer]
    ) -> None:
        """Hold a state that nobody will change, with its large values. The oldest go if there are too many."""
        size = state.size() + sum(value.size for value in large.values())
        thawers = {name: thawer for name, thawer in thawers.items() if name in large}
        size += sum(thawer.size for thawer in thawers.values())
        with self._lock:
            if thread in self._held:
                self._bytes -= self._held.pop(thread)[-1]
            if size <= _MOST_BYTES:
                self._held[thread] = (checkpoint, state, large, thawers, size)
                self._bytes += size
            while len(self._held) > _MOST_THREADS or self._bytes > _MOST_BYTES:
                self._bytes -= self._held.pop(next(iter(self._held)))[-1]
