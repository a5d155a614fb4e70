"""A PostgreSQL checkpointer for stepgraph."""

from stepgraph import hookimpl
from stepgraph_postgres._saver import AsyncPostgresSaver, PostgresSaver

__all__ = ["AsyncPostgresSaver", "PostgresSaver"]


@hookimpl
def stepgraph_checkpointers() -> dict[str, type]:
    return {"postgresql": PostgresSaver, "postgres": PostgresSaver, "aiopostgres": AsyncPostgresSaver}
