"""Long-term memory in PostgreSQL, opened from async code. Needs stepgraph-postgres."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["AsyncPostgresStore"]

if TYPE_CHECKING:
    from stepgraph_postgres import AsyncPostgresStore
else:
    __getattr__ = forward(__name__, "stores", {"AsyncPostgresStore": "aiopostgres"})
