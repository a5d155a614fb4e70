"""The store classes."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import Any, Self

from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepgraph.store.base import AsyncDatabaseStore, DatabaseStore, IndexConfig, Op, Result, TTLConfig
from stepgraph.store.postgres.base import PoolConfig, PostgresIndexConfig
from stepgraph_postgres._address import parse, split_schema
from stepgraph_postgres._connected import Conn, Connected, warn_of_pipeline
from stepgraph_postgres._steps import drive
from stepgraph_postgres._store.items import Items
from stepgraph_postgres._store.vectors import OPTIONS, Vectors

Index = PostgresIndexConfig | IndexConfig | None


class PostgresStore(Connected, DatabaseStore):
    """Keeps items in PostgreSQL, by the server's clock. With ``index``, it needs the pgvector extension.

    A batch makes its reads first, and then its writes as one transaction. The other options are ``PostgresSaver``'s.
    """

    def __init__(
        self,
        conn: Conn,
        *,
        index: Index = None,
        ttl: TTLConfig | None = None,
        schema: str | None = None,
        max_connections: int = 10,
        reconnect_timeout: float = 30.0,
    ) -> None:
        common: Any = {name: value for name, value in (index or {}).items() if name not in OPTIONS}
        DatabaseStore.__init__(self, index=common, ttl=ttl)
        super().__init__(conn, schema=schema, max_connections=max_connections, reconnect_timeout=reconnect_timeout)
        self.index_config = index or None
        self._items = Items(self._schema, Vectors(index) if index else None, (ttl or {}).get("omit_expired", True))

    @classmethod
    @contextmanager
    def from_conn_string(
        cls,
        conn_string: str,
        *,
        pipeline: bool = False,
        pool_config: PoolConfig | None = None,
        index: Index = None,
        ttl: TTLConfig | None = None,
        **options: Any,
    ) -> Iterator[Self]:
        """A store for the length of a ``with`` block. ``pool_config`` is for a pool of psycopg's; none is needed."""
        warn_of_pipeline(pipeline)
        with ExitStack() as stack:
            conn: Conn = conn_string
            if pool_config is not None:
                conn = stack.enter_context(_pool(ConnectionPool, conn_string, pool_config, options))
            with cls(conn, index=index, ttl=ttl, **options) as store:
                yield store

    def setup(self) -> Any:
        drive(self._items.setup(self._sync))

    def close(self) -> None:
        DatabaseStore.close(self)
        super().close()

    def opener(self) -> Callable[[], Any]:
        """Connects as this store does, so it holds the password."""
        return self._opener(lambda: drive(self._items.setup(self._sync)), index=self.index_config, ttl=self.ttl_config)

    def apply(self, ops: Sequence[Op], vectors: Sequence[list[list[float]]]) -> list[Result]:
        return drive(self._items.apply(self._sync, ops, vectors))

    async def aapply(self, ops: Sequence[Op], vectors: Sequence[list[list[float]]]) -> list[Result]:
        return await self._await(self._items.apply, ops, vectors)

    def remove_expired(self) -> int:
        return drive(self._items.sweep(self._sync))


class AsyncPostgresStore(AsyncDatabaseStore, PostgresStore):
    """``PostgresStore`` as async programs build it. Either class serves sync and async graphs."""

    @classmethod
    @asynccontextmanager
    async def from_conn_string(  # type: ignore[override]
        cls,
        conn_string: str,
        *,
        pipeline: bool = False,
        pool_config: PoolConfig | None = None,
        index: Index = None,
        ttl: TTLConfig | None = None,
        **options: Any,
    ) -> AsyncIterator[Self]:
        """A store for the length of an ``async with`` block."""
        warn_of_pipeline(pipeline)
        async with AsyncExitStack() as stack:
            conn: Conn = conn_string
            if pool_config is not None:
                conn = await stack.enter_async_context(_pool(AsyncConnectionPool, conn_string, pool_config, options))
            async with cls(conn, index=index, ttl=ttl, **options) as store:
                yield store

    async def setup(self) -> None:
        await self._await(self._items.setup)

    async def sweep_ttl(self) -> int:
        return await self._await(self._items.sweep)


def _pool(flavour: Any, url: str, config: PoolConfig, options: dict[str, Any]) -> Any:
    """A pool that is not yet open. A schema in the URL moves to ``options``."""
    url, schema = split_schema(url)
    if schema is not None and options.setdefault("schema", schema) != schema:
        raise ValueError(f"schema={options['schema']!r} differs from the schema in the URL. Give only one of them.")
    parse(url)
    return flavour(url, **{"min_size": 1, **config}, open=False)
