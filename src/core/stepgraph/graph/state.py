"""Graphs whose nodes share a state."""

from stepgraph._graph.builder import StateGraph
from stepgraph._graph.compiled import CompiledStateGraph
from stepgraph.constants import END, START

__all__ = ["END", "START", "CompiledStateGraph", "StateGraph"]
