"""Results cached in memory."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["InMemoryCache"]

if TYPE_CHECKING:
    from stepgraph_plugins.caches.memory import InMemoryCache
else:
    __getattr__ = forward(__name__, "caches", {"InMemoryCache": "memory"})
