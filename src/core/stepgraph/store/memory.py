"""Long-term memory that lasts as long as the process."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["InMemoryStore"]

if TYPE_CHECKING:
    from stepgraph_plugins.stores.memory import InMemoryStore
else:
    __getattr__ = forward(__name__, "stores", {"InMemoryStore": "memory"})
