"""Stateful graphs that run in Pregel supersteps, built from plugins."""

from stepgraph._registry.hooks import hookimpl
from stepgraph._registry.lookup import channel, checkpointer, executor, observer, open_cache, open_store, reducer
from stepgraph._registry.registry import Registry
from stepgraph._types.plugins import Codec, Reducer

__all__ = [
    "Codec",
    "Reducer",
    "Registry",
    "channel",
    "checkpointer",
    "executor",
    "hookimpl",
    "observer",
    "open_cache",
    "open_store",
    "reducer",
]
