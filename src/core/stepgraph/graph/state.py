"""Graphs whose nodes share a state."""

from stepgraph._compile.builder import StateGraph
from stepgraph._compile.compiled import CompiledStateGraph
from stepgraph.constants import END, START

__all__ = ["END", "START", "CompiledStateGraph", "StateGraph"]
