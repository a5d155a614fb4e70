"""The channel protocol."""

from stepgraph._kernel.channel import MISSING, BaseChannel
from stepgraph.errors import EmptyChannelError

__all__ = ["MISSING", "BaseChannel", "EmptyChannelError"]
