"""More channels and joins for stepgraph. A graph can ask for each by name, with no import."""

from stepgraph import hookimpl
from stepgraph_channels._items import PriorityQueue, Window
from stepgraph_channels._joins import Arrived, Quorum
from stepgraph_channels._values import Changed, Expiring

__all__ = ["Arrived", "Changed", "Expiring", "PriorityQueue", "Quorum", "Window"]


@hookimpl
def stepgraph_channels() -> dict[str, type]:
    return {cls.__name__: cls for cls in (Arrived, Changed, Expiring, PriorityQueue, Quorum, Window)}
