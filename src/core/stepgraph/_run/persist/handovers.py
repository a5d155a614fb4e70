"""Finds the saves that can share a write with the next one.

Where a subgraph is all of a step, no node runs between the parent's save and the subgraph's first, nor between
the subgraph's last and the parent's next. So the first of each pair can wait for the second, which spares a sync.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepgraph._program.nodes import Node
from stepgraph._program.program import Program


class Handovers:
    """Follows one run. ``outer`` follows the run around it, if there is one."""

    def __init__(self, program: Program, outer: Handovers | None, *, saves_each_step: bool) -> None:
        self._nested = outer is not None
        self._is_only_writer = (
            saves_each_step
            and program.step_timeout is None
            and program.cache_policy is None
            and (outer is None or outer.only_waits)
        )
        self.only_waits: bool = False
        """Whether the current step is one subgraph, after which the run does nothing but save."""

    def enter_step(self, planned: Sequence[Any]) -> bool:
        """Take note of the next step. Says whether another save is sure to come before any node or router runs."""
        self.only_waits = False
        if not self._is_only_writer or len(planned) > 1:
            return False
        if not planned:
            return self._nested
        if planned[0].send is not None or not is_bare_subgraph(node := planned[0].node):
            return False
        self.only_waits = not node.routers
        return True


def is_bare_subgraph(node: Node) -> bool:
    """Whether the node is a graph that stores its steps, with no wait, limit, validator or subclass around it."""
    action = node.action
    if action is None or not action.is_graph or node.elaborate or node.handler or node.reader.mapper:
        return False
    if not type(node.bound).__module__.startswith("stepgraph."):
        return False
    return action.then is None and action.target.checkpointer is not False
