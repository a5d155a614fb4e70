"""The methods that users call on a graph. Each hands a generator to one of the two drivers."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Mapping, Sequence
from copy import copy
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Self

from stepgraph._compile.generics import Context, Input, Output, State, Typed
from stepgraph._effects import Steps, sync
from stepgraph._names import INTERRUPT, suggest
from stepgraph._run.configs import merge
from stepgraph._run.loop import execute
from stepgraph._run.policies import cache_namespace
from stepgraph._run.program import Breakpoints, Keys, Program, StreamMode, View
from stepgraph._run.run import Durability, Run
from stepgraph._run.streams import Sink, checked_modes

if TYPE_CHECKING:
    from stepgraph._inspect.drawing import Graph
    from stepgraph._inspect.explanation import Explanation
    from stepgraph._types.runtime import RunControl
    from stepgraph._types.snapshots import StateSnapshot, StateUpdate

Config = Mapping[str, Any]
Modes = StreamMode | Sequence[StreamMode]
Version = Literal["v1", "v2"]


@cache
def _aio() -> Any:
    from stepgraph._effects import aio

    return aio


class Pregel(Program, Typed[State, Context, Input, Output]):
    """A graph of nodes and channels that runs in supersteps. ``StateGraph.compile`` makes one."""

    def _prepare(
        self,
        driver: Any,
        config: Config | None,
        keys: Keys | None,
        streaming: bool,
        modes: Modes,
        printed: Modes,
        subgraphs: bool,
        debug: bool | None,
        version: Version,
    ) -> Run:
        if version not in ("v1", "v2"):
            raise ValueError(f"version must be 'v1' or 'v2', not {version!r}.")
        run = Run(self, config, driver, self._views[streaming] if keys is None else View(self, keys))
        if self.debug if debug is None else debug:
            printed = [*checked_modes(printed), "values", "updates"]  # type: ignore[list-item]
        if streaming or modes != "values":
            run.stream_to(Sink(modes, checked_modes(printed), subgraphs, version))
        elif printed:
            run.stream_to(Sink((), checked_modes(printed), subgraphs, version))
        return run

    def _outcome(self, run: Run, version: Version) -> Any:
        output, interrupts = run.output, run.interrupts or ()
        if version == "v2":
            from stepgraph._types.snapshots import GraphOutput

            return GraphOutput({} if interrupts and output is None else self._typed(output, "output"), interrupts)
        if interrupts:
            return {**(output if isinstance(output, dict) else {}), INTERRUPT: list(interrupts)}
        return output

    def invoke(
        self,
        input: Any,
        config: Config | None = None,
        *,
        context: Context | Mapping[str, Any] | None = None,
        stream_mode: Modes = "values",
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Version = "v1",
    ) -> Any:
        """Run to the end, or to a pause, and return the output.

        ``input`` is new input, a ``Command``, or None to go on where the thread stands. A run that
        paused on questions has them under ``"__interrupt__"``. With a ``stream_mode`` other than
        "values", the result is the list of that stream's chunks.
        """
        run = self._prepare(sync, config, output_keys, False, stream_mode, print_mode, subgraphs, debug, version)
        run.configure(context, interrupt_before, interrupt_after, durability, control)
        error = sync.finish(execute(run, input))
        if error is not None:
            raise error
        return self._outcome(run, version) if stream_mode == "values" else _chunks(run)

    async def ainvoke(
        self,
        input: Any,
        config: Config | None = None,
        *,
        context: Context | Mapping[str, Any] | None = None,
        stream_mode: Modes = "values",
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Version = "v1",
    ) -> Any:
        """Async ``invoke``. Async nodes run on the event loop, and plain ones on threads."""
        run = self._prepare(_aio(), config, output_keys, False, stream_mode, print_mode, subgraphs, debug, version)
        run.configure(context, interrupt_before, interrupt_after, durability, control)
        error = await _aio().finish(execute(run, input))
        if error is not None:
            raise error
        return self._outcome(run, version) if stream_mode == "values" else _chunks(run)

    def stream(
        self,
        input: Any,
        config: Config | None = None,
        *,
        context: Context | Mapping[str, Any] | None = None,
        stream_mode: Modes | None = None,
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Version = "v1",
    ) -> Generator[Any, None, None]:
        """Run as the result is read, yielding chunks. Closing it stops the run, which can resume.

        A list of modes gives ``(mode, chunk)``. ``subgraphs=True`` includes their chunks, with the
        namespace in front. ``version="v2"`` always gives ``{"type", "ns", "data"}``.
        """
        modes = self.stream_mode if stream_mode is None else stream_mode
        run = self._prepare(sync, config, output_keys, True, modes, print_mode, subgraphs, debug, version)
        run.configure(context, interrupt_before, interrupt_after, durability, control)
        assert run.sink is not None
        return sync.iterate(execute(run, input), run.sink.chunks)

    def astream(
        self,
        input: Any,
        config: Config | None = None,
        *,
        context: Context | Mapping[str, Any] | None = None,
        stream_mode: Modes | None = None,
        print_mode: Modes = (),
        output_keys: Keys | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
        durability: Durability | None = None,
        control: RunControl | None = None,
        subgraphs: bool = False,
        debug: bool | None = None,
        version: Version = "v1",
    ) -> AsyncGenerator[Any, None]:
        """Async ``stream``."""
        modes = self.stream_mode if stream_mode is None else stream_mode
        run = self._prepare(_aio(), config, output_keys, True, modes, print_mode, subgraphs, debug, version)
        run.configure(context, interrupt_before, interrupt_after, durability, control)
        assert run.sink is not None
        return _aio().iterate(execute(run, input), run.sink.chunks)  # type: ignore[no-any-return]

    def _state(self, config: Config, subgraphs: bool) -> Steps[StateSnapshot]:
        from stepgraph._run.snapshots import get_state

        return get_state(self, config, subgraphs)

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread as it stands, or the checkpoint that ``config`` names."""
        return sync.drive(self._state(config, subgraphs))

    async def aget_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """Async ``get_state``."""
        return await _aio().drive(self._state(config, subgraphs))  # type: ignore[no-any-return]

    def _history(
        self, driver: Any, config: Config, filter: Config | None, before: Config | None, limit: int | None
    ) -> Any:
        from stepgraph._run.snapshots import get_history

        found: deque[StateSnapshot] = deque()
        return driver.iterate(get_history(self, config, filter, before, limit, found), found)

    def get_state_history(
        self, config: Config, *, filter: Config | None = None, before: Config | None = None, limit: int | None = None
    ) -> Iterator[StateSnapshot]:
        """The thread's checkpoints whose metadata matches ``filter``, newest first, read as they are needed."""
        return self._history(sync, config, filter, before, limit)  # type: ignore[no-any-return]

    def aget_state_history(
        self, config: Config, *, filter: Config | None = None, before: Config | None = None, limit: int | None = None
    ) -> AsyncIterator[StateSnapshot]:
        """Async ``get_state_history``."""
        return self._history(_aio(), config, filter, before, limit)  # type: ignore[no-any-return]

    def _update(self, driver: Any, config: Config, supersteps: Sequence[Sequence[Any]]) -> Any:
        from stepgraph._run.updating import update_state

        return driver.drive(update_state(self, config, supersteps, driver))

    def update_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        """Store a step in which ``as_node``, by default the last to run, returned ``values``."""
        return self.bulk_update_state(config, [[(values, as_node, task_id)]])

    async def aupdate_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        """Async ``update_state``."""
        return await self.abulk_update_state(config, [[(values, as_node, task_id)]])

    def bulk_update_state(
        self, config: Config, supersteps: Sequence[Sequence[StateUpdate | tuple[Any, ...]]]
    ) -> dict[str, Any]:
        """``update_state`` for several steps, each of several nodes. Returns the last checkpoint's config."""
        return self._update(sync, config, supersteps)  # type: ignore[no-any-return]

    async def abulk_update_state(
        self, config: Config, supersteps: Sequence[Sequence[StateUpdate | tuple[Any, ...]]]
    ) -> dict[str, Any]:
        """Async ``bulk_update_state``."""
        return await self._update(_aio(), config, supersteps)  # type: ignore[no-any-return]

    def _explain(self, config: Config, node: str, step: int | None) -> Steps[Explanation]:
        from stepgraph._inspect.explaining import explain

        return explain(self, config, node, step)

    def explain(self, config: Config, node: str, step: int | None = None) -> Explanation:
        """Why a node ran, or did not: at one step, or throughout the thread's latest run."""
        return sync.finish(self._explain(config, node, step))

    async def aexplain(self, config: Config, node: str, step: int | None = None) -> Explanation:
        """Async ``explain``."""
        return await _aio().finish(self._explain(config, node, step))  # type: ignore[no-any-return]

    def get_graph(self, config: Config | None = None, *, xray: int | bool = False) -> Graph:
        """The nodes and edges, ready to draw. ``xray`` opens subgraphs: all, or that many levels.

        A graph's shape never depends on ``config``.
        """
        from stepgraph._inspect.drawing import graph_of

        return graph_of(self, xray)

    async def aget_graph(self, config: Config | None = None, *, xray: int | bool = False) -> Graph:
        """Async ``get_graph``."""
        return self.get_graph(config, xray=xray)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return {**self.get_graph()._repr_mimebundle_(**options), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} of {len(self.nodes)} nodes>"

    def get_subgraphs(self, *, namespace: str | None = None, recurse: bool = False) -> Iterator[tuple[str, Pregel]]:
        """Each node that holds a graph, with that graph. ``namespace`` picks one, such as ``"a|b"``."""
        for name, node in self.nodes.items():
            graph = next((graph for graph in node.subgraphs if graph is not self), None)
            if not isinstance(graph, Pregel):
                continue
            if namespace in (None, name):
                yield name, graph
            if recurse and (namespace is None or namespace.startswith(f"{name}|")):
                rest = namespace and namespace[len(name) + 1 :]
                for path, inner in graph.get_subgraphs(namespace=rest, recurse=True):
                    yield f"{name}|{path}", inner

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, Pregel]]:
        """Async ``get_subgraphs``."""
        for found in self.get_subgraphs(namespace=namespace, recurse=recurse):
            yield found

    def _cached_under(self, nodes: Sequence[str] | None) -> list[tuple[str, ...]]:
        if self.cache is None:
            raise ValueError("This graph has no cache to clear. Use compile(cache=...).")
        for name in nodes or ():
            if name not in self.nodes:
                raise ValueError(f"There is no node {name!r}. {suggest(name, self.nodes)}")
        return [cache_namespace(name, self.nodes[name].bound) for name in nodes or self.nodes]

    def clear_cache(self, nodes: Sequence[str] | None = None) -> None:
        """Forget the cached results of these nodes, or of all."""
        namespaces = self._cached_under(nodes)
        self.cache.clear(namespaces)  # type: ignore[union-attr]

    async def aclear_cache(self, nodes: Sequence[str] | None = None) -> None:
        """Async ``clear_cache``."""
        namespaces = self._cached_under(nodes)
        await self.cache.aclear(namespaces)  # type: ignore[union-attr]

    def copy(self, update: Mapping[str, Any] | None = None) -> Self:
        """The same graph with some attributes changed, as in ``copy({"checkpointer": saver})``."""
        twin = copy(self)
        twin.nodes = {name: copy(node) for name, node in self.nodes.items()}
        for name, value in (update or {}).items():
            if name.startswith("_") or name not in vars(self):
                known = [name for name in vars(self) if not name.startswith("_")]
                raise TypeError(f"A graph has no option {name!r}. {suggest(name, known)}")
            setattr(twin, name, value)
        twin.validate()
        return twin

    def with_config(self, config: Config | None = None, **kwargs: Any) -> Self:
        """The same graph, with a config under that of each call."""
        twin = copy(self)
        twin.config = merge(self.config, config, kwargs)
        return twin

    def as_runnable(self) -> Any:
        """The graph as a LangChain ``Runnable``. Needs the ``langchain`` extra."""
        return self.registry.get("adapters", "langchain_core")().runnable(self)

    def _hint(self, side: Literal["input", "output"]) -> Any:
        """The type of the graph's input or output."""
        keys = self.input_channels if side == "input" else self.output_channels
        types = {
            name: getattr(spec, "UpdateType" if side == "input" else "ValueType", Any)
            for name, spec in self.channels.items()
        }
        return types[keys] if isinstance(keys, str) else {name: types[name] for name in keys}

    def get_input_jsonschema(self, config: Config | None = None) -> dict[str, Any]:
        """The JSON schema of the input, which never depends on ``config``. Needs pydantic."""
        return _json_schema(self._hint("input"), f"{self.name}Input")

    def get_output_jsonschema(self, config: Config | None = None) -> dict[str, Any]:
        """The JSON schema of the output, which never depends on ``config``. Needs pydantic."""
        return _json_schema(self._hint("output"), f"{self.name}Output")

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        """The JSON schema of the context, if the graph declares one. Needs pydantic."""
        return None if self.context_schema is None else _json_schema(self.context_schema, f"{self.name}Context")


def _chunks(run: Run) -> list[Any]:
    return list(run.sink.chunks) if run.sink else []


def _json_schema(hint: Any, title: str) -> dict[str, Any]:
    from stepgraph._run.context import pydantic_types

    return pydantic_types("A JSON schema").json_schema(hint, title)  # type: ignore[no-any-return]
