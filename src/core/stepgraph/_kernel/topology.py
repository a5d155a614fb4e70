"""What is fixed about a graph, worked out once so that a step costs only what is active."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from stepgraph._kernel.channel import MISSING, Channel, missing_methods, needs_tick, overrides, snapshot_is_value


class Topology:
    """A graph's channels, and the nodes that each of them triggers."""

    def __init__(
        self,
        channels: Mapping[str, Channel],
        triggers: Mapping[str, Sequence[str]],
        queue: str,
        order: Sequence[str],
    ) -> None:
        """``queue`` names the channel of Sends; ``order`` lists nodes in the order their writes apply."""
        for name, channel in channels.items():
            if lacks := missing_methods(channel):
                raise TypeError(
                    f"{name!r} is not a channel: {type(channel).__name__} lacks {', '.join(lacks)}. "
                    "Subclass stepgraph.channels.BaseChannel."
                )
        self.channels = channels
        self.queue = queue
        self.triggers = {node: tuple(sorted(set(names))) for node, names in triggers.items()}
        self.rank = {node: index for index, node in enumerate(order)}
        self.trigger_to_nodes: dict[str, list[str]] = {}
        for node in order:
            for name in self.triggers[node]:
                self.trigger_to_nodes.setdefault(name, []).append(node)
        self.waking = frozenset((*self.trigger_to_nodes, queue))
        self.ticking = frozenset(name for name, channel in channels.items() if needs_tick(channel))
        self.consuming = frozenset(name for name, channel in channels.items() if overrides(channel, "consume"))
        self.finishing = tuple(name for name, channel in channels.items() if overrides(channel, "finish"))
        self.self_snapshots = frozenset(name for name, channel in channels.items() if snapshot_is_value(channel))
        self.untracked = frozenset(name for name, channel in channels.items() if not getattr(channel, "tracked", True))
        self.born_live = [name for name in sorted(self.ticking) if self.fresh(name).is_available()]

    def fresh(self, name: str) -> Channel:
        """The named channel as a new thread finds it."""
        return self.channels[name].from_checkpoint(MISSING)
