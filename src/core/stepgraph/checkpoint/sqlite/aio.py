"""Threads kept in a SQLite file, opened from async code."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["AsyncSqliteSaver"]

if TYPE_CHECKING:
    from stepgraph_plugins.checkpointers.sqlite import AsyncSqliteSaver
else:
    __getattr__ = forward(__name__, "checkpointers", {"AsyncSqliteSaver": "aiosqlite"})
