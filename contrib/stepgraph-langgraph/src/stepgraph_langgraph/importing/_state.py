"""A LangGraph checkpoint's channels, as those of a stepgraph graph, and the tasks that are due there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from stepgraph.channels import (
    MISSING,
    DeltaChannel,
    EphemeralValue,
    LastValue,
    LastValueAfterFinish,
    NamedBarrierValue,
    NamedBarrierValueAfterFinish,
    Topic,
)
from stepgraph.constants import START, TASKS
from stepgraph.pregel import Pregel
from stepgraph_langgraph.importing._errors import CannotImport
from stepgraph_langgraph.importing._ids import BRANCH, JOIN, OUTSIDE, Spot, StepIds, Unordered, channel_here, join_parts
from stepgraph_langgraph.importing._sources import SourceThread

_OLDEST_VERSION = 3


class Shape(NamedTuple):
    """As much of a graph as it takes to read its checkpoints. ``graph`` is None where the shape is inferred."""

    triggers: Mapping[str, list[str]]
    channels: Mapping[str, Any]
    graph: Pregel | None


def shape_of(graph: Pregel) -> Shape:
    """That of a graph which is at hand."""
    channels = {name: spec for name, spec in graph.channels.items() if hasattr(spec, "from_checkpoint")}
    return Shape({name: list(node.triggers) for name, node in graph.nodes.items()}, channels, graph)


def inferred_shape(stored: Any) -> Shape:
    """That of a ``StateGraph`` which a node builds as it runs. The names of its channels tell its nodes and joins."""
    values, triggers = stored.checkpoint["channel_values"], {START: [START]}
    channels: dict[str, Any] = {TASKS: Topic(Any)}
    for name in stored.checkpoint["channel_versions"].keys() - {TASKS}:
        deferred = isinstance(values.get(name), list)
        if name.startswith(JOIN):
            (sources, node), here = join_parts(name), channel_here(name)
            channels[here] = (NamedBarrierValueAfterFinish if deferred else NamedBarrierValue)(str, sources)
            triggers.setdefault(node, [BRANCH + node]).append(here)
        elif name.startswith(BRANCH):
            channels[name] = (LastValueAfterFinish if deferred else EphemeralValue)(Any)
            triggers.setdefault(name.removeprefix(BRANCH), [name])
        else:
            channels[name] = LastValue(Any)
    for send in values.get(TASKS, ()):
        triggers.setdefault(send.node, [BRANCH + send.node])
    return Shape(triggers, channels, None)


def nodes_that_ran(stored: Any) -> set[str]:
    """Leaving out the engine's own."""
    return {name for name in stored.checkpoint["versions_seen"] if not name.startswith("__")}


def _plain(snapshot: Any) -> Any:
    return snapshot.value if type(snapshot).__name__ == "_DeltaSnapshot" else snapshot


class State:
    """The channels at a checkpoint, after what ``Command`` inputs have written since. Raises ``CannotImport``."""

    def __init__(self, thread: SourceThread, stored: Any, shape: Shape, dropped: frozenset[str]) -> None:
        checkpoint, self._shape, self._dropped = stored.checkpoint, shape, dropped
        if checkpoint["v"] < _OLDEST_VERSION:
            raise CannotImport(
                f"it has LangGraph's checkpoint layout {checkpoint['v']}, and the oldest that can be read is "
                f"{_OLDEST_VERSION}. LangGraph 1 stores it anew when it next runs or updates the thread."
            )
        self._channels: dict[str, Any] = {}
        self._number_versions(checkpoint["channel_versions"], checkpoint["versions_seen"])
        for name, snapshot in checkpoint["channel_values"].items():
            self._restore(channel_here(name), _plain(snapshot))
        if sends := checkpoint.get("pending_sends"):  # where layout 3 has them
            self._restore(TASKS, sends)
        self._replay_deltas(thread, stored)
        given = [(channel_here(name), value) for task, name, value in stored.pending_writes or () if task == OUTSIDE]
        self._amend([write for write in given if write[0] != "__resume__"])

    def _number_versions(self, versions: Mapping[str, Any], seen: Mapping[str, Mapping[str, Any]]) -> None:
        """LangGraph's versions are texts or numbers, of which only the order counts."""
        seen = {node: names for node, names in seen.items() if node in self._shape.triggers}
        ordered = sorted({*versions.values(), *(version for names in seen.values() for version in names.values())})
        rank = {version: number for number, version in enumerate(ordered, 1)}
        self._names_there = {channel_here(name): name for name in versions}
        channels = self._shape.channels
        self.versions = {here: rank[versions[name]] for here, name in self._names_there.items() if here in channels}
        self.seen = {node: {channel_here(name): rank[names[name]] for name in names} for node, names in seen.items()}
        self._clock = len(rank)

    def has(self, name: str) -> bool:
        """Whether the graph has this channel. It may lack one only if the user has agreed to lose that."""
        if name in self._shape.channels or name in self._dropped:
            return name in self._shape.channels
        if name.startswith((BRANCH, JOIN)):
            lacked = f"the node {name.removeprefix(BRANCH)!r}" if name.startswith(BRANCH) else f"the join {name!r}"
            raise CannotImport(f"it waits on {lacked}, which the graph does not have.")
        raise CannotImport(
            f"it holds the key {name!r}, which the graph does not have. `--drop {name}` leaves it behind."
        )

    def _restore(self, name: str, snapshot: Any) -> None:
        if name.startswith(JOIN) and not (snapshot[0] if isinstance(snapshot, list) else snapshot):
            return  # no source has arrived
        if self.has(name):
            spec = self._shape.channels[name]
            paired = isinstance(spec, (LastValueAfterFinish, NamedBarrierValueAfterFinish)) and type(snapshot) is list
            self._channels[name] = spec.from_checkpoint(tuple(snapshot) if paired else snapshot)

    def _replay_deltas(self, thread: SourceThread, stored: Any) -> None:
        declared = {name for name, spec in self._shape.channels.items() if isinstance(spec, DeltaChannel)}
        deltas = declared.union(stored.metadata.get("counters_since_delta_snapshot") or ())
        checkpoint = stored.checkpoint
        names = sorted((deltas & checkpoint["channel_versions"].keys()) - checkpoint["channel_values"].keys())
        for name, history in thread.deltas(stored, list(filter(self.has, names))).items():
            if history.get("seed") is not None:
                self._restore(name, _plain(history["seed"]))
            self._apply(name, [value for _, _, value in history["writes"]])

    def _amend(self, writes: list[tuple[str, Any]]) -> None:
        for name in filter(self.has, dict(writes)):
            self._apply(name, [value for channel, value in writes if channel == name])
            self.versions[name] = self._clock + 1

    def _apply(self, name: str, values: list[Any]) -> None:
        if values and self._shape.graph is None:
            raise CannotImport(
                f"the value of {name!r} in one of its subgraphs takes that graph's reducer, but the graph is built "
                "only as a node runs. Have the target's module compile one like it."
            )
        channel = self._channels.setdefault(name, self._shape.channels[name].from_checkpoint(MISSING))
        for batch in [values] if isinstance(channel, Topic) else [[value] for value in values]:
            channel.update(batch)

    @property
    def values(self) -> dict[str, Any]:
        """The snapshots of the channels that are not empty."""
        snapshots = ((name, channel.checkpoint()) for name, channel in self._channels.items())
        return {name: snapshot for name, snapshot in snapshots if snapshot is not MISSING}

    def _fires(self, node: str, trigger: str) -> bool:
        newer = self.versions.get(trigger, 0) > self.seen.get(node, {}).get(trigger, 0)
        return newer and trigger in self._channels and self._channels[trigger].is_available()

    def _spot(self, ids: StepIds, node: str, is_stored: Callable[[Spot], bool]) -> Spot:
        there = [
            self._names_there.get(name) or (Unordered(name) if name.startswith(JOIN) else name)
            for name in self._shape.triggers[node]
        ]
        return next(filter(is_stored, ids.node(node, there)), None) or next(ids.node(node, there))

    def due(self, ids: StepIds, is_stored: Callable[[Spot], bool]) -> list[tuple[Spot, int]]:
        """The tasks of the open step, each with its place in the queue of Sends, or -1."""
        triggers = self._shape.triggers
        woken = [node for node, names in triggers.items() if any(self._fires(node, name) for name in names)]
        queue = self._channels.get(TASKS)
        sends = queue.get() if queue and queue.is_available() else []
        for send in sends:
            if send.node not in triggers:
                raise CannotImport(f"it waits on the node {send.node!r}, which the graph does not have.")
        return [
            *((self._spot(ids, node, is_stored), -1) for node in woken),
            *((ids.send(send.node, place), place) for place, send in enumerate(sends)),
        ]
