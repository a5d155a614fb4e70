"""Writes folded a step at a time."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["DeltaChannel"]

if TYPE_CHECKING:
    from stepgraph_plugins.channels.aggregates import DeltaChannel
else:
    __getattr__ = forward(__name__, "channels", __all__)
