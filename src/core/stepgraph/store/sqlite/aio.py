"""Long-term memory in a SQLite file, opened from async code."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["AsyncSqliteStore"]

if TYPE_CHECKING:
    from stepgraph_plugins.stores.sqlite import AsyncSqliteStore
else:
    __getattr__ = forward(__name__, "stores", {"AsyncSqliteStore": "aiosqlite"})
