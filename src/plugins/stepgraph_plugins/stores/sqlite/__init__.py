"""A store in a SQLite file, which threads and processes can share.

``_store`` has the public classes, ``_tables`` the layout and the writes, ``_reading`` the reads, and
``_vectors`` the ranking. Connections and transactions are in ``stepgraph_plugins._sqlite``.
"""

from stepgraph import hookimpl
from stepgraph_plugins.stores.sqlite._store import AsyncSqliteStore, SqliteStore

__all__ = ["AsyncSqliteStore", "SqliteStore"]


@hookimpl
def stepgraph_stores() -> dict[str, type]:
    return {"sqlite": SqliteStore, "aiosqlite": AsyncSqliteStore}
