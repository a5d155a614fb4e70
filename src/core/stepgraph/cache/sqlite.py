"""Results cached in a SQLite file."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["SqliteCache"]

if TYPE_CHECKING:
    from stepgraph_plugins.caches.sqlite import SqliteCache
else:
    __getattr__ = forward(__name__, "caches", {"SqliteCache": "sqlite"})
