"""Has a subgraph return what its nodes wrote, instead of its whole state."""

from __future__ import annotations

import operator
from collections.abc import Collection
from copy import copy
from typing import Any

from stepgraph._graph.pregel import Pregel
from stepgraph._kernel.state import GraphState, Write
from stepgraph._names import WRITTEN
from stepgraph._program.compiled import program_of, speak
from stepgraph._program.drafts import Draft
from stepgraph._types.commands import Command, Overwrite
from stepgraph.constants import START


def reporting_writes(graph: Pregel, collecting: Collection[str]) -> Pregel:
    """A copy of the graph that logs its writes in a channel, so that the log survives a pause.

    A parent key that is ``collecting`` gets each write. Any other can take only one in a step,
    so it gets the subgraph's final value.
    """
    program = program_of(graph)
    outputs, untracked = program.output_view.names, program.topology.untracked

    def log(draft: Draft, result: Any) -> None:
        written = [(name, value) for name, value in draft.writes if name in outputs]
        entries = [(name, value if name in collecting and name not in untracked else None) for name, value in written]
        if entries:
            draft.writes.append((WRITTEN, entries))

    def clear(draft: Draft, result: Any) -> None:
        draft.writes.append((WRITTEN, Overwrite([])))  # a subgraph's state can outlast its call

    def report(state: GraphState) -> Command[Any]:
        entries: list[Write] = state.read((WRITTEN,)).get(WRITTEN, [])
        final = state.read(outputs)
        # The parent applies these in one step, where an Overwrite would discard the writes after it.
        replaced = {name for name, value in entries if isinstance(value, Overwrite)}
        each = {name for name in collecting if name not in replaced and name not in untracked}
        once = [name for name in dict.fromkeys(name for name, _ in entries) if name not in each and name in final]
        update = [entry for entry in entries if entry[0] in each]
        return Command(
            update=update + [(name, Overwrite(final[name]) if name in replaced else final[name]) for name in once]
        )

    nodes = {name: copy(node) for name, node in graph.nodes.items()}
    for name, node in nodes.items():
        node.writers = [*node.writers, clear if name == START else log]
        if node.handler:
            node.handler = node.handler[0], copy(node.handler[1])
            node.handler[1].writers = [*node.handler[1].writers, log]
    channels = {
        **graph.channels,
        WRITTEN: graph.registry.get("channels", "BinaryOperatorAggregate")(list, operator.add),
    }
    twin = graph.copy({"nodes": nodes, "channels": channels, "stream_channels": graph.stream_channels_asis})
    speak(twin, program.dialect.reporting(report))
    return twin
