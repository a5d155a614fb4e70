"""A compiled graph as data: everything that runs of it share."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from stepgraph._effects.executor import BaseExecutor
from stepgraph._kernel.channel import overrides
from stepgraph._kernel.copies import field_names
from stepgraph._kernel.state import Write
from stepgraph._kernel.topology import Topology
from stepgraph._names import suggest
from stepgraph._program.nodes import ChannelWrite, ChannelWriteEntry, PregelNode
from stepgraph._program.readers import Reader
from stepgraph._registry.registry import Registry, default_registry
from stepgraph._types.commands import Command, Send
from stepgraph._types.managed import is_managed
from stepgraph._types.plugins import BaseCache
from stepgraph._types.policies import CachePolicy, Retries, checked_cache_policy, retry_policies
from stepgraph.constants import TASKS
from stepgraph.errors import InvalidUpdateError, StepgraphWarning

if TYPE_CHECKING:
    from stepgraph._run.run import Run
    from stepgraph._run.task import Task
    from stepgraph._run.watch import Watcher
    from stepgraph._storage.saver import BaseCheckpointSaver
    from stepgraph._storage.values.codec import ValueCodec
    from stepgraph.store.base import BaseStore

Keys = str | Sequence[str]
Breakpoints = Literal["*"] | Sequence[str]
StreamMode = Literal["values", "updates", "checkpoints", "tasks", "debug", "messages", "custom", "tools"]


def listed(keys: Keys) -> list[str]:
    """One name or several, as a list."""
    return [keys] if isinstance(keys, str) else list(keys)


class Program:
    """Nodes, channels and options. Subclasses adapt input and output through the ``_`` methods."""

    _plan_of_graph = True

    def __init__(
        self,
        *,
        nodes: Mapping[str, Any],
        channels: Mapping[str, Any] | None,
        output_channels: Keys,
        input_channels: Keys,
        auto_validate: bool = True,
        stream_mode: StreamMode = "values",
        stream_eager: bool = False,
        stream_channels: Keys | None = None,
        interrupt_after_nodes: Breakpoints = (),
        interrupt_before_nodes: Breakpoints = (),
        step_timeout: float | None = None,
        debug: bool | None = None,
        checkpointer: BaseCheckpointSaver | bool | None = None,
        store: BaseStore | None = None,
        cache: BaseCache[Any] | None = None,
        retry_policy: Retries = (),
        cache_policy: CachePolicy[Any] | None = None,
        context_schema: type[Any] | None = None,
        config: Mapping[str, Any] | None = None,
        name: str = "LangGraph",
        executor: BaseExecutor | str | None = None,
        observers: Sequence[Any] = (),
        registry: Registry | None = None,
        strict: bool = False,
        checkpoint_every: int = 1,
        write_order: Literal["name", "registration"] = "name",
    ) -> None:
        self.registry = registry or default_registry()
        self.nodes: dict[str, PregelNode] = {name: _built(name, node) for name, node in nodes.items()}
        self.channels = dict(channels or {})
        if TASKS not in self.channels:
            self.channels[TASKS] = self.registry.get("channels", "Topic")(Send)
        self.input_channels, self.output_channels = input_channels, output_channels
        self.stream_mode, self.stream_eager, self.stream_channels = stream_mode, stream_eager, stream_channels
        self.interrupt_before_nodes, self.interrupt_after_nodes = interrupt_before_nodes, interrupt_after_nodes
        self.checkpointer, self.checkpoint_every = checkpointer, checkpoint_every
        self.store, self.cache = store, cache
        self.retry_policy, self.cache_policy = retry_policies(retry_policy), checked_cache_policy(cache_policy)
        self.step_timeout, self.context_schema = step_timeout, context_schema
        self.config, self.name, self.debug = config, name, bool(debug)
        self.executor, self.observers = self._executor(executor), list(observers)
        self.strict, self.write_order = strict, write_order
        if auto_validate:
            self.validate()

    def _executor(self, given: BaseExecutor | str | None) -> BaseExecutor | None:
        if isinstance(given, str):
            return self.registry.get("executors", given)()  # type: ignore[no-any-return]
        if given is not None and not isinstance(given, BaseExecutor):
            raise TypeError(f"executor takes a plugin's name or a BaseExecutor, not {given!r}.")
        return given

    def validate(self) -> Any:
        """Check that everything named exists, and work out what every run needs. Returns the graph."""
        for derived in ("_topology", "_watchers", "_joins", "_codec", "_views"):
            vars(self).pop(derived, None)
        self.executor = self._executor(self.executor)
        self.observers = [self.registry.get("observers", o)() if isinstance(o, str) else o for o in self.observers]
        saver = self.checkpointer
        if not (saver is None or isinstance(saver, bool) or (hasattr(saver, "head") and not isinstance(saver, type))):
            hint = "Enter it with `with` first." if hasattr(saver, "__enter__") or hasattr(saver, "__aenter__") else ""
            raise TypeError(
                f"checkpointer takes a saver such as InMemorySaver() or stepgraph.checkpointer(url), "
                f"not a {type(saver).__name__}. {hint}".strip()
            )
        for option, method, example in (("cache", "aset", "InMemoryCache()"), ("store", "search", "InMemoryStore()")):
            given = getattr(self, option)
            if given is not None and (isinstance(given, type) or not hasattr(given, method)):
                raise TypeError(f"{option} takes an object such as {example}, not {given!r:.80}.")
        if not (isinstance(self.checkpoint_every, int) and self.checkpoint_every >= 1):
            raise ValueError(f"checkpoint_every must be a whole number from 1 up, not {self.checkpoint_every!r}.")
        if self.step_timeout is not None and not (
            isinstance(self.step_timeout, (int, float)) and self.step_timeout > 0
        ):
            raise ValueError(f"step_timeout must be a number of seconds above 0, not {self.step_timeout!r}.")
        if self.write_order not in ("name", "registration"):
            raise ValueError(f"write_order must be 'name' or 'registration', not {self.write_order!r}.")
        for option in ("input_channels", "output_channels", "stream_channels"):
            self._check_channels(option, listed(getattr(self, option) or ()))
        self._check_breakpoints(self.interrupt_before_nodes)
        self._check_breakpoints(self.interrupt_after_nodes)
        _ = self._topology, self._watchers
        return self

    def _check_channels(self, who: str, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.channels:
                raise ValueError(
                    f"{who} names the channel {name!r}, which does not exist. {suggest(name, self.channels)}"
                )

    def _check_breakpoints(self, names: Breakpoints) -> None:
        if isinstance(names, str) and names != "*":
            raise ValueError(f"Breakpoints are a list of node names or '*'. Write [{names!r}].")
        for name in () if names == "*" else names:
            if name not in self.nodes:
                raise ValueError(f"Cannot interrupt at {name!r}: there is no such node. {suggest(name, self.nodes)}")

    @cached_property
    def _topology(self) -> Topology:
        readers: dict[Any, Reader] = {}
        for name, node in self.nodes.items():
            entries = [entry for writer in node.writers if isinstance(writer, ChannelWrite) for entry in writer.writes]
            written = [entry.channel for entry in entries if isinstance(entry, ChannelWriteEntry)]
            self._check_channels(f"Node {name!r}", [*listed(node.channels), *node.triggers, *written])
            shape = (node.channels if isinstance(node.channels, str) else tuple(node.channels), id(node.mapper))
            if shape not in readers:
                readers[shape] = Reader(node.channels, self.channels, node.mapper)
            node.reader = readers[shape]
            node.executor = self._executor(node.executor)
        channels = {name: spec for name, spec in self.channels.items() if not is_managed(spec)}
        order = sorted(self.nodes) if self.write_order == "name" else list(self.nodes)
        return Topology(channels, {name: node.triggers for name, node in self.nodes.items()}, TASKS, order)

    @cached_property
    def _watchers(self) -> tuple[Watcher, ...]:
        if not self.observers:
            return ()
        from stepgraph._run.watch import Watcher

        return tuple(map(Watcher, self.observers))

    @cached_property
    def _joins(self) -> list[str]:
        """The channels that can be partly filled."""
        channels = self._topology.channels.items()
        return [name for name, spec in channels if hasattr(spec, "waiting_for") and overrides(spec, "waiting_for")]

    @cached_property
    def _codec(self) -> ValueCodec:
        from stepgraph._storage.values.codec import ValueCodec

        return ValueCodec(self.registry, self._schemas())

    @cached_property
    def _default_executor(self) -> BaseExecutor:
        return self.registry.get("executors", "threads")()  # type: ignore[no-any-return]

    @cached_property
    def _views(self) -> tuple[View, View]:
        """What ``invoke`` returns, and what ``stream`` and snapshots show."""
        return View(self, self.output_channels), View(self, self.stream_channels_asis)

    @property
    def trigger_to_nodes(self) -> Mapping[str, Sequence[str]]:
        """For each channel, the nodes that it wakes."""
        return self._topology.trigger_to_nodes

    @property
    def stream_channels_asis(self) -> Keys:
        """The channel, or channels, that streams and snapshots show."""
        if self.stream_channels is not None:
            return self.stream_channels
        return [name for name in self._topology.channels if name != TASKS]

    @property
    def stream_channels_list(self) -> list[str]:
        """``stream_channels_asis``, always as a list."""
        return listed(self.stream_channels_asis)

    def _complain(self, message: str) -> None:
        """Report something that the run can ignore."""
        if self.strict:
            raise InvalidUpdateError(message)
        warnings.warn(message, StepgraphWarning, stacklevel=2)

    def _schemas(self) -> list[Any]:
        """The type hints whose classes stored values may be rebuilt as."""
        return [getattr(spec, "typ", None) for spec in self.channels.values()]

    def _accept(self, run: Run, value: Any) -> list[Write]:
        """The writes that a run's input stands for."""
        if isinstance(self.input_channels, str):
            return [(self.input_channels, value)]
        if not isinstance(value, Mapping):
            raise TypeError(f"The input must be a dict with keys from {list(self.input_channels)}, not {value!r:.80}.")
        for key in value:
            if key not in self.input_channels:
                self._complain(f"The input key {key!r} is ignored. {suggest(key, self.input_channels)}")
        return [(key, item) for key, item in value.items() if key in self.input_channels]

    def _obey(self, task: Task, command: Command[Any]) -> None:
        """Add the writes that a ``Command`` given as input stands for."""
        update = dict(command.update or {})
        self._check_channels("The command", list(update))
        task.writes += update.items()
        for target in command.goto if isinstance(command.goto, (list, tuple)) else [command.goto]:
            task.send_to(target)

    def _go_to(self, task: Task, targets: Sequence[Any], router: str | None) -> None:
        """Add the writes that wake these nodes and Sends."""
        for target in targets:
            task.send_to(target)

    def _typed(self, values: Any, schema: Literal["output", "state"]) -> Any:
        """Values in the form that ``version="v2"`` gives them."""
        return values

    _result: Callable[[Run], Any] | None = None
    """Replaces a finished run's output."""

    def _storable(self, channel: str, value: Any) -> Any:
        """The value without what is bound for untracked channels, which inputs and Sends can carry."""
        if channel == self.input_channels and isinstance(value, Command):
            update = _without(value.update, self._topology.untracked)
            return replace(value, update=update, goto=self._storable(TASKS, value.goto))
        if channel == self.input_channels:
            return _without(value, self._topology.untracked)
        if channel != TASKS:
            return value
        if isinstance(value, (list, tuple)):
            return [self._storable(TASKS, send) for send in value]
        if not isinstance(value, Send):
            return value
        return Send(value.node, _without(value.arg, self._topology.untracked), timeout=value.timeout)


def _built(name: str, node: Any) -> PregelNode:
    if isinstance(node, PregelNode):
        return copy(node)
    if not hasattr(node, "build"):
        raise TypeError(f"Node {name!r} is a {type(node).__name__}. Wrap it: NodeBuilder().subscribe_to(...).do(...).")
    return node.build()  # type: ignore[no-any-return]


def _without(value: Any, keys: frozenset[str]) -> Any:
    if isinstance(value, dict) and not keys.isdisjoint(value):
        return {key: item for key, item in value.items() if key not in keys}
    if found := keys.intersection(field_names(value) or ()):
        value = copy(value)
        for name in found:
            object.__setattr__(value, name, None)
    return value


class View:
    """A choice of channels to show: one by itself, or several as a dict."""

    __slots__ = ("keys", "names", "single", "volatile")

    def __init__(self, program: Program, keys: Keys) -> None:
        topology = program._topology
        program._check_channels("output_keys", listed(keys))
        self.keys = keys
        self.single = keys if isinstance(keys, str) else None
        self.names = dict.fromkeys(name for name in listed(keys) if name in topology.channels).keys()
        self.volatile = not all(map(self.names.isdisjoint, (topology.ticking, topology.consuming, topology.finishing)))
        """Whether a value can change without being written, so that it must be read at once."""

    def of(self, values: dict[str, Any]) -> Any:
        """The shown form of these channels' values."""
        return values if self.single is None else values.get(self.single)
