"""The options of a compiled graph: checks them, and makes the program that runs read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING, Any, Literal, Self
from weakref import WeakSet

from stepgraph._complaints import refuse_langgraphs
from stepgraph._effects.executor import BaseExecutor
from stepgraph._kernel.topology import Topology
from stepgraph._names import UNNAMED
from stepgraph._program.caching import CachePolicy, checked_cache_policy
from stepgraph._program.dialect import Dialect, Keys, check_channels, listed
from stepgraph._program.nodes import ChannelWrite, ChannelWriteEntry, Node
from stepgraph._program.program import Breakpoints, Codecs, Program, StreamMode, check_breakpoints
from stepgraph._program.readers import Reader
from stepgraph._registry.registry import Registry, default_registry
from stepgraph._types.commands import Send
from stepgraph._types.managed import is_managed
from stepgraph._types.migrations import Migration, check_migrations
from stepgraph._types.plugins import BaseCache
from stepgraph._types.policies import LEASE, IfBusy, Retries, check_if_busy, retry_policies, seconds_of_lease
from stepgraph.constants import TASKS

if TYPE_CHECKING:
    from stepgraph._program.observers import Observer
    from stepgraph._storage.saver import BaseCheckpointSaver
    from stepgraph._store.store import BaseStore


class CompiledGraph:
    """Users may assign its options, as in ``graph.checkpointer = saver``. The next run then gets a new program."""

    __stepgraph_graph__ = True
    _dialect: Dialect | None = None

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
        name: str = UNNAMED,
        executor: BaseExecutor | str | None = None,
        observers: Sequence[Any] = (),
        registry: Registry | None = None,
        strict: bool = False,
        checkpoint_every: int = 1,
        write_order: Literal["name", "registration"] = "name",
        if_busy: IfBusy | None = None,
        lease: float = LEASE,
        migrations: Sequence[Migration] = (),
    ) -> None:
        self.registry = registry or default_registry()
        self.nodes: dict[str, Node] = {name: _built(name, node) for name, node in nodes.items()}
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
        self.if_busy, self.lease, self.migrations = if_busy, lease, migrations
        if auto_validate:
            self.validate()
        _register(self)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        _register(twin)
        return twin

    def _executor(self, given: BaseExecutor | str | None) -> BaseExecutor | None:
        if isinstance(given, str):
            return self.registry.get("executors", given)()  # type: ignore[no-any-return]
        if given is not None and not isinstance(given, BaseExecutor):
            raise TypeError(f"executor takes a plugin's name or a BaseExecutor, not {given!r}.")
        return given

    def validate(self) -> Any:
        """Check that everything named exists, and work out what every run needs. Returns the graph."""
        for derived in ("_topology", "_codecs"):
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
            check_channels(option, listed(getattr(self, option) or ()), self.channels)
        check_breakpoints(self.interrupt_before_nodes, self.nodes)
        check_breakpoints(self.interrupt_after_nodes, self.nodes)
        _ = self._program
        return self

    @cached_property
    def _topology(self) -> Topology:
        readers: dict[Any, Reader] = {}
        for name, node in self.nodes.items():
            entries = [entry for writer in node.writers if isinstance(writer, ChannelWrite) for entry in writer.writes]
            written = [entry.channel for entry in entries if isinstance(entry, ChannelWriteEntry)]
            check_channels(f"Node {name!r}", [*listed(node.channels), *node.triggers, *written], self.channels)
            shape = (node.channels if isinstance(node.channels, str) else tuple(node.channels), id(node.mapper))
            if shape not in readers:
                readers[shape] = Reader(node.channels, self.channels, node.mapper)
            node.reader = readers[shape]
            node.executor = self._executor(node.executor)
        channels = {name: spec for name, spec in self.channels.items() if not is_managed(spec)}
        order = sorted(self.nodes) if self.write_order == "name" else list(self.nodes)
        return Topology(channels, {name: node.triggers for name, node in self.nodes.items()}, TASKS, order)

    def _observers(self) -> tuple[Observer, ...]:
        if not self.observers:
            return ()
        from stepgraph._program.observers import Observer

        return tuple(map(Observer, self.observers))

    @cached_property
    def _program(self) -> Program:
        dialect = self._dialect or Dialect(self.channels, self.input_channels, self.output_channels)
        return Program(
            name=self.name,
            nodes=self.nodes,
            channels=self.channels,
            topology=self._topology,
            dialect=dialect,
            codecs=vars(self).setdefault("_codecs", Codecs(self.registry, dialect)),
            input_channels=self.input_channels,
            output_channels=self.output_channels,
            stream_channels=self.stream_channels_asis,
            registry=self.registry,
            config=self.config,
            context_schema=self.context_schema,
            checkpointer=self.checkpointer,
            checkpoint_every=self.checkpoint_every,
            store=self.store,
            cache=self.cache,
            executor=self._executor(self.executor),
            observers=self._observers(),
            retry_policy=retry_policies(self.retry_policy),
            cache_policy=self.cache_policy,
            interrupt_before=self.interrupt_before_nodes,
            interrupt_after=self.interrupt_after_nodes,
            step_timeout=self.step_timeout,
            stream_eager=self.stream_eager,
            strict=self.strict,
            if_busy=check_if_busy(self.if_busy),
            lease=seconds_of_lease(self.lease),
            migrations=check_migrations(self.migrations),
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "checkpointer":
            refuse_langgraphs(value, "The checkpointer", ["BaseCheckpointSaver"])
        super().__setattr__(name, value)
        vars(self).pop("_program", None)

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


_COMPILED: WeakSet[CompiledGraph] = WeakSet()
_LOCK = Lock()


def _register(graph: CompiledGraph) -> None:
    with _LOCK:
        _COMPILED.add(graph)


def program_of(graph: CompiledGraph) -> Program:
    """The graph as the engine reads it."""
    return graph._program


def needs_loop(graph: CompiledGraph | Program) -> bool:
    """Whether a node, router or error handler can only be awaited, here or in a graph that is a node."""
    for node in graph.nodes.values():
        actions = [node.action, node.handler and node.handler[1].action, *(router.action for router in node.routers)]
        if any(action and action.needs_loop for action in actions):
            return True
        if node.action and node.action.asynchronous and any(map(needs_loop, node.subgraphs)):
            return True
    return False


def speak(graph: CompiledGraph, dialect: Dialect) -> None:
    """Have a graph read its input and shape its output in these ways."""
    graph._dialect = dialect


def programs_with(fingerprint: str) -> list[Program]:
    """The graphs of this process that have that fingerprint, wherever they are kept."""
    with _LOCK:
        graphs = [graph for graph in _COMPILED if "_topology" in vars(graph)]
    return [graph._program for graph in graphs if graph._program.fingerprint == fingerprint]


def _built(name: str, node: Any) -> Node:
    if isinstance(node, Node):
        return copy(node)
    if not hasattr(node, "build"):
        raise TypeError(f"Node {name!r} is a {type(node).__name__}. Wrap it: NodeBuilder().subscribe_to(...).do(...).")
    return node.build()  # type: ignore[no-any-return]
