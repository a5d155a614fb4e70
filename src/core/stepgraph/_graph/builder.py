"""``StateGraph``: collects nodes and edges, and checks that they make a graph."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

from stepgraph._complaints import suggest
from stepgraph._effects.executor import BaseExecutor
from stepgraph._graph import specs
from stepgraph._graph.annotations import Declared
from stepgraph._graph.compiled import CompiledStateGraph
from stepgraph._graph.generics import Context, Input, Output, State, Typed
from stepgraph._graph.schemas import RESERVED, Schema
from stepgraph._graph.specs import BranchSpec, Hinted, NodeSpec, Policies
from stepgraph._names import UNNAMED
from stepgraph._program.actions import Action, is_graph
from stepgraph._program.caching import CachePolicy, checked_cache_policy
from stepgraph._program.program import Breakpoints
from stepgraph._registry.registry import Registry
from stepgraph._run.config import whole_limit
from stepgraph._types.managed import is_managed
from stepgraph._types.migrations import Migration
from stepgraph._types.plugins import BaseCache
from stepgraph._types.policies import LEASE, IfBusy, Retries, Timeout, TimeoutPolicy, TracePolicy, retry_policies
from stepgraph.constants import END, START
from stepgraph.errors import StepgraphWarning

if TYPE_CHECKING:
    from stepgraph._storage.saver import BaseCheckpointSaver
    from stepgraph.store.base import BaseStore

PathMap = Mapping[Any, str] | Sequence[str] | None


class StateGraph(Typed[State, Context, Input, Output]):
    """Nodes that read a shared state and return updates to it. ``compile`` makes it runnable.

    Each key of the schema is a channel. ``Annotated`` gives a key a reducer, or another channel.
    """

    def __init__(
        self,
        state_schema: type[State],
        context_schema: type[Context] | None = None,
        *,
        input_schema: type[Input] | None = None,
        output_schema: type[Output] | None = None,
    ) -> None:
        self.state_schema: Any = state_schema
        self.input_schema: Any = input_schema or state_schema
        self.output_schema: Any = output_schema or state_schema
        self.context_schema = context_schema
        self.nodes: dict[str, NodeSpec] = {}
        self.edges: set[tuple[str, str]] = set()
        self.waiting_edges: set[tuple[tuple[str, ...], str]] = set()
        self.branches: dict[str, dict[str, BranchSpec]] = {}
        self.compiled = False
        self._joins: dict[tuple[tuple[str, ...], str], Any] = {}
        self._defaults = Policies()
        self._schemas: dict[int, Schema] = {}
        self._fields: dict[str, Declared] = {}
        self._schema(state_schema)
        for given in (input_schema, output_schema):
            if given not in (None, state_schema) and (managed := self._managed(self._schema(given))):
                raise ValueError(f"The managed key {managed[0]!r} cannot be in an input or output schema.")

    @staticmethod
    def _managed(schema: Schema) -> list[str]:
        return [key for key, field in schema.fields.items() if is_managed(field.spec)]

    def _schema(self, hint: Any) -> Schema:
        """Read a schema once, and make its keys channels of the graph."""
        if id(hint) not in self._schemas:
            schema = Schema(hint)
            for key, field in schema.fields.items():
                known = self._fields.get(key)
                if known is None or (known.spec is None and field.spec is not None):
                    self._fields[key] = field
                elif field.spec is not None and not known.agrees_with(field):
                    raise ValueError(
                        f"The key {key!r} already exists with another reducer or channel. "
                        "Annotate it the same way in every schema, or leave it plain in all but one."
                    )
            self._schemas[id(hint)] = schema
        return self._schemas[id(hint)]

    def _changing(self) -> None:
        if self.compiled:
            warnings.warn("The graph was already compiled. Compile it again to use this change.", StepgraphWarning, 3)

    def set_node_defaults(
        self,
        *,
        retry_policy: Retries = None,
        cache_policy: CachePolicy[Any] | None = None,
        error_handler: Any = None,
        timeout: Timeout = None,
    ) -> Self:
        """Policies for every node of this graph that has none of its own. Subgraphs do not inherit them."""
        self._defaults = _policies(retry_policy, cache_policy, error_handler, timeout).over(self._defaults)
        return self

    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        defer: bool = False,
        metadata: Mapping[str, Any] | None = None,
        input_schema: type[Any] | None = None,
        retry_policy: Retries = None,
        cache_policy: CachePolicy[Any] | None = None,
        error_handler: Any = None,
        destinations: Mapping[str, str] | Sequence[str] | None = None,
        timeout: Timeout = None,
        trace_policy: TracePolicy | None = None,
        executor: BaseExecutor | str | None = None,
        writes_only: bool = False,
        max_concurrency: int | None = None,
    ) -> Self:
        """Add a function or a compiled graph, under its own name or the one given first.

        ``defer`` holds it back until nothing else is left to run. ``destinations`` tells drawings
        and checks where its Commands go. ``writes_only`` has a subgraph pass up what it wrote, not
        its whole state. ``max_concurrency`` limits its calls at one time, over all runs in this process.
        """
        self._changing()
        if not isinstance(node, str):
            if action is not None:
                raise TypeError(f"add_node takes the name first, then the function. {node!r:.60} is not a name.")
            node, action = specs.name_of(node), node
        node = str.__str__(node)  # the value of a string enum
        if node in self.nodes:
            raise ValueError(f"Node {node!r} is already present. Give this one another name: add_node(name, function).")
        if node in RESERVED:
            raise ValueError(f"The name {node!r} is reserved. Give the node another name.")
        if not node or "|" in node or ":" in node:
            raise ValueError(f"{node!r} cannot name a node: a name is not empty, and '|' and ':' are reserved.")
        if writes_only and not is_graph(action):
            raise ValueError(f"writes_only is for a compiled graph, and node {node!r} is not one.")
        call = Action(action, f"Node {node!r}")
        schema = input_schema or specs.input_schema_of(call) or self.state_schema
        self._schema(schema)
        ends = specs.gotos_of(call) if destinations is None else _labelled(destinations)
        if not isinstance(trace_policy, TracePolicy | None):
            raise TypeError(f"trace_policy takes a stepgraph.types.TracePolicy, not {trace_policy!r:.80}.")
        policies = _policies(retry_policy, cache_policy, error_handler, timeout)
        policies.trace_policy = trace_policy
        most = None if max_concurrency is None else whole_limit("max_concurrency", max_concurrency)
        self.nodes[node] = NodeSpec(call, schema, policies, defer, metadata, ends, executor, writes_only, most)
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str, *, join: Any = None) -> Self:
        """Run ``end_key`` after ``start_key`` or, given a list, once after all of them.

        ``join`` names another channel to decide that, such as ``channel("Quorum", k=2)``.
        """
        self._changing()
        sources = [start_key] if isinstance(start_key, str) or callable(start_key) else list(start_key)
        for name in (*sources, end_key):
            if not isinstance(name, str):
                raise TypeError(
                    f"add_edge takes names of nodes, not {name!r:.60}. For several targets, add an edge each."
                )
        *sources, end_key = map(str.__str__, (*sources, end_key))
        if END in sources or end_key == START:
            raise ValueError("END cannot be the start of an edge, and START cannot be its end.")
        if not sources or (join is not None and isinstance(start_key, str)):
            raise ValueError(f"A join into {end_key!r} needs a list of one or more sources.")
        if isinstance(start_key, str):
            self.edges.add((sources[0], end_key))
        else:
            edge = (tuple(sorted(set(sources))), end_key)
            self.waiting_edges.add(edge)
            self._joins[edge] = join
        return self

    def add_conditional_edges(self, source: str, path: Callable[..., Any] | Any, path_map: PathMap = None) -> Self:
        """After ``source``, run what ``path(state)`` returns: names, Sends, END, or keys of ``path_map``."""
        self._changing()
        action = Action(path, f"The router on {source!r}")
        if isinstance(path_map, str):
            raise TypeError(f"path_map is a dict or a list of node names. Write [{path_map!r}].")
        ends: dict[Hashable, str] | None
        if path_map is None:
            ends = specs.routes_of(action)
        else:
            ends = dict(path_map) if isinstance(path_map, Mapping) else {name: name for name in path_map}
        schema = specs.input_schema_of(action)
        if schema is not None:
            self._schema(schema)
        branches = self.branches.setdefault(str.__str__(source), {})
        name = specs.name_of(path).replace("<lambda>", "condition")
        branches[f"{name}_{len(branches) + 1}" if name in branches else name] = BranchSpec(action, schema, ends)
        return self

    def add_sequence(self, nodes: Sequence[Any]) -> Self:
        """Add nodes, or ``(name, node)`` pairs, with an edge from each to the next."""
        if not nodes:
            raise ValueError("add_sequence needs at least one node.")
        previous = None
        for entry in nodes:
            name, action = entry if isinstance(entry, tuple) else (specs.name_of(entry), entry)
            self.add_node(name, action)
            if previous is not None:
                self.add_edge(previous, name)
            previous = name
        return self

    def set_entry_point(self, key: str) -> Self:
        """``add_edge(START, key)``."""
        return self.add_edge(START, key)

    def set_conditional_entry_point(self, path: Callable[..., Any] | Any, path_map: PathMap = None) -> Self:
        """``add_conditional_edges(START, path, path_map)``."""
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        """``add_edge(key, END)``."""
        return self.add_edge(key, END)

    def validate(self, interrupt: Sequence[str] | None = None) -> Self:
        """Check that there is an entry point, and that every name is that of a node."""

        def check(name: Any, also: str | None, where: str) -> None:
            if name != also and name not in self.nodes:
                raise ValueError(
                    f"{where} the unknown node {name!r}. Add it with add_node. {suggest(name, self.nodes)}"
                )

        pairs = sorted({*self.edges, *((source, end) for sources, end in self.waiting_edges for source in sources)})
        for source, target in pairs:
            check(source, START, f"The edge to {target!r} starts at")
            check(target, END, f"The edge from {source!r} ends at")
        for source, branches in self.branches.items():
            check(source, START, "A conditional edge starts at")
            for name, branch in branches.items():
                for target in () if isinstance(branch.ends, Hinted | None) else branch.ends.values():
                    check(target, END, f"The router {name!r} on {source!r} can choose")
        for name, spec in self.nodes.items():
            for target in () if isinstance(spec.ends, Hinted) else spec.ends:
                check(target, END, f"Node {name!r} says that it goes to")
        if START not in self.branches and all(source != START for source, _ in pairs):
            raise ValueError("The graph has no entry point. Add one with add_edge(START, 'first_node').")
        for name in interrupt or ():
            check(name, None, "A breakpoint is set at")
        self.compiled = True
        return self

    def compile(
        self,
        checkpointer: BaseCheckpointSaver | bool | None = None,
        *,
        cache: BaseCache[Any] | None = None,
        store: BaseStore | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        debug: bool = False,
        name: str | None = None,
        transformers: Sequence[Any] | None = None,
        executor: BaseExecutor | str | None = None,
        observers: Sequence[Any] = (),
        registry: Registry | None = None,
        strict: bool = False,
        step_timeout: float | None = None,
        checkpoint_every: int = 1,
        write_order: Literal["name", "registration"] = "name",
        if_busy: IfBusy | None = None,
        lease: float = LEASE,
        migrations: Sequence[Migration] = (),
    ) -> CompiledStateGraph[State, Context, Input, Output]:
        """Make the graph runnable.

        In a subgraph, ``checkpointer=None`` stores each call under the parent's saver, True keeps
        one state across calls, and False stores nothing. ``strict`` raises for an ignored key, write
        or route, and detects in-place edits that a node does not return. ``transformers`` would serve only
        ``stream_events(version="v3")``, which is refused.

        With ``if_busy``, a run holds a lease on its thread, which lapses ``lease`` seconds after its last renewal.
        A second caller is refused ("reject"), takes its turn ("wait"), or stops the first ("interrupt").
        ``migrations`` lists, oldest first, how the graph has changed since threads were stored.
        """
        self.validate()
        return CompiledStateGraph(
            builder=self,
            checkpointer=checkpointer,
            cache=cache,
            store=store,
            interrupt_before_nodes=interrupt_before or (),
            interrupt_after_nodes=interrupt_after or (),
            debug=debug,
            name=name or UNNAMED,
            executor=executor,
            observers=observers,
            registry=registry,
            strict=strict,
            step_timeout=step_timeout,
            checkpoint_every=checkpoint_every,
            write_order=write_order,
            if_busy=if_busy,
            lease=lease,
            migrations=migrations,
        )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            hint = ""
            if not name.startswith("_") and hasattr(CompiledStateGraph, name):
                hint = f" It is only the builder: call graph = builder.compile(), then graph.{name}(...)."
            raise AttributeError(f"A StateGraph has no {name!r}.{hint}")


def _policies(retries: Retries, cache: CachePolicy[Any] | None, handler: Any, timeout: Timeout) -> Policies:
    return Policies(
        None if retries is None else retry_policies(retries),
        checked_cache_policy(cache),
        None if handler is None else Action(handler, "An error handler"),
        TimeoutPolicy.coerce(timeout),
    )


def _labelled(destinations: Mapping[str, str] | Sequence[str]) -> dict[str, str | None]:
    if isinstance(destinations, Mapping):
        return dict(destinations)
    return dict.fromkeys([destinations] if isinstance(destinations, str) else destinations)
