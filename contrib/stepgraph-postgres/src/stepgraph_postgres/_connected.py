"""What the saver, the store and the cache share: a way to the server for each kind of caller."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

from psycopg import AsyncConnection, Connection
from psycopg.conninfo import make_conninfo
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepgraph.errors import StepgraphWarning
from stepgraph_postgres._address import Address, beside, parse, split_schema
from stepgraph_postgres._forks import is_inherited
from stepgraph_postgres._link import Link
from stepgraph_postgres._sources import Dialled, Pooled, Source, lent
from stepgraph_postgres._steps import Steps, T, adrive, drive_in_thread

Conn = str | Connection[Any] | ConnectionPool[Any] | AsyncConnection[Any] | AsyncConnectionPool[Any]


class _Links(NamedTuple):
    """One process's ways to the server."""

    blocking: Link
    awaited: Link


def _sources(handle: Any, address: Address, most: int) -> tuple[Source, Source | None]:
    """For sync callers, and for async ones if they can be served natively. ``handle`` is the user's, or None."""
    if handle is None or is_inherited(handle):
        blocking, native = (Dialled(address, most, flavour, stands_in=handle is not None) for flavour in (False, True))
        return blocking, native
    kind = Pooled if isinstance(handle, ConnectionPool | AsyncConnectionPool) else lent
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
        message = f"Leave out {names}, or pass a URL: with your {type(conn).__name__}, no connections are opened."
        warnings.warn(message, StepgraphWarning, stacklevel=4)


def warn_of_pipeline(pipeline: bool) -> None:
    if pipeline:
        message = "pipeline=True has no effect, since each write is one statement already. Leave it out."
        warnings.warn(message, StepgraphWarning, stacklevel=4)  # past from_conn_string and contextlib


class Connected:
    """Checks the options that ``PostgresSaver`` describes, and holds the connections."""

    def __init__(
        self,
        conn: Conn,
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
            raise TypeError(f"Pass a URL, or a psycopg 3 connection or pool, not {type(conn)}.")
        if schema is not None and ("\0" in schema or not 0 < len(schema.encode()) < 64):
            raise ValueError(f"schema must be a name of 1 to 63 bytes with no NUL, not {schema!r}.")
        _warn_of_unused(conn, max_connections, reconnect_timeout)
        self.conn: Any = None if isinstance(conn, str) else conn
        """The connection or pool that was handed in."""
        self._schema = schema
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

    def _opener(self, find_schema: Callable[[], str], **options: Any) -> Callable[[], Any]:
        """Opens the same class on the same tables. A session that was lent may have a search_path of its own."""
        schema = self._schema if self._handle is None else find_schema()
        if self._handle is None:
            options |= {"max_connections": self._most, "reconnect_timeout": self._patience}
        return partial(type(self), make_conninfo(**self._address()), schema=schema, **options)

    def close(self) -> None:
        """Close the connections that were opened here."""
        self._closed = True
        for link in self._links:
            link.source.close()

    async def _await(self, operation: Callable[..., Steps[T]], *args: Any) -> T:
        link = self._links.awaited
        if link.source.serves_this_loop():
            return await adrive(operation(link, *args))
        return await drive_in_thread(operation(self._sync, *args))
