"""The base of state keys whose value is computed."""

from stepgraph._types.managed import ManagedValue

__all__ = ["ManagedValue"]
