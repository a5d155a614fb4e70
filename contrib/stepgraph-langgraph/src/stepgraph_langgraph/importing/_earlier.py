"""A graph's shape under the names that it had before its migrations.

A thread arrives as LangGraph left it, having had no migration. The graph applies them when it reads the thread.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from stepgraph.channels import LastValue
from stepgraph.constants import TASKS
from stepgraph.types import Migration
from stepgraph_langgraph.importing._ids import BRANCH, JOIN, channel_here, join_parts
from stepgraph_langgraph.importing._state import Shape


def before(migrations: Sequence[Migration], shape: Shape, stored: Any) -> Shape:
    """The shape that the checkpoint ``stored`` was written with, as far as the migrations tell."""
    if not migrations:
        return shape
    used = {*stored.checkpoint["channel_versions"], *(name for _, name, _ in stored.pending_writes or ())}
    nodes = _former_names([one.nodes for one in migrations], shape.triggers, _nodes_in(stored, used))
    keys = _former_names([one.keys for one in migrations], shape.channels, used)

    def channel(name: str) -> str:
        if name.startswith(JOIN):
            sources, node = join_parts(name)
            return channel_here(f"{JOIN}{'+'.join(nodes.get(one, one) for one in sources)}:{nodes.get(node, node)}")
        node = name.removeprefix(BRANCH)
        return BRANCH + nodes.get(node, node) if name.startswith(BRANCH) else keys.get(name, name)

    channels = {channel(name): spec for name, spec in shape.channels.items()}
    for name, spec in channels.items():
        if name.startswith(JOIN) and name not in shape.channels:
            channels[name] = type(spec)(str, set(join_parts(name)[0]))
    for name in used - channels.keys():
        # A migration drops this key, or may make others of it.
        if not name.startswith((BRANCH, JOIN, "__")) and any(one.values or name in one.keys for one in migrations):
            channels[name] = LastValue(Any)
    triggers = {nodes.get(node, node): list(map(channel, names)) for node, names in shape.triggers.items()}
    return Shape(triggers, channels, shape.graph)


def _nodes_in(stored: Any, channels: Collection[str]) -> set[str]:
    joins = [join_parts(name) for name in channels if name.startswith(JOIN)]
    return {
        *stored.checkpoint["versions_seen"],
        *(send.node for send in stored.checkpoint["channel_values"].get(TASKS, ())),
        *(name.removeprefix(BRANCH) for name in channels if name.startswith(BRANCH)),
        *(name for sources, node in joins for name in (*sources, node)),
    }


def _former_names(
    renames: Sequence[Mapping[str, str | None]], present: Iterable[str], used: Collection[str]
) -> dict[str, str]:
    """For each present name, the earliest of its names that the thread uses, or else just its earliest."""
    former = {}
    for name in present:
        names = [name]
        for rename in reversed(renames):
            names += [old for old, new in rename.items() if new == names[-1]]
        former[name] = next((one for one in reversed(names) if one in used), names[-1])
    return former
