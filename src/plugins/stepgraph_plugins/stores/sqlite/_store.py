"""The store classes."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self

from stepgraph.errors import StorageError
from stepgraph.store.base import AsyncDatabaseStore, DatabaseStore, GetOp, IndexConfig, Op, PutOp, Result, TTLConfig
from stepgraph_plugins._sqlite import _forks
from stepgraph_plugins._sqlite._address import Address, of_path, of_url
from stepgraph_plugins._sqlite._connections import Holder, Lent, Opened
from stepgraph_plugins._sqlite._database import code_of
from stepgraph_plugins._sqlite._file import InFile
from stepgraph_plugins.stores.sqlite import _tables
from stepgraph_plugins.stores.sqlite._reading import Reader

Vectors = Sequence[list[list[float]]]

_SWEPT_BY_A_WRITE = 100
_SWEPT_AT_ONCE = 5000
"""A sweep lets other writers in after this many items."""


class SqliteStore(InFile, DatabaseStore):
    """Each batch is one transaction, on disk when it returns. Its reads see the store as it was before its writes.

    A connection of your own needs ``check_same_thread=False``, and stays yours to close. A saver may share it.
    """

    _layout = _tables.LAYOUT

    def __init__(
        self, conn: sqlite3.Connection, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None
    ) -> None:
        super().__init__(index=index, ttl=ttl)
        self._options = {"index": index, "ttl": ttl}
        self._omits_expired = (ttl or {}).get("omit_expired", True)
        self._hold(self._lent(conn))

    def _lent(self, conn: Any) -> Holder:
        if not isinstance(conn, sqlite3.Connection):
            raise TypeError(f"SqliteStore takes an sqlite3.Connection, not {conn!r}. For a path, use from_conn_string.")
        return Lent(conn)

    @property
    def conn(self) -> Any:
        """The connection that was handed in, or else the store's own."""
        with self._database.turn:
            return self._database.holder.expose()

    @classmethod
    def _open(cls, address: Address, **options: Any) -> Self:
        with _forks.no_fork:
            conn = address.connect()
            try:
                store = cls(conn, **options)
            except BaseException:
                conn.close()
                raise
            exposed = cls.__init__ is not SqliteStore.__init__  # a subclass's constructor may have kept the connection
            store._hold(Opened(address, conn, exposed), address)
        return store

    @classmethod
    def from_url(
        cls, url: str, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None, **options: Any
    ) -> Self:
        """``sqlite:///relative.db`` or ``sqlite:////absolute.db``. The other options are the saver's."""
        return cls._open(of_url(url, options), index=index, ttl=ttl)

    @classmethod
    @contextmanager
    def from_conn_string(
        cls, conn_string: str | os.PathLike[str], *, index: IndexConfig | None = None, ttl: TTLConfig | None = None
    ) -> Iterator[Self]:
        """Open a path, a ``file:`` URI or ``":memory:"``, for the length of a ``with`` block."""
        with cls._open(of_path(conn_string), index=index, ttl=ttl) as store:
            yield store

    def close(self) -> None:
        DatabaseStore.close(self)
        super().close()

    def apply(self, ops: Sequence[Op], vectors: Vectors) -> list[Result]:
        if any(isinstance(op, PutOp) for op in ops):
            return self._database.change(None, self._change, ops, vectors)
        if (found := self._database.look(self._read, ops, vectors)) is None:
            return [None if isinstance(op, GetOp) else [] for op in ops]
        results, to_renew = found
        try:
            if to_renew:
                self._database.change(None, _tables.renew, to_renew)
        except StorageError as error:
            if code_of(error.__cause__) != sqlite3.SQLITE_READONLY:  # one who may only read renews nothing
                raise
        return results

    def _read(
        self, cursor: sqlite3.Cursor, ops: Sequence[Op], vectors: Vectors
    ) -> tuple[list[Result], set[tuple[bytes, bytes]]]:
        reader = Reader(cursor, _tables.now() if self._omits_expired else 0)
        return [reader.read(op, some) for op, some in zip(ops, vectors, strict=True)], reader.to_renew

    def _change(self, cursor: sqlite3.Cursor, ops: Sequence[Op], vectors: Vectors) -> list[Result]:
        results, to_renew = self._read(cursor, ops, vectors)
        _tables.renew(cursor, to_renew)
        if self._omits_expired:  # so the file does not grow for want of a sweeper
            _tables.sweep(cursor, len(ops) + _SWEPT_BY_A_WRITE)
        for op, some in zip(ops, vectors, strict=True):
            if isinstance(op, PutOp):
                _tables.put(cursor, op, some)
        return results

    def remove_expired(self) -> int:
        total = 0
        while count := self._database.change(None, _tables.sweep, _SWEPT_AT_ONCE):
            total += count
        return total


class AsyncSqliteStore(AsyncDatabaseStore, SqliteStore):
    """``SqliteStore`` as async programs build it. Either class serves sync and async graphs.

    It also takes an aiosqlite connection, which stays yours to close.
    """

    def _lent(self, conn: Any) -> Holder:
        from stepgraph_plugins._sqlite._aiosqlite import LentAsync

        return Lent(conn) if isinstance(conn, sqlite3.Connection) else LentAsync(conn)

    @classmethod
    @asynccontextmanager
    async def from_conn_string(  # type: ignore[override]
        cls, conn_string: str | os.PathLike[str], *, index: IndexConfig | None = None, ttl: TTLConfig | None = None
    ) -> AsyncIterator[Self]:
        """Open a path, a ``file:`` URI or ``":memory:"``, for the length of an ``async with`` block."""
        async with cls._open(of_path(conn_string), index=index, ttl=ttl) as store:
            yield store

    async def setup(self) -> None:
        from asyncio import to_thread

        await to_thread(self._database.set_up)
