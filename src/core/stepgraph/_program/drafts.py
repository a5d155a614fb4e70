"""The writes of one task, while its writers and routers are adding to them."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from typing import Any

from stepgraph._complaints import refuse_langgraphs, suggest
from stepgraph._kernel.state import GraphState, Write
from stepgraph._types.commands import Send
from stepgraph.constants import END, START, TASKS
from stepgraph.errors import InvalidUpdateError, StepgraphWarning

Route = list[Any]
"""``[router's name or None for the node's own goto, nodes chosen, nodes sent to]``."""


def complain(message: str, strict: bool) -> None:
    """Report something that a run can ignore, unless its graph is strict."""
    if strict:
        raise InvalidUpdateError(message)
    warnings.warn(message, StepgraphWarning, stacklevel=3)


class Draft:
    """Collects writes. None of them has any effect until its task is done and its step is committed."""

    inner_keys: frozenset[str] = frozenset()
    """The keys of the subgraphs that the node called. Its result may have them, though this graph does not."""

    def __init__(self, name: str, label: str, nodes: Collection[str], strict: bool, state: GraphState) -> None:
        self.name = name
        self.label = label
        """The name that users see: the node's, or that of the error handler that took over."""
        self.nodes = nodes
        self.strict = strict
        self.state = state
        """As the step began."""
        self.writes: list[Write] = []
        self.routes: list[Route] = []

    def allow(self, keys: Collection[str]) -> None:
        """Add to ``inner_keys``."""
        if not self.inner_keys.issuperset(keys):
            self.inner_keys = self.inner_keys.union(keys)

    def send_to(self, send: Any) -> bool:
        """Queue a Send, unless its target does not exist."""
        if not isinstance(send, Send):
            refuse_langgraphs(send, f"A target chosen by {self.label!r}")
            raise InvalidUpdateError(f"{self.label!r} gave {send!r:.80} where a Send is needed.")
        if send.node == END:
            raise InvalidUpdateError(f"{self.label!r} made a Send to END, which is not a node. Return END itself.")
        if send.node not in self.nodes or send.node == START:
            hint = suggest(send.node, [name for name in self.nodes if name != START])
            complain(f"{self.label!r} made a Send to {send.node!r}, which is not a node. {hint}", self.strict)
            return False
        self.writes.append((TASKS, send))
        return True
