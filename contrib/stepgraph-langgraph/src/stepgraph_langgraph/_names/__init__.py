"""The names of LangGraph that libraries import, and that stepgraph itself has no use for."""
