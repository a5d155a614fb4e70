"""The base classes of stores that keep their items as JSON in a database, and let them expire."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any

from stepgraph._store.embeddings import IndexConfig
from stepgraph._store.indexed import IndexedStore, Vectors, warn_caller
from stepgraph._store.ops import ListNamespacesOp, Op, PutOp, SearchOp
from stepgraph._store.plain import plain
from stepgraph._store.store import TTLConfig

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

_LONGEST_LIFE = 1e9
"""In minutes: about 1,900 years, which every database's dates can hold."""
_LARGEST_COUNT = 2**61
"""A limit and an offset of this size can be added in 64 bits."""
_LARGEST_COMPONENT = 3e38
"""Databases keep a vector's numbers in 32 bits."""


class DatabaseStore(IndexedStore):
    """``apply`` is given values and filters that are plain JSON data, and vectors of the index's length.

    A subclass honours ``PutOp.ttl`` and ``refresh_ttl``, and defines ``remove_expired`` unless its database does that.
    """

    supports_ttl = True

    def __init__(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> None:
        super().__init__(index=index)
        if unknown := set(ttl or ()) - set(TTLConfig.__annotations__):
            raise ValueError(f"ttl takes {', '.join(map(repr, TTLConfig.__annotations__))}, not {sorted(unknown)}.")
        for name in ("default_ttl", "sweep_interval_minutes"):
            _check_minutes(name, (ttl or {}).get(name))
        self.ttl_config = ttl
        self._sweeper: _Sweeper | None = None
        self._sweeper_lock = Lock()

    def remove_expired(self) -> int:
        """Delete the items whose time is up, and say how many there were."""
        return 0

    def sweep_ttl(self) -> Any:
        """``remove_expired``, under LangGraph's name."""
        return self.remove_expired()

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Any:
        """Sweep in a thread, by default every 5 minutes. Gives a ``Future`` that ends with it, and can cancel it."""
        _check_minutes("sweep_interval_minutes", sweep_interval_minutes)
        minutes = sweep_interval_minutes or (self.ttl_config or {}).get("sweep_interval_minutes") or 5
        with self._sweeper_lock:
            if self._sweeper is None or self._sweeper.stopping.is_set() or not self._sweeper.is_alive():
                self._sweeper = _Sweeper(self, minutes * 60)
            return self._sweeper.ended

    def stop_ttl_sweeper(self, timeout: float | None = None) -> Any:
        """Whether the sweeper has ended within that many seconds."""
        if (sweeper := self._sweeper) is not None:
            sweeper.stopping.set()
            sweeper.join(timeout)
        return sweeper is None or not sweeper.is_alive()

    def close(self) -> Any:
        """Stop the sweeper. A subclass calls this, and then closes its connections."""
        DatabaseStore.stop_ttl_sweeper(self)

    async def __aexit__(self, *exception: object) -> None:
        from asyncio import to_thread

        await to_thread(self.close)

    def _checked(self, op: Op) -> Op:
        op = super()._checked(op)
        if isinstance(op, SearchOp) and op.filter:
            op = op._replace(filter=plain(op.filter, "The filter", []))
        if isinstance(op, SearchOp | ListNamespacesOp):
            limit, offset = (min(operator.index(count), _LARGEST_COUNT) for count in (op.limit, op.offset))
            return op._replace(limit=limit, offset=offset)
        if isinstance(op, PutOp):
            _check_minutes("ttl", op.ttl)
        return op._replace(key=str(op.key))

    def _copy(self, key: str, value: Mapping[str, Any]) -> dict[str, Any]:
        altered: list[str] = []
        copy: dict[str, Any] = plain(value, f"The value of {key!r}", altered)
        if altered:  # the key is left out, so that a loop of puts warns once
            warn_caller(f"This store holds JSON, so it keeps {altered[0]}. Convert it yourself.")
        return copy

    def _check_vectors(self, vectors: Vectors) -> None:
        if fault := self._wrong_length(vectors):
            raise ValueError(f"{fault} Set dims to the length of the model's vectors.")
        if not all(vector and sum(map(abs, vector)) < _LARGEST_COMPONENT for vector in vectors):
            raise ValueError("The embedding function gave a vector that is empty, or holds NaN or an infinity.")


class AsyncDatabaseStore(DatabaseStore):
    """Put this first among a store's bases to have its upkeep awaited, as programs for LangGraph's async stores do."""

    async def sweep_ttl(self) -> int:
        from asyncio import to_thread

        return await to_thread(self.remove_expired)

    async def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> asyncio.Future[None]:
        from asyncio import wrap_future

        return wrap_future(super().start_ttl_sweeper(sweep_interval_minutes))

    async def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        from asyncio import to_thread

        return bool(await to_thread(super().stop_ttl_sweeper, timeout))


class _Sweeper(Thread):
    """Starts at once. A sweep that fails is logged, as the database may be back by the next."""

    def __init__(self, store: DatabaseStore, seconds: float) -> None:
        from concurrent.futures import Future

        super().__init__(name="stepgraph-sweeper", daemon=True)
        self._store, self._seconds, self.stopping = store, seconds, Event()
        self.ended: Future[None] = Future()
        self.ended.add_done_callback(lambda _: self.stopping.set())
        self.start()

    def run(self) -> None:
        from concurrent.futures import InvalidStateError
        from logging import getLogger

        while not self.stopping.wait(min(self._seconds, 1e6)):
            try:
                self._store.remove_expired()
            except Exception:
                getLogger("stepgraph").exception("Expired items could not be removed from the store.")
        with suppress(InvalidStateError):  # it was cancelled
            self.ended.set_result(None)


def _check_minutes(name: str, given: object) -> None:
    if given is not None and not (isinstance(given, int | float) and 0 <= given <= _LONGEST_LIFE):
        raise ValueError(f"{name} must be None, or a number of minutes from 0 to {_LONGEST_LIFE:,.0f}, not {given!r}.")
