"""A checkpointer in one SQLite file, which threads and processes can share.

From the outside in: ``_saver`` has the public classes, ``_queue`` lets writers share a sync, and ``_tables``
has the SQL. Connections and transactions are in ``stepgraph_plugins._sqlite``.
"""

from stepgraph import hookimpl
from stepgraph_plugins.checkpointers.sqlite._saver import AsyncSqliteSaver, SqliteSaver

__all__ = ["AsyncSqliteSaver", "SqliteSaver"]


@hookimpl
def stepgraph_checkpointers() -> dict[str, type]:
    return {"sqlite": SqliteSaver, "aiosqlite": AsyncSqliteSaver}
