"""Lays a ``StateGraph`` out as channels, triggers and writers."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from stepgraph._graph.annotations import build_channel, named
from stepgraph._graph.dialect import StateDialect
from stepgraph._graph.generics import Context, Input, Output, State
from stepgraph._graph.nodes import PregelNode
from stepgraph._graph.pregel import Pregel
from stepgraph._graph.specs import Hinted, NodeSpec
from stepgraph._graph.writers import Branch, DefaultsWriter, EdgeWriter, StateWriter
from stepgraph._kernel.state import Write
from stepgraph._names import BRANCH, JOIN, PRIVATE
from stepgraph._program.actions import Action
from stepgraph._program.adapters import adapters_in_use
from stepgraph._program.compiled import speak
from stepgraph._program.readers import Reader
from stepgraph._registry.lookup import Named
from stepgraph._registry.registry import Registry, default_registry
from stepgraph._types.managed import is_managed
from stepgraph.constants import END, START, TAG_HIDDEN

if TYPE_CHECKING:
    from stepgraph._graph.builder import StateGraph


class CompiledStateGraph(Pregel[State, Context, Input, Output]):
    """What ``StateGraph.compile`` returns."""

    def __init__(self, *, builder: StateGraph, registry: Registry | None = None, **options: Any) -> None:
        self.builder = builder
        layout = _Layout(builder, registry or default_registry())
        schemas = map(builder._schema, (builder.input_schema, builder.output_schema, builder.state_schema))
        speak(self, dialect := StateDialect(layout.channels, layout.writer, schemas, builder._schemas.values()))
        keys = [key for key in builder._fields if key in layout.writer.keys]
        super().__init__(
            nodes=layout.nodes,
            channels=layout.channels,
            input_channels=START,
            output_channels=dialect.outputs,
            stream_channels=dialect.state.keys if dialect.state.whole and len(keys) == 1 else keys,
            stream_mode="updates",
            context_schema=builder.context_schema,
            registry=registry,
            **options,
        )


class _Layout:
    """An edge is a write to the target's ``branch:to:`` channel, and a list edge one to a barrier."""

    def __init__(self, builder: StateGraph, registry: Registry) -> None:
        self.builder, self.registry = builder, registry
        self.channels = {key: build_channel(key, field, registry) for key, field in builder._fields.items()}
        managed = {key for key, spec in self.channels.items() if is_managed(spec)}
        spare = [key for adapter in adapters_in_use(registry) for key in adapter.plugin.spare_keys]
        self.writer = StateWriter(self.channels.keys() - managed, [*managed, *spare])
        self._add(START, "EphemeralValue", Any)
        self._add(PRIVATE, "BinaryOperatorAggregate", dict, operator.or_)
        self.nodes = {START: self._start()}
        for name, spec in builder.nodes.items():
            if spec.defer:
                self._add(BRANCH + name, "LastValueAfterFinish", Any)
            else:
                self._add(BRANCH + name, "EphemeralValue", Any, False)
            self.nodes[name] = self._node(name, spec)
        self._edges()
        self._routers()

    def _add(self, name: str, kind: str, *args: Any) -> None:
        self.channels[name] = named(self.registry.get("channels", kind)(*args), name)

    def _start(self) -> PregelNode:
        builder, defaults = self.builder, {}
        for schema in map(builder._schema, (builder.input_schema, builder.state_schema)):
            for key in schema.fields:
                if builder._fields[key].reduces and (make := schema.default(key)):
                    defaults[key] = make
        writers = [self.writer.write, *([DefaultsWriter(defaults).write] if defaults else ())]
        return PregelNode(channels=START, triggers=[START], writers=writers, tags=[TAG_HIDDEN])

    def _node(self, name: str, spec: NodeSpec) -> PregelNode:
        schema, defaults = self.builder._schema(spec.input_schema), self.builder._defaults
        policies, action = spec.policies.over(defaults), spec.action
        if spec.writes_only:
            from stepgraph._graph.writes_only import reporting_writes

            collecting = {key for key, field in self.builder._fields.items() if field.spec is not None}
            action = Action(reporting_writes(action.target, collecting))
        node = PregelNode(
            channels=schema.keys,
            triggers=[BRANCH + name],
            mapper=schema.mapper,
            writers=[self.writer.write],
            metadata=spec.metadata,
            bound=action,
            retry_policy=policies.retry_policy,
            cache_policy=policies.cache_policy,
            timeout=policies.timeout,
            executor=spec.executor,  # type: ignore[arg-type]  # a name is looked up with the graph's own
        )
        node.destinations = {target: label for target, label in spec.ends.items() if self._is_target(target)}
        node.trace_policy = policies.trace_policy
        if spec.max_concurrency:
            node.limit_to(spec.max_concurrency)
        if policies.error_handler:
            handler = PregelNode(
                channels=schema.keys,
                triggers=[],
                writers=[self.writer.write],
                bound=policies.error_handler,
                retry_policy=defaults.retry_policy,
                timeout=defaults.timeout,
            )
            handler.trace_policy = policies.trace_policy
            handler.reader = Reader(schema.keys, self.channels, schema.mapper)
            node.handler = (
                f"__error_handler__{name}" if spec.policies.error_handler else "__default_error_handler__",
                handler,
            )
        return node

    def _edges(self) -> None:
        writes: dict[str, list[Write]] = {}
        for source, target in sorted(self.builder.edges):
            self.nodes[source].edges = [*self.nodes[source].edges, target]
            if target != END:
                writes.setdefault(source, []).append((BRANCH + target, None))
        for sources, target in sorted(self.builder.waiting_edges):
            name = f"{JOIN}{'+'.join(sources)}:{target}"
            if target == END:
                for source in sources:
                    self.nodes[source].edges = [*self.nodes[source].edges, END]
                continue
            if name in self.channels:
                raise ValueError(f"Two joins would share the channel {name!r}. Rename a source that has '+' in it.")
            self.channels[name] = named(self._barrier(sources, target), name)
            self.nodes[target].triggers.append(name)
            self.nodes[target].joins = {**self.nodes[target].joins, name: sources}
            for source in sources:
                writes.setdefault(source, []).append((name, source))
        for source, static in writes.items():
            self.nodes[source].writers.append(EdgeWriter(static).write)

    def _barrier(self, sources: tuple[str, ...], target: str) -> Any:
        join, deferred = self.builder._joins.get((sources, target)), self.builder.nodes[target].defer
        if join is None:
            kind = "NamedBarrierValueAfterFinish" if deferred else "NamedBarrierValue"
            return self.registry.get("channels", kind)(str, set(sources))
        if deferred:
            raise ValueError(
                f"Node {target!r} has defer=True and a join= channel, but the channel alone decides when it runs."
            )
        if isinstance(join, Named) and join.kind == "channels":
            return join.build(self.registry, str, set(sources))
        if not callable(join) or isinstance(join, Named):
            raise TypeError(f"join takes channel(name, ...) or a channel class, not {join!r:.60}.")
        return join(str, set(sources))

    def _routers(self) -> None:
        builder = self.builder
        for source, branches in builder.branches.items():
            own = builder.state_schema if source == START else builder.nodes[source].input_schema
            routers = []
            for name, branch in branches.items():
                schema = builder._schema(branch.input_schema or own)
                reader, hinted = Reader(schema.keys, self.channels, schema.mapper), isinstance(branch.ends, Hinted)
                ends = branch.ends if all(map(self._is_target, (branch.ends or {}).values())) else None
                routers.append(Branch(name, branch.action, reader, ends, mapped=not hinted))
            self.nodes[source].routers = routers

    def _is_target(self, name: str) -> bool:
        """Only a ``Hinted`` name can fail this, as the builder has checked the others."""
        return name == END or name in self.builder.nodes
