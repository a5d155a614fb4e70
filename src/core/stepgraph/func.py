"""Workflows written as plain functions."""

from stepgraph._graph.functional import entrypoint, task

__all__ = ["entrypoint", "task"]
