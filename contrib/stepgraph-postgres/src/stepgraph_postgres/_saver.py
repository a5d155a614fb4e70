"""The checkpointer classes."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NamedTuple, Self

from psycopg import AsyncConnection, Connection
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.errors import StepgraphWarning
from stepgraph_postgres._address import Address, beside, parse, split_schema
from stepgraph_postgres._forks import is_inherited
from stepgraph_postgres._link import Link
from stepgraph_postgres._sources import Dialled, Lent, Pooled, Source
from stepgraph_postgres._steps import Steps, T, adrive, drive, drive_in_thread
from stepgraph_postgres._store import Store


class _Links(NamedTuple):
    """One process's ways to the server."""

    blocking: Link
    awaited: Link


def _sources(handle: Any, address: Address, most: int) -> tuple[Source, Source | None]:
    """For sync callers, and for async ones if they can be served natively. ``handle`` is the user's, or None."""
    if handle is None or is_inherited(handle):
        blocking, native = (Dialled(address, most, flavour, stands_in=handle is not None) for flavour in (False, True))
        return blocking, native
    kind = Pooled if isinstance(handle, ConnectionPool | AsyncConnectionPool) else Lent
    if isinstance(handle, Connection | ConnectionPool):
        return kind(handle, False), None
    # A sync call may be blocking the very loop that the async connection needs.
    return Dialled(address, most, False, stands_in=True), kind(handle, True)


def _warn_of_unused(conn: object, max_connections: int, reconnect_timeout: float) -> None:
    """The numbers here are the constructor's defaults."""
    unused = {
        "max_connections": isinstance(conn, Connection | ConnectionPool) and max_connections != 10,
        "reconnect_timeout": isinstance(conn, Connection) and reconnect_timeout != 30,
    }
    if names := " and ".join(name for name, is_unused in unused.items() if is_unused):
        message = f"Leave out {names}, or pass a URL: a saver on your {type(conn).__name__} opens no connections."
        warnings.warn(message, StepgraphWarning, stacklevel=3)


def _warn_of_pipeline(pipeline: bool) -> None:
    if pipeline:
        message = "pipeline=True has no effect, since each write is one statement already. Leave it out."
        warnings.warn(message, StepgraphWarning, stacklevel=4)  # past from_conn_string and contextlib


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
        if isinstance(conn, str):
            conn, in_url = split_schema(conn)
            if None not in (schema, in_url) and schema != in_url:
                raise ValueError(f"schema={schema!r} differs from the schema in the URL. Give only one of them.")
            schema = in_url if schema is None else schema
        elif not isinstance(conn, Connection | ConnectionPool | AsyncConnection | AsyncConnectionPool):
            raise TypeError(
                f"A PostgreSQL checkpointer takes a URL, or a psycopg 3 connection or pool, not {type(conn)}."
            )
        if schema is not None and ("\0" in schema or not 0 < len(schema.encode()) < 64):
            raise ValueError(f"schema must be a name of 1 to 63 bytes with no NUL, not {schema!r}.")
        _warn_of_unused(conn, max_connections, reconnect_timeout)
        self.conn: Any = None if isinstance(conn, str) else conn
        """The connection or pool that was handed in."""
        self._store = Store(schema)
        self._handle, self._address = self.conn, parse(conn) if isinstance(conn, str) else beside(conn)
        self._most, self._patience, self._closed = max_connections, reconnect_timeout, False
        self._by_process = {os.getpid(): self._connect()}

    def _connect(self) -> _Links:
        blocking, native = _sources(self._handle, self._address, self._most)
        if self._closed:
            for source in (blocking, native or blocking):
                source.close()
        return _Links(Link(blocking, self._patience), Link(native or blocking, self._patience))

    @property
    def _links(self) -> _Links:
        """A forked child starts afresh: its parent's sockets are in use, and its locks may be held."""
        return self._by_process.get(os.getpid()) or self._by_process.setdefault(os.getpid(), self._connect())

    @property
    def _sync(self) -> Link:
        return self._links.blocking

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        """``postgresql://user:password@host:5432/database``, with any of libpq's parameters, and ``schema``."""
        return cls(re.sub(r"^aiopostgres:", "postgresql:", url), **options)

    @classmethod
    @contextmanager
    def from_conn_string(cls, conn_string: str, *, pipeline: bool = False, **options: Any) -> Iterator[Self]:
        """A saver for the length of a ``with`` block. ``pipeline`` only warns: a write is one statement."""
        _warn_of_pipeline(pipeline)
        with cls(conn_string, **options) as saver:
            yield saver

    def setup(self) -> Any:
        drive(self._store.setup(self._sync))

    def close(self) -> None:
        self._closed = True
        for link in self._links:
            link.source.close()

    def vacuum(self) -> None:
        """Give the space that pruning and deleting have freed back to the disk. Readers and writers wait meanwhile."""
        drive(self._store.vacuum(self._sync))

    async def avacuum(self) -> None:
        """Async ``vacuum``."""
        await self._await(self._store.vacuum)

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
        link = self._links.awaited
        if link.source.serves_this_loop():
            return await adrive(operation(link, *args))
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
        _warn_of_pipeline(pipeline)
        async with cls(conn_string, **options) as saver:
            yield saver

    async def setup(self) -> None:
        await self._await(self._store.setup)
