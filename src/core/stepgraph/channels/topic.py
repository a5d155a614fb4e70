"""Writes collected in a list."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["Topic"]

if TYPE_CHECKING:
    from stepgraph_plugins.channels.topic import Topic
else:
    __getattr__ = forward(__name__, "channels", __all__)
