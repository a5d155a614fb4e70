"""Workflows written as plain functions."""

from stepgraph._compile.functional import entrypoint, task

__all__ = ["entrypoint", "task"]
