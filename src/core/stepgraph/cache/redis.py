"""Nodes' results kept in Redis. Needs stepgraph-redis."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["RedisCache"]

if TYPE_CHECKING:
    from stepgraph_redis import RedisCache
else:
    __getattr__ = forward(__name__, "caches", {"RedisCache": "redis"})
