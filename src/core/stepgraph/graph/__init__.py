"""Graphs whose nodes share a state."""

from stepgraph._compile.builder import StateGraph
from stepgraph.constants import END, START

__all__ = ["END", "START", "StateGraph"]
