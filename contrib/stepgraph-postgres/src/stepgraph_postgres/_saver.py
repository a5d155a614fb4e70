"""The checkpointer classes."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self

from psycopg import AsyncConnection, Connection
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph_postgres._address import beside, parse
from stepgraph_postgres._link import Link
from stepgraph_postgres._sources import Dialled, Lent, Pooled, Source
from stepgraph_postgres._steps import Steps, T, adrive, drive, drive_in_thread
from stepgraph_postgres._store import Store


def _sources(conn: object, most: int) -> tuple[Source, Source | None]:
    """For sync callers, and for async ones if they can be served natively."""
    if isinstance(conn, str):
        address = parse(conn)
        return Dialled(address, most, False), Dialled(address, most, True)
    kind = Pooled if isinstance(conn, ConnectionPool | AsyncConnectionPool) else Lent
    if isinstance(conn, Connection | ConnectionPool):
        return kind(conn, False), None
    if isinstance(conn, AsyncConnection | AsyncConnectionPool):
        # A sync call may be blocking the very loop that the async connection needs.
        return Dialled(beside(conn), most, False, stands_in=True), kind(conn, True)
    raise TypeError(f"A PostgreSQL checkpointer takes a URL, or a psycopg 3 connection or pool, not {type(conn)}.")


class PostgresSaver(BaseCheckpointSaver):
    """Keeps threads in PostgreSQL. Every write is committed before it returns.

    ``conn`` is a connection string, or a psycopg connection or pool, which stays yours to close.
    ``schema`` says where the tables are; by default the ``search_path`` does. ``max_connections``
    limits those that the saver opens for sync callers, and for each event loop.
    ``reconnect_timeout`` is how many seconds a call keeps trying once the server has gone away.
    """

    def __init__(
        self,
        conn: str | Connection[Any] | ConnectionPool[Any] | AsyncConnection[Any] | AsyncConnectionPool[Any],
        *,
        schema: str | None = None,
        max_connections: int = 10,
        reconnect_timeout: float = 30.0,
    ) -> None:
        if max_connections < 1:
            raise ValueError(f"max_connections must be at least 1, not {max_connections}.")
        if not reconnect_timeout >= 0:
            raise ValueError(f"reconnect_timeout must be a number of seconds from 0 up, not {reconnect_timeout}.")
        if schema is not None and ("\0" in schema or not 0 < len(schema.encode()) < 64):
            raise ValueError(f"schema must be a name of 1 to 63 bytes with no NUL, not {schema!r}.")
        blocking, native = _sources(conn, max_connections)
        self.conn: Any = None if isinstance(conn, str) else conn
        """The connection or pool that was handed in."""
        self._store = Store(schema)
        self._sync, self._async = Link(blocking, reconnect_timeout), Link(native or blocking, reconnect_timeout)

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        """``postgresql://user:password@host:5432/database``, with any of libpq's parameters."""
        return cls(re.sub(r"^aiopostgres:", "postgresql:", url), **options)

    @classmethod
    @contextmanager
    def from_conn_string(cls, conn_string: str, *, pipeline: bool = False, **options: Any) -> Iterator[Self]:
        """A saver for the length of a ``with`` block. ``pipeline`` changes nothing: a write is one statement."""
        with cls(conn_string, **options) as saver:
            yield saver

    def setup(self) -> Any:
        drive(self._store.setup(self._sync))

    def close(self) -> None:
        self._sync.source.close()
        self._async.source.close()

    def head(self, thread: str) -> str | None:
        return drive(self._store.head(self._sync, thread))

    def read(self, thread: str, ns: str, start: str, stop: str, limit: int | None) -> Sequence[tuple[str, bytes]]:
        return drive(self._store.read(self._sync, thread, ns, start, stop, limit))

    def write(self, thread: str, ns: str, records: Mapping[str, bytes | None], expect: str | None, head: str) -> None:
        drive(self._store.write(self._sync, thread, ns, records, expect, head))

    def logs(self, thread: str | None = None) -> Sequence[tuple[str, str]]:
        return drive(self._store.logs(self._sync, thread))

    def delete(self, thread: str) -> None:
        drive(self._store.delete(self._sync, thread))

    async def _await(self, operation: Callable[..., Steps[T]], *args: Any) -> T:
        if self._async.source.serves_this_loop():
            return await adrive(operation(self._async, *args))
        return await drive_in_thread(operation(self._sync, *args))

    async def ahead(self, thread: str) -> str | None:
        return await self._await(self._store.head, thread)

    async def aread(
        self, thread: str, ns: str, start: str, stop: str, limit: int | None
    ) -> Sequence[tuple[str, bytes]]:
        return await self._await(self._store.read, thread, ns, start, stop, limit)

    async def awrite(
        self, thread: str, ns: str, records: Mapping[str, bytes | None], expect: str | None, head: str
    ) -> None:
        await self._await(self._store.write, thread, ns, records, expect, head)

    async def alogs(self, thread: str | None = None) -> Sequence[tuple[str, str]]:
        return await self._await(self._store.logs, thread)

    async def adelete(self, thread: str) -> None:
        await self._await(self._store.delete, thread)


class AsyncPostgresSaver(PostgresSaver):
    """``PostgresSaver`` as async programs build it. Either class serves sync and async graphs."""

    @classmethod
    @asynccontextmanager
    async def from_conn_string(  # type: ignore[override]
        cls, conn_string: str, *, pipeline: bool = False, **options: Any
    ) -> AsyncIterator[Self]:
        """A saver for the length of an ``async with`` block."""
        async with cls(conn_string, **options) as saver:
            yield saver

    async def setup(self) -> None:
        await self._await(self._store.setup)
