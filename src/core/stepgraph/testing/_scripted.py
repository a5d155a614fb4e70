"""A real graph that writes a script to one channel, and notes what its nodes see of it."""

from __future__ import annotations

import warnings
from copy import deepcopy
from typing import Any

from stepgraph import Registry, checkpointer
from stepgraph.channels import LastValue
from stepgraph.config import get_config
from stepgraph.errors import InvalidUpdateError, StepgraphWarning
from stepgraph.pregel import Pregel, PregelNode
from stepgraph.testing._operations import Raised

_THREAD = {"configurable": {"thread_id": "conformance"}}
_AFTERMATH = 12
"""Steps allowed after the script. A channel may rightly keep waking its reader for good."""


class _Enough(Exception):
    pass


class Scripted:
    """The node "writer" writes one batch a step, and the channel wakes the node "reader"."""

    def __init__(self, channel: Any, script: list[list[Any]], registry: Registry | None, *, pausing: bool) -> None:
        self._script = script
        self.seen: list[tuple[Any, ...]] = []
        """Each task's step, its node and the value that it saw; then the error that ended the run, if any."""
        self.saver: Any = checkpointer("memory") if pausing else None
        writer = PregelNode(
            channels=["turn", "subject"],
            triggers=["turn"],
            bound=self._write,
            writers=[lambda task, writes: task.writes.extend(writes)],
        )
        # A run cannot resume at a node whose trigger was not stored.
        triggers = ["subject" if getattr(channel, "tracked", True) else "turn"]
        reader = PregelNode(channels=["subject"], triggers=triggers, bound=self._note)
        self._graph: Any = Pregel(
            nodes={"writer": writer, "reader": reader},
            channels={"turn": LastValue(int), "subject": channel},
            input_channels="turn",
            output_channels="turn",
            checkpointer=self.saver,
            interrupt_before_nodes="*" if pausing else (),
            executor="inline",
            registry=registry,
        )

    def _note(self, state: dict[str, Any]) -> None:
        metadata = get_config()["metadata"]
        if metadata["langgraph_step"] > len(self._script) + _AFTERMATH:
            raise _Enough
        value = deepcopy(state.get("subject", Raised.EMPTY))
        self.seen.append((metadata["langgraph_step"], metadata["langgraph_node"], value))

    def _write(self, state: dict[str, Any]) -> list[tuple[str, Any]]:
        self._note(state)
        turn = state["turn"]
        if turn == len(self._script):
            return []
        return [("turn", turn + 1), *(("subject", write) for write in deepcopy(self._script[turn]))]

    def run(self) -> Scripted:
        """Run to the end, resuming after every pause."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", StepgraphWarning)  # a random script may leave a join half full
            try:
                self._graph.invoke(0, _THREAD)
                while self.saver and self._graph.get_state(_THREAD).next:
                    self._graph.invoke(None, _THREAD)
            except InvalidUpdateError:
                self.seen.append((Raised.REFUSED,))
            except _Enough:
                pass
        return self
