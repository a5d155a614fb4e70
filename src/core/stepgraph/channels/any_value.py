"""Any one of a step's writes."""

from typing import TYPE_CHECKING

from stepgraph._registry.lookup import forward

__all__ = ["AnyValue"]

if TYPE_CHECKING:
    from stepgraph_plugins.channels.values import AnyValue
else:
    __getattr__ = forward(__name__, "channels", __all__)
