"""Plugins on a SQLite file that leave something out of it. Other processes import this module."""

from stepgraph.cache.sqlite import SqliteCache
from stepgraph.store.base import PutOp
from stepgraph.store.sqlite import SqliteStore


class CacheWithoutExpiry(SqliteCache):
    def set(self, mapping):
        super().set({key: (value, None) for key, (value, _) in mapping.items()})


class StoreWithoutExpiry(SqliteStore):
    def apply(self, ops, vectors):
        return super().apply([op._replace(ttl=None) if isinstance(op, PutOp) else op for op in ops], vectors)
