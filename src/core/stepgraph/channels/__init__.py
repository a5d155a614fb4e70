"""The built-in channels, and the base of your own."""

from typing import TYPE_CHECKING

from stepgraph._kernel.channel import MISSING, BaseChannel
from stepgraph._registry.lookup import forward

__all__ = [
    "MISSING",
    "AnyValue",
    "BaseChannel",
    "BinaryOperatorAggregate",
    "DeltaChannel",
    "EphemeralValue",
    "LastValue",
    "LastValueAfterFinish",
    "NamedBarrierValue",
    "NamedBarrierValueAfterFinish",
    "Topic",
    "UntrackedValue",
]

if TYPE_CHECKING:
    from stepgraph_plugins.channels.aggregates import BinaryOperatorAggregate, DeltaChannel
    from stepgraph_plugins.channels.barriers import NamedBarrierValue, NamedBarrierValueAfterFinish
    from stepgraph_plugins.channels.topic import Topic
    from stepgraph_plugins.channels.values import (
        AnyValue,
        EphemeralValue,
        LastValue,
        LastValueAfterFinish,
        UntrackedValue,
    )
else:
    __getattr__ = forward(__name__, "channels", __all__)
