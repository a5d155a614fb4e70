"""The channels of one run, their versions, and the rules that move them.

Plan    A queued Send always runs. A node runs if one of its triggers is available and has a
        version above the one that the node saw when it last ran.
Update  Record what each node saw; consume the triggers; update each written channel once; give
        the other available channels the empty update; if that woke nothing, finish. Every
        channel that reports a change gets the step's one new version.

If ``commit`` raises, the state is half changed and must be dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from stepgraph._kernel.channel import MISSING, Channel, taking
from stepgraph._kernel.topology import Topology
from stepgraph.errors import EmptyChannelError

Write = tuple[str, Any]
Cause = Literal["write", "consume", "tick", "finish"]


class Finished(Protocol):
    """A task, as far as the kernel cares. A Send has no triggers."""

    @property
    def name(self) -> str: ...
    @property
    def triggers(self) -> tuple[str, ...]: ...
    @property
    def writes(self) -> Sequence[Write]: ...


T = TypeVar("T")
MakeTask = Callable[[str, tuple[str, ...], int, Any], T]
"""Builds a task from its node, its triggers and, for a Send, its place in the queue and the Send."""


class Trigger(NamedTuple):
    """How one trigger of a node stands."""

    channel: str
    version: int
    seen: int
    available: bool
    fires: bool


class _Channels(dict[str, Channel]):
    """Creates a channel when it is first touched, so idle parts of a graph cost nothing."""

    __slots__ = ("specs",)
    specs: Mapping[str, Channel]

    def __missing__(self, name: str) -> Channel:
        channel = self[name] = self.specs[name].from_checkpoint(MISSING)
        return channel


_UNSEEN: Mapping[str, int] = {}


class GraphState:
    """The state of a run between two steps."""

    __slots__ = ("blamed", "changed", "channels", "clock", "live", "seen", "topology", "updated", "versions")

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.channels = _Channels()
        self.channels.specs = topology.channels
        self.versions: dict[str, int] = {}
        self.seen: dict[str, dict[str, int]] = {}
        self.clock = 0
        self.live = topology.born_live
        """The available channels that need the empty update. Replaced, never edited."""
        self.changed: dict[str, Cause] = {}
        """What the last commit changed, and why."""
        self.updated: list[str] | None = []
        """The changed channels that are available; None where that is unknown."""
        self.blamed: str | None = None
        """The channel that made a commit fail."""

    def restore(
        self, snapshots: Mapping[str, Any], versions: Mapping[str, int], seen: Mapping[str, Mapping[str, int]]
    ) -> None:
        """Take up a saved state, whose snapshots the caller gives away."""
        channels, ticking = self.channels, self.topology.ticking
        for name, snapshot in snapshots.items():
            channels[name] = taking(channels.specs[name], snapshot)
        self.versions = dict(versions)
        self.seen = {node: dict(names) for node, names in seen.items()}
        self.clock = max(versions.values(), default=0)
        candidates = dict.fromkeys((*self.live, *snapshots))
        self.live = [name for name in candidates if name in ticking and channels[name].is_available()]
        self.updated = None

    def read(self, names: Iterable[str]) -> dict[str, Any]:
        """The values of those named channels that have one."""
        channels, values = self.channels, {}
        for name in names:
            try:
                values[name] = channels[name].get()
            except EmptyChannelError:
                continue
        return values

    def snapshot(self, name: str) -> Any:
        """A channel's snapshot, for a caller that is done with it before the next commit. That spares a copy."""
        channel = self.channels[name]
        if name not in self.topology.self_snapshots:
            return channel.checkpoint()
        return channel.get() if channel.is_available() else MISSING

    def preview(self, names: Collection[str], writes: Iterable[Write]) -> dict[str, Any]:
        """What ``read`` would give if a step had only these writes. Changes nothing."""
        pending: dict[str, list[Any]] = {}
        for name in self.live:
            if name in names:
                pending[name] = []
        for name, value in writes:
            if name in names:
                pending.setdefault(name, []).append(value)
        channels, values = self.channels, {}
        for name in names:
            channel = channels[name]
            if name in pending:
                channel = channel.copy()
                channel.update(pending[name])
            try:
                values[name] = channel.get()
            except EmptyChannelError:
                continue
        return values

    def fires(self, node: str, trigger: str) -> bool:
        """The trigger rule. Planning and explanations both ask here."""
        return (
            self.versions.get(trigger, 0) > self.seen.get(node, _UNSEEN).get(trigger, 0)
            and self.channels[trigger].is_available()
        )

    def triggers(self, node: str) -> list[Trigger]:
        """The facts behind ``fires``, for each trigger of a node."""
        seen = self.seen.get(node, _UNSEEN)
        return [
            Trigger(
                name,
                self.versions.get(name, 0),
                seen.get(name, 0),
                self.channels[name].is_available(),
                self.fires(node, name),
            )
            for name in self.topology.triggers[node]
        ]

    def plan_afresh(self) -> None:
        """Have the next plan look at every trigger, not only at those that the last commit updated."""
        self.updated = None

    def blame(self, name: str) -> None:
        """The channel's new value cannot be used, so the last commit counts as failed."""
        self.blamed = name

    def stand_still(self) -> None:
        """Take note of a step that changed nothing, such as a fork."""
        self.changed = {}

    def plan(self, make: MakeTask[T], *, afresh: bool = False) -> list[T]:
        """The next step's tasks, in the order that their writes apply. ``afresh`` looks at every trigger."""
        topology, updated = self.topology, None if afresh else self.updated
        index = topology.trigger_to_nodes
        nodes: list[str] = []
        for name in index if updated is None else updated:
            if name in index:
                for node in index[name]:
                    if self.fires(node, name):
                        nodes.append(node)
        if len(nodes) > 1:
            nodes = sorted(set(nodes), key=topology.rank.__getitem__)
        tasks = []
        for node in nodes:
            tasks.append(make(node, topology.triggers[node], -1, None))
        if updated is None or topology.queue in updated:
            queue = self.channels[topology.queue]
            if queue.is_available():
                tasks += [make(send.node, (), place, send) for place, send in enumerate(queue.get())]
        return tasks

    def commit(self, tasks: Sequence[Finished], writes: Iterable[Write] = (), *, step: bool = True) -> None:
        """Apply a step: its tasks, then ``writes`` from outside the graph.

        With ``step=False`` the writes arrive between steps, so nothing ticks or finishes.
        """
        topology, channels, versions, seen = self.topology, self.channels, self.versions, self.seen
        pending: dict[str, list[Any]] = {}
        consumed: dict[str, None] = {}
        for task in tasks:
            for name in task.triggers:
                if name in versions:
                    if task.name not in seen:
                        seen[task.name] = {}
                    seen[task.name][name] = versions[name]
                if name in topology.consuming:
                    consumed[name] = None
            for name, value in task.writes:
                if name in pending:
                    pending[name].append(value)
                else:
                    pending[name] = [value]
        for name, value in writes:
            pending.setdefault(name, []).append(value)

        changed: dict[str, Cause] = {}
        name = ""
        try:
            for name in consumed:
                if channels[name].consume():
                    changed[name] = "consume"
            for name, values in pending.items():
                result = channels[name].update(values)
                if result is True or (result is not False and _not_a_bool(channels[name], result)):
                    changed[name] = "write"
            for name in self.live if step else ():
                if name not in pending and (name not in changed or channels[name].is_available()):
                    result = channels[name].update([])
                    if result is True or (result is not False and _not_a_bool(channels[name], result)):
                        changed[name] = "tick"
            self._stamp(changed)
            if topology.finishing and step and topology.waking.isdisjoint(self.updated or ()):
                for name in topology.finishing:
                    if channels[name].finish():
                        changed[name] = "finish"
                self._stamp(changed)
        except Exception:
            self.blamed = name
            raise
        self.changed = changed
        if changed:
            self.clock += 1

    def _stamp(self, changed: Mapping[str, Cause]) -> None:
        """Give the changed channels this step's version, and sort them into updated and live."""
        channels, versions, ticking = self.channels, self.versions, self.topology.ticking
        version, updated, live = self.clock + 1, [], []
        for name in self.live:
            if name not in changed:
                live.append(name)
        for name in changed:
            versions[name] = version
            if channels[name].is_available():
                updated.append(name)
                if name in ticking:
                    live.append(name)
        self.updated, self.live = updated, live


def _not_a_bool(channel: Channel, result: object) -> bool:
    raise TypeError(
        f"{type(channel).__name__}.update() returned {result!r}. Return True if the channel changed, else False."
    )
