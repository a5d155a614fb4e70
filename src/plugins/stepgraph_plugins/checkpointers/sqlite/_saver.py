"""The checkpointer classes."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, Self

from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.errors import StorageError
from stepgraph_plugins._sqlite import _address, _forks
from stepgraph_plugins._sqlite._connections import Holder, Lent, Opened
from stepgraph_plugins._sqlite._database import Database
from stepgraph_plugins.checkpointers.sqlite import _tables
from stepgraph_plugins.checkpointers.sqlite._batches import Call
from stepgraph_plugins.checkpointers.sqlite._queue import queue_for
from stepgraph_plugins.checkpointers.sqlite._waiting import in_thread

_Records = Mapping[str, bytes | None]
_Others = Mapping[str, _Records] | None


class SqliteSaver(BaseCheckpointSaver):
    """Every write is synced to disk before it returns. Writes that wait together share a sync.

    A connection of your own needs ``check_same_thread=False``, and stays yours to close.
    """

    def __init__(self, conn: sqlite3.Connection) -> None:
        if not isinstance(conn, sqlite3.Connection):
            raise TypeError(f"SqliteSaver takes an sqlite3.Connection, not {conn!r}. For a path, use from_conn_string.")
        self._hold(Lent(conn))

    def _hold(self, holder: Holder, name: str = "the SQLite database", file: Hashable = None) -> None:
        self._database, self._queue = Database(holder, name, _tables, _tables.INDEXES), queue_for(file or object())
        self._closed = False

    @cached_property
    def conn(self) -> Any:
        """The connection that was handed in, or else the saver's own."""
        self._queue = queue_for(object())  # its settings may now be changed, so it makes no other saver's writes
        with self._database.turn:
            return self._database.holder.expose()

    @classmethod
    def _open(cls, address: _address.Address) -> Self:
        with _forks.no_fork:
            conn = address.connect()
            saver = cls(conn)
            # A subclass's constructor may have kept the connection, or changed its settings.
            exposed = cls.__init__ not in (SqliteSaver.__init__, AsyncSqliteSaver.__init__)
            file = None
            with suppress(OSError):  # a database in memory is shared with no other saver
                file = None if exposed else (os.stat(address.path).st_ino, address._replace(name=""))
            saver._hold(Opened(address, conn, exposed), repr(address.name), file)
        return saver

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        """``sqlite:///relative.db``, ``sqlite:////absolute.db`` or ``sqlite:///:memory:``.

        The options, here or in the URL's query, are ``timeout`` in seconds, and SQLite's own
        ``mode``, ``immutable``, ``cache`` and ``vfs``.
        """
        return cls._open(_address.of_url(url, options))

    @classmethod
    @contextmanager
    def from_conn_string(cls, conn_string: str | os.PathLike[str]) -> Iterator[Self]:
        """Open a path, a ``file:`` URI or ``":memory:"``, for the length of a ``with`` block."""
        with cls._open(_address.of_path(conn_string)) as saver:
            yield saver

    def setup(self) -> Any:
        self._database.set_up()

    def close(self) -> None:
        self._closed = self._database.holder.owned
        with self._database.turn:
            self._database.holder.close()
        self._queue.dismiss()

    async def _aclose(self) -> None:
        await in_thread(self.close)  # the last connection to close syncs the file

    def vacuum(self) -> None:
        """Give the space that pruning and deleting have freed back to the disk. Writers wait meanwhile."""
        self._database.vacuum()

    async def avacuum(self) -> None:
        """Async ``vacuum``."""
        await in_thread(self.vacuum)

    def _change(self, work: Callable[..., None], thread: str, *args: Any) -> Call:
        if self._closed:  # or another saver's connection might make the write
            raise StorageError(f"Cannot write thread {thread!r}: this saver is closed. Use it inside its `with` block.")
        return Call(self._database, True, work, thread, *args)

    def head(self, thread: str) -> str | None:
        return self._database.read(thread, _tables.head)

    def read(self, thread: str, ns: str, start: str, stop: str, limit: int | None) -> Sequence[tuple[str, bytes]]:
        return self._database.read(thread, _tables.read, ns, start, stop, limit) or []

    def write(
        self, thread: str, ns: str, records: _Records, expect: str | None, head: str, others: _Others = None
    ) -> None:
        self._queue.run(self._change(_tables.write, thread, {**(others or {}), ns: records}, expect, head))

    def logs(self, thread: str | None = None) -> Sequence[tuple[str, str]]:
        return self._database.read(thread, _tables.logs) or []

    def delete(self, thread: str) -> None:
        self._queue.run(self._change(_tables.delete, thread))

    def tokens_by_mark(self, mark: str, before: str, limit: int) -> Sequence[tuple[str, str]]:
        return self._database.read(None, _tables.tokens_by_mark, mark, before, limit) or []

    async def ahead(self, thread: str) -> str | None:
        """The async twin of ``head``."""
        if _is_replaced(self.head):
            return await in_thread(self.head, thread)
        token: str | None = await self._queue.arun(Call(self._database, False, _tables.head, thread))
        return token

    async def aread(
        self, thread: str, ns: str, start: str, stop: str, limit: int | None
    ) -> Sequence[tuple[str, bytes]]:
        """The async twin of ``read``."""
        if _is_replaced(self.read):
            return await in_thread(self.read, thread, ns, start, stop, limit)
        return await self._queue.arun(Call(self._database, False, _tables.read, thread, ns, start, stop, limit)) or []

    async def awrite(
        self, thread: str, ns: str, records: _Records, expect: str | None, head: str, others: _Others = None
    ) -> None:
        """The async twin of ``write``."""
        if _is_replaced(self.write):
            write = partial(self.write, others=others) if others else self.write  # it may take none
            await in_thread(write, thread, ns, records, expect, head)
        else:
            await self._queue.arun(self._change(_tables.write, thread, {**(others or {}), ns: records}, expect, head))


for _twin in (SqliteSaver.ahead, SqliteSaver.aread, SqliteSaver.awrite):
    vars(_twin)["_stepgraph_waits_to_be_woken"] = True  # so the core can shield it from cancels without a task

_ORIGINALS = (SqliteSaver.head, SqliteSaver.read, SqliteSaver.write)


def _is_replaced(method: object) -> bool:
    """Whether a subclass or a patch has put its own method here, which async graphs must not bypass."""
    return getattr(method, "__func__", None) not in _ORIGINALS


class _Done:
    """The result of work that is already done, for callers that await it."""

    def __await__(self) -> Iterator[None]:
        return iter(())


class AsyncSqliteSaver(SqliteSaver):
    """``SqliteSaver`` as async programs build it. Either class serves sync and async graphs.

    It also takes an aiosqlite connection, which stays yours to close.
    """

    def __init__(self, conn: Any) -> None:
        if isinstance(conn, sqlite3.Connection):
            super().__init__(conn)
        else:
            from stepgraph_plugins._sqlite._aiosqlite import LentAsync

            self._hold(LentAsync(conn))

    @classmethod
    @asynccontextmanager
    async def from_conn_string(cls, conn_string: str | os.PathLike[str]) -> AsyncIterator[Self]:  # type: ignore[override]
        """Open a path, a ``file:`` URI or ``":memory:"``, for the length of an ``async with`` block."""
        async with cls._open(_address.of_path(conn_string)) as saver:
            yield saver

    def setup(self) -> Any:
        super().setup()
        return _Done()
