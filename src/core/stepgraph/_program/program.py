"""A compiled graph as immutable data: everything that runs of it share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from stepgraph._complaints import suggest
from stepgraph._effects.executor import BaseExecutor
from stepgraph._kernel.channel import is_inert, overrides
from stepgraph._kernel.copies import field_names
from stepgraph._kernel.topology import Topology
from stepgraph._names import BRANCH
from stepgraph._program.caching import CachePolicy
from stepgraph._program.dialect import Dialect, Keys, check_channels, listed
from stepgraph._program.nodes import Node
from stepgraph._registry.registry import Registry
from stepgraph._types.commands import Command, Send
from stepgraph._types.ids import digest
from stepgraph._types.managed import is_managed
from stepgraph._types.migrations import Heritage, Migration
from stepgraph._types.plugins import BaseCache
from stepgraph._types.policies import IfBusy, RetryPolicy
from stepgraph.constants import TASKS

if TYPE_CHECKING:
    from stepgraph._program.observers import Observer
    from stepgraph._storage.saver import BaseCheckpointSaver
    from stepgraph._storage.values.codec import ValueCodec
    from stepgraph._store.store import BaseStore

Breakpoints = Literal["*"] | Sequence[str]
StreamMode = Literal["values", "updates", "checkpoints", "tasks", "debug", "messages", "custom", "tools"]
"""What a stream's chunks tell of."""


class View:
    """A choice of channels to show: one by itself, or several as a dict."""

    __slots__ = ("names", "single", "volatile")

    def __init__(self, topology: Topology, keys: Keys) -> None:
        self.single = keys if isinstance(keys, str) else None
        self.names = dict.fromkeys(name for name in listed(keys) if name in topology.channels).keys()
        self.volatile = not all(map(self.names.isdisjoint, (topology.ticking, topology.consuming, topology.finishing)))
        """Whether a value can change without being written, so that it must be read at once."""

    def of(self, values: dict[str, Any]) -> Any:
        """The shown form of these channels' values."""
        return values if self.single is None else values.get(self.single)


class Codecs:
    """Makes a graph's codec on first use, so that a graph with no saver never imports it. Copies share one."""

    def __init__(self, registry: Registry, dialect: Dialect) -> None:
        self._registry, self._dialect = registry, dialect

    @cached_property
    def exact(self) -> ValueCodec:
        """The codec that rebuilds each value as its own class."""
        from stepgraph._storage.values.codec import ValueCodec

        return ValueCodec(self._registry, self._dialect.schemas())


def check_breakpoints(names: Breakpoints, nodes: Mapping[str, Any]) -> None:
    """Raise unless these are nodes, or "*"."""
    if isinstance(names, str) and names != "*":
        raise ValueError(f"Breakpoints are a list of node names or '*'. Write [{names!r}].")
    for name in () if names == "*" else names:
        if name not in nodes:
            raise ValueError(f"Cannot interrupt at {name!r}: there is no such node. {suggest(name, nodes)}")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Program:
    """What the engine knows of a graph. The options mean what they mean in ``compile``."""

    name: str
    nodes: Mapping[str, Node]
    channels: Mapping[str, Any]
    """Managed values too, which the topology leaves out."""
    topology: Topology
    dialect: Dialect
    codecs: Codecs
    input_channels: Keys
    output_channels: Keys
    stream_channels: Keys
    registry: Registry
    config: Mapping[str, Any] | None
    context_schema: type[Any] | None
    checkpointer: BaseCheckpointSaver | bool | None
    checkpoint_every: int
    store: BaseStore | None
    cache: BaseCache[Any] | None
    executor: BaseExecutor | None
    observers: tuple[Observer, ...]
    retry_policy: tuple[RetryPolicy, ...]
    cache_policy: CachePolicy[Any] | None
    interrupt_before: Breakpoints
    interrupt_after: Breakpoints
    step_timeout: float | None
    stream_eager: bool
    strict: bool
    if_busy: IfBusy | None
    lease: float
    migrations: tuple[Migration, ...]
    inherited: tuple[Migration, ...] = ()
    """For a subgraph, the migrations of the outermost graph, as far as they concern it."""

    @cached_property
    def output_view(self) -> View:
        """What ``invoke`` returns."""
        return self.view(self.output_channels)

    @cached_property
    def state_view(self) -> View:
        """What streams and snapshots show."""
        return self.view(self.stream_channels)

    def view(self, keys: Keys) -> View:
        """A view of these channels."""
        check_channels("output_keys", listed(keys), self.channels)
        return View(self.topology, keys)

    @cached_property
    def joins(self) -> list[str]:
        """The channels that can be partly filled."""
        channels = self.topology.channels.items()
        return [name for name, spec in channels if hasattr(spec, "waiting_for") and overrides(spec, "waiting_for")]

    @cached_property
    def codec(self) -> ValueCodec:
        """Turns this graph's values into bytes and back."""
        renamed = {old: new for one in (*self.inherited, *self.migrations) for old, new in one.classes.items()}
        return self.codecs.exact.renaming(renamed) if renamed else self.codecs.exact

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The class of each channel whose snapshot is not just its value. Those of edges and Sends never vary."""
        plain = self.topology.self_snapshots | self.topology.untracked | {TASKS}
        kinds = ((name, type(channel)) for name, channel in self.topology.channels.items() if name not in plain)
        return {name: f"{kind.__module__}.{kind.__qualname__}" for name, kind in kinds if not name.startswith(BRANCH)}

    @cached_property
    def has_graph_nodes(self) -> bool:
        """Whether any of its nodes is itself a graph."""
        return any(node.action and node.action.is_graph for node in self.nodes.values())

    @cached_property
    def is_inert(self) -> bool:
        """Whether its nodes and routers are all the code of users' that a step runs."""
        plain = self.dialect.has_plain_writers and self.cache_policy is None and self.step_timeout is None
        return plain and all(
            is_inert(spec) or (is_managed(spec) and spec.__module__ == is_managed.__module__)
            for spec in self.channels.values()
        )

    @cached_property
    def migration_counts(self) -> list[int]:
        """As its checkpoints store them."""
        return [len(self.migrations), len(self.inherited)] if self.migrations or self.inherited else []

    @cached_property
    def heritage(self) -> Heritage | None:
        """What it hands down to its subgraphs, if it is the outermost graph."""
        return Heritage(self.migrations, frozenset(self.state_view.names)) if self.migrations else None

    def within(self, heritage: Heritage | None) -> Program:
        """The same program, as a subgraph of a graph that hands that down."""
        if heritage is None:
            return self
        known, twin = vars(self).get("_within", (None, self))
        if known is not heritage:
            inherited = heritage.for_subgraph(self.channels, self.nodes, has_own=bool(self.migrations))
            twin = replace(self, inherited=inherited)
            vars(self)["_within"] = heritage, twin
        return twin  # type: ignore[no-any-return]

    def present_name(self, node: str) -> str:
        """What a node that once had this name is called now."""
        for migration in () if node in self.nodes else (*self.migrations, *self.inherited):
            node = migration.nodes.get(node, node)
        return node

    @cached_property
    def default_executor(self) -> BaseExecutor:
        """For an outermost graph that names none."""
        return self.registry.get("executors", "threads")()  # type: ignore[no-any-return]

    @cached_property
    def fingerprint(self) -> str:
        """Tells a subgraph's checkpoints from those of a graph with other nodes or keys, in any process."""
        return digest(ascii((self.name, sorted(self.nodes), sorted(self.topology.channels))))[:8]

    def with_codec(self, codec: ValueCodec) -> Program:
        """The same program, reading stored values another way."""
        twin = copy(self)
        vars(twin)["codec"] = codec
        return twin

    def storable(self, channel: str, value: Any) -> Any:
        """The value without what is bound for untracked channels, which inputs and Sends can carry."""
        untracked = self.topology.untracked
        if channel == self.input_channels and isinstance(value, Command):
            return replace(value, update=_without(value.update, untracked), goto=self.storable(TASKS, value.goto))
        if channel == self.input_channels:
            return _without(value, untracked)
        if channel != TASKS:
            return value
        if isinstance(value, (list, tuple)):
            return [self.storable(TASKS, send) for send in value]
        if not isinstance(value, Send):
            return value
        return Send(value.node, _without(value.arg, untracked), timeout=value.timeout)


def _without(value: Any, keys: frozenset[str]) -> Any:
    if isinstance(value, dict) and not keys.isdisjoint(value):
        return {key: item for key, item in value.items() if key not in keys}
    if found := keys.intersection(field_names(value) or ()):
        value = copy(value)
        for name in found:
            object.__setattr__(value, name, None)
    return value
