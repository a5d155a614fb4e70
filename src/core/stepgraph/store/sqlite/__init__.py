"""Long-term memory in a SQLite file."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["AsyncSqliteStore", "SqliteStore"]

if TYPE_CHECKING:
    from stepgraph_plugins.stores.sqlite import AsyncSqliteStore, SqliteStore
else:
    __getattr__ = forward(__name__, "stores", {"AsyncSqliteStore": "aiosqlite", "SqliteStore": "sqlite"})
