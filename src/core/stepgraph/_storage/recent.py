"""The states that runs last stored, so that the next turn of a chat need not replay its deltas."""

from __future__ import annotations

from threading import Lock
from typing import Any

from stepgraph._storage.encoded_state import EncodedState

_MOST_THREADS = 128
_MOST_BYTES = 32 * 2**20


class Recent:
    """Images by checkpoint id. What an id stands for never changes, so none can go stale."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._held: dict[str, tuple[str, EncodedState, int]] = {}
        self._bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, ()

    @staticmethod
    def of(saver: object) -> Recent:
        """The saver's own."""
        return vars(saver).get("_recent") or vars(saver).setdefault("_recent", Recent())  # type: ignore[no-any-return]

    def take(self, thread: str) -> dict[str, EncodedState]:
        """Remove and return what is held for a thread."""
        with self._lock:
            if thread not in self._held:
                return {}
            checkpoint, image, size = self._held.pop(thread)
            self._bytes -= size
        return {checkpoint: image}

    def put(self, thread: str, checkpoint: str, image: EncodedState) -> None:
        """Hold an image that nobody will change, and let the oldest go if there are too many."""
        self.take(thread)
        size = image.size()
        with self._lock:
            if thread not in self._held and size <= _MOST_BYTES:
                self._held[thread] = (checkpoint, image, size)
                self._bytes += size
            while len(self._held) > _MOST_THREADS or self._bytes > _MOST_BYTES:
                self._bytes -= self._held.pop(next(iter(self._held)))[2]
