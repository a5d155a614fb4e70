"""What runs last had of their threads, so that the next turn of a chat need not read or decode it again."""

from __future__ import annotations

from threading import Lock
from typing import Generic, NamedTuple, TypeVar
from weakref import finalize

from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats.manifests import Itemized
from stepgraph._storage.formats.records import CheckpointRecord
from stepgraph._storage.thawing import Thawer

V = TypeVar("V")

_MOST_THREADS = 1024
_STATE_BYTES, _STENCIL_BYTES = 32 * 2**20, 16 * 2**20
_RECORD_BYTES = 2**13
"""Roughly the most that a record takes which the writer keeps."""
_ITEM_BYTES = 56
"""What Python takes to hold an item, beyond its bytes."""
_BY_SAVER: dict[int, Recent] = {}
"""By id, since a saver need not be hashable and its attributes are its own."""


class Known(NamedTuple):
    """The checkpoint at which a run ended."""

    checkpoint: str
    state: EncodedState
    framed: tuple[bytes, CheckpointRecord] | None
    """Its record and the bytes of that, if the run wrote it."""
    merges: bool
    """False if the run saved only at its end. Such a one merges no packs."""


class _Shelf(Generic[V]):
    """Holds one thing for each thread. The oldest go if there are too many, or they are too large."""

    def __init__(self, most_bytes: int) -> None:
        self._lock, self._room, self._most_bytes = Lock(), most_bytes, most_bytes
        self._held: dict[str, tuple[V, int]] = {}

    def peek(self, thread: str) -> V | None:
        return self._held.get(thread, (None, 0))[0]

    def take(self, thread: str) -> V | None:
        with self._lock:
            return self._remove(thread)

    def put(self, thread: str, thing: V, size: int) -> None:
        with self._lock:
            self._remove(thread)
            if size <= self._most_bytes:
                self._held[thread], self._room = (thing, size), self._room - size
            while len(self._held) > _MOST_THREADS or self._room < 0:
                self._remove(next(iter(self._held)))

    def _remove(self, thread: str) -> V | None:
        thing, size = self._held.pop(thread, (None, 0))
        self._room += size
        return thing


class Recent:
    """States by checkpoint id. What an id stands for never changes, so none can go stale.

    Thawers have room of their own, so that they never cost a thread its state, and with it a read.
    """

    def __init__(self) -> None:
        self._states = _Shelf[tuple[Known, dict[str, Itemized]]](_STATE_BYTES)
        self._thawers = _Shelf[dict[str, Thawer]](_STENCIL_BYTES)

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

    def take(self, thread: str) -> tuple[Known | None, dict[str, Thawer]]:
        """Remove and return what is known of a thread, and its thawers by channel."""
        held, thawers = self._states.take(thread), self._thawers.take(thread) or {}
        if held is None:
            return None, thawers
        known, large = held
        values = known.state.values | {name: value.unjoined() for name, value in large.items()}
        return known._replace(state=known.state.with_values(values)), thawers

    def ask_for_merging(self, thread: str) -> None:
        """Have the thread's next run read its packs, if that is likely to merge them."""
        if (held := self._states.peek(thread)) and held[0].merges:
            self._states.take(thread)

    def put(self, thread: str, known: Known, large: dict[str, Itemized], thawers: dict[str, Thawer]) -> None:
        """Hold a state that nobody will change, with its large values and their thawers."""
        size = known.state.size() + sum(value.size + _ITEM_BYTES * len(value.items) for value in large.values())
        self._states.put(thread, (known, large), size + (_RECORD_BYTES if known.framed else 0))
        if thawers := {name: thawer for name, thawer in thawers.items() if name in large and thawer.knows_a_list}:
            self._thawers.put(thread, thawers, sum(thawer.size for thawer in thawers.values()))
