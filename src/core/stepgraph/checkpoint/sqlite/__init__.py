"""Threads kept in a SQLite file."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["SqliteSaver"]

if TYPE_CHECKING:
    from stepgraph_plugins.checkpointers.sqlite import SqliteSaver
else:
    __getattr__ = forward(__name__, "checkpointers", {"SqliteSaver": "sqlite"})
