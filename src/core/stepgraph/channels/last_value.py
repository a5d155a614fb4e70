"""The latest write."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["LastValue", "LastValueAfterFinish"]

if TYPE_CHECKING:
    from stepgraph_plugins.channels.values import LastValue, LastValueAfterFinish
else:
    __getattr__ = forward(__name__, "channels", __all__)
