"""A PostgreSQL checkpointer, store and cache for stepgraph."""

from stepgraph import hookimpl
from stepgraph_postgres._cache import PostgresCache
from stepgraph_postgres._saver import AsyncPostgresSaver, PostgresSaver
from stepgraph_postgres._store.classes import AsyncPostgresStore, PostgresStore

__all__ = ["AsyncPostgresSaver", "AsyncPostgresStore", "PostgresCache", "PostgresSaver", "PostgresStore"]


@hookimpl
def stepgraph_checkpointers() -> dict[str, type]:
    return {"postgresql": PostgresSaver, "postgres": PostgresSaver, "aiopostgres": AsyncPostgresSaver}


@hookimpl
def stepgraph_stores() -> dict[str, type]:
    return {"postgresql": PostgresStore, "postgres": PostgresStore, "aiopostgres": AsyncPostgresStore}


@hookimpl
def stepgraph_caches() -> dict[str, type]:
    return dict.fromkeys(("postgresql", "postgres", "aiopostgres"), PostgresCache)
