"""A Redis checkpointer, store and cache for stepgraph."""

from stepgraph import hookimpl
from stepgraph_redis._cache import RedisCache
from stepgraph_redis._saver import RedisSaver
from stepgraph_redis._store import RedisStore

__all__ = ["RedisCache", "RedisSaver", "RedisStore"]

_SCHEMES = ("redis", "rediss")


@hookimpl
def stepgraph_checkpointers() -> dict[str, type]:
    return dict.fromkeys(_SCHEMES, RedisSaver)


@hookimpl
def stepgraph_stores() -> dict[str, type]:
    return dict.fromkeys(_SCHEMES, RedisStore)


@hookimpl
def stepgraph_caches() -> dict[str, type]:
    return dict.fromkeys(_SCHEMES, RedisCache)
