"""Long-term memory in PostgreSQL. Needs stepgraph-postgres."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward
from stepgraph.store.postgres.base import PoolConfig

__all__ = ["AsyncPostgresStore", "PoolConfig", "PostgresStore"]

if TYPE_CHECKING:
    from stepgraph_postgres import AsyncPostgresStore, PostgresStore
else:
    __getattr__ = forward(__name__, "stores", {"AsyncPostgresStore": "aiopostgres", "PostgresStore": "postgresql"})
