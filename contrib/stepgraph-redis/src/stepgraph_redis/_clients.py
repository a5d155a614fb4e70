"""Which redis-py client serves a call: the user's own, or one that is opened here."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from inspect import signature
from threading import Lock
from typing import Any
from urllib.parse import urlsplit

import redis
import redis.asyncio

from stepgraph.errors import StorageError

Server = str | redis.Redis | redis.asyncio.Redis
"""A URL, or a client that stays its owner's to close."""

_DEFAULTS: dict[str, Any] = {"socket_connect_timeout": 10, "socket_timeout": 30, "max_connections": 32, "timeout": None}
"""A URL's query overrides these. ``timeout`` is how long a caller waits for one of the connections."""
_ADDRESS = ("host", "port", "path", "db", "username", "password", "credential_provider", "client_name")


class Clients:
    """One client for sync callers and, given a URL, one for each event loop, since a connection serves one loop."""

    def __init__(self, server: Server) -> None:
        self._server, self._lock, self._closed = server, Lock(), False
        self._by_loop: dict[asyncio.AbstractEventLoop, tuple[redis.asyncio.Redis, AsyncGenerator[None, None]]] = {}
        self._loop_of_lent: asyncio.AbstractEventLoop | None = None
        if isinstance(server, str):
            self._sync = redis.Redis.from_pool(_pool_at(server))
        elif isinstance(server, redis.asyncio.Redis):
            self._sync = redis.Redis.from_pool(_pool_like(server.connection_pool))
        elif isinstance(server, redis.Redis):
            self._sync = server
        else:
            raise TypeError(
                f"Give a redis:// URL, a redis.Redis or a redis.asyncio.Redis, not a {type(server).__name__}. "
                "Redis Cluster is not supported."
            )

    def sync(self) -> redis.Redis:
        """The client for calls that may block."""
        if self._closed:
            raise StorageError("This connection to Redis is closed. Use it inside its `with` block.")
        return self._sync

    async def native(self) -> redis.asyncio.Redis | None:
        """The client that the running loop may await, or None if calls must go to ``sync()`` in a thread."""
        loop = asyncio.get_running_loop()
        with self._lock:
            if self._closed or isinstance(self._server, redis.Redis):
                return None
            if not isinstance(self._server, str):
                self._loop_of_lent = self._loop_of_lent or loop
                return self._server if loop is self._loop_of_lent else None
            if loop in self._by_loop:
                return self._by_loop[loop][0]
            self._by_loop = {other: held for other, held in self._by_loop.items() if not other.is_closed()}
            pool = redis.asyncio.BlockingConnectionPool.from_url(self._server, **_DEFAULTS)
            client = redis.asyncio.Redis.from_pool(pool)
            closer = _close_with_the_loop(client)
            self._by_loop[loop] = client, closer
        await anext(closer)
        return client

    def close(self) -> None:
        """Close what was opened here. An event loop closes its connections when it next runs."""
        with self._lock:
            self._closed, self._by_loop = True, {}
        if self._sync is not self._server:
            self._sync.close()


async def _close_with_the_loop(client: redis.asyncio.Redis) -> AsyncGenerator[None, None]:
    """asyncio finishes a suspended async generator when it is dropped, and when its loop shuts down."""
    try:
        yield
    finally:
        await client.aclose()


def _pool_at(url: str) -> redis.ConnectionPool:
    try:
        parts = urlsplit(url)
        if parts.scheme != "unix" and parts.path.strip("/"):
            int(parts.path.strip("/"))  # redis-py would use database 0 in its place
        pool: redis.ConnectionPool = redis.BlockingConnectionPool.from_url(url, **_DEFAULTS)
    except ValueError:  # its text may hold part of the password
        raise ValueError(
            "A Redis URL looks like redis://user:password@host:6379/0, with a number for the port and the database. "
            "Percent-encode any / ? # or @ in the password."
        ) from None
    known = {name for kind in pool.connection_class.__mro__[:-1] for name in signature(kind.__init__).parameters}
    if unknown := [name for name in pool.connection_kwargs if name not in known and f"{name}=" in parts.query]:
        raise ValueError(f"redis-py takes no {unknown[0]!r} in a URL's query. Pass stepgraph's options by keyword.")
    return pool


def _pool_like(pool: redis.asyncio.ConnectionPool) -> redis.ConnectionPool:
    """Sync connections to an async client's server. Waiting for the client's own could block the loop they need."""
    kind = getattr(redis.connection, pool.connection_class.__name__, None)
    if kind is None:
        raise TypeError(
            f"An async client with a {pool.connection_class.__name__} cannot serve sync calls. Give a sync client."
        )
    given = pool.connection_kwargs
    shared = {name: given[name] for name in given if name in _ADDRESS or name.startswith(("ssl_", "socket_"))}
    return redis.BlockingConnectionPool(connection_class=kind, **_DEFAULTS | shared)  # type: ignore[no-untyped-call]
