"""A store in a SQLite file, and its index, which is like any other store's."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward
from stepgraph._store.embeddings import IndexConfig as SqliteIndexConfig

__all__ = ["SqliteIndexConfig", "SqliteStore"]

if TYPE_CHECKING:
    from stepgraph_plugins.stores.sqlite import SqliteStore
else:
    __getattr__ = forward(__name__, "stores", {"SqliteStore": "sqlite"})
