"""Writes folded by a reducer."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["BinaryOperatorAggregate"]

if TYPE_CHECKING:
    from stepgraph_plugins.channels.aggregates import BinaryOperatorAggregate
else:
    __getattr__ = forward(__name__, "channels", __all__)
