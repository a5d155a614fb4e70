"""Threads kept in PostgreSQL, opened from async code. Needs stepgraph-postgres."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["AsyncPostgresSaver"]

if TYPE_CHECKING:
    from stepgraph_postgres import AsyncPostgresSaver
else:
    __getattr__ = forward(__name__, "checkpointers", {"AsyncPostgresSaver": "aiopostgres"})
