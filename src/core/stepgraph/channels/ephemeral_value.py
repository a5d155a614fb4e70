"""A value that lasts one step."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["EphemeralValue"]

if TYPE_CHECKING:
    from stepgraph_plugins.channels.values import EphemeralValue
else:
    __getattr__ = forward(__name__, "channels", __all__)
