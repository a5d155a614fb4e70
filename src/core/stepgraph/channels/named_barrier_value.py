"""Joins."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["NamedBarrierValue", "NamedBarrierValueAfterFinish"]

if TYPE_CHECKING:
    from stepgraph_plugins.channels.barriers import NamedBarrierValue, NamedBarrierValueAfterFinish
else:
    __getattr__ = forward(__name__, "channels", __all__)
