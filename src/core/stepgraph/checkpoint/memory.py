"""Threads kept in memory."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["InMemorySaver", "MemorySaver"]

if TYPE_CHECKING:
    from stepgraph_plugins.checkpointers.memory import InMemorySaver, MemorySaver
else:
    __getattr__ = forward(__name__, "checkpointers", {"InMemorySaver": "memory", "MemorySaver": "memory"})
