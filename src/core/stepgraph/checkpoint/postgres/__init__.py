"""Threads kept in PostgreSQL. Needs stepgraph-postgres."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["PostgresSaver"]

if TYPE_CHECKING:
    from stepgraph_postgres import PostgresSaver
else:
    __getattr__ = forward(__name__, "checkpointers", {"PostgresSaver": "postgresql"})
