"""A value that is never stored."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["UntrackedValue"]

if TYPE_CHECKING:
    from stepgraph_plugins.channels.values import UntrackedValue
else:
    __getattr__ = forward(__name__, "channels", __all__)
