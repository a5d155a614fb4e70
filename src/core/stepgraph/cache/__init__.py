"""Caches keep the results of nodes that have a ``CachePolicy``."""
