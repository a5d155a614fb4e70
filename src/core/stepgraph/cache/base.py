"""The contract of a cache."""

from stepgraph._types.plugins import BaseCache, FullKey, Namespace

__all__ = ["BaseCache", "FullKey", "Namespace"]
