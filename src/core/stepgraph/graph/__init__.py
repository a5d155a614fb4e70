"""Graphs whose nodes share a state."""

from typing import TYPE_CHECKING

from stepgraph._graph.builder import StateGraph
from stepgraph.constants import END, START

__all__ = ["END", "START", "MessagesState", "StateGraph", "add_messages"]

if TYPE_CHECKING:
    from stepgraph.graph.message import MessagesState, add_messages
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from stepgraph.graph import message

        return getattr(message, name)
