"""Runs programs and libraries that import LangGraph on stepgraph, and imports their threads."""

from stepgraph_langgraph._finder import install

__all__ = ["install"]
