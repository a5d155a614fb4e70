"""Runs programs and libraries that import LangGraph on stepgraph, and imports their stored threads."""
