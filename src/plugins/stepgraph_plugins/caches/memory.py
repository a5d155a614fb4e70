"""A cache that lasts as long as the process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from math import inf
from threading import Lock
from time import monotonic
from typing import TypeVar

from stepgraph import hookimpl
from stepgraph.cache.base import BaseCache, FullKey, Namespace

V = TypeVar("V")


class InMemoryCache(BaseCache[V]):
    """Holds each result until its time is up or the cache is cleared."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._held: dict[FullKey, tuple[V, float]] = {}
        self._expiries: list[tuple[float, FullKey]] = []

    def _expire(self) -> None:
        now = monotonic()
        while self._expiries and self._expiries[0][0] <= now:
            _, key = heappop(self._expiries)
            if key in self._held and self._held[key][1] <= now:
                del self._held[key]

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, V]:
        with self._lock:
            self._expire()
            return {key: self._held[key][0] for key in keys if key in self._held}

    def set(self, pairs: Mapping[FullKey, tuple[V, int | None]], /) -> None:
        with self._lock:
            self._expire()
            for key, (value, ttl) in pairs.items():
                self._held[key] = (value, inf if ttl is None else monotonic() + ttl)
                if ttl is not None:
                    heappush(self._expiries, (self._held[key][1], key))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        with self._lock:
            doomed = {tuple(namespace) for namespace in namespaces or ()}
            kept = () if namespaces is None else self._held.items()
            self._held = {key: held for key, held in kept if key[0] not in doomed}


@hookimpl
def stepgraph_caches() -> dict[str, type]:
    return {"memory": InMemoryCache}
