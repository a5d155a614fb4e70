"""Runs programs and libraries that import LangGraph on stepgraph, and imports their threads."""

from stepgraph_langgraph._finder import install as install  # for stepgraph.compat, which users call

__all__: list[str] = []
