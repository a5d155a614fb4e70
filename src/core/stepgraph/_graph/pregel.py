"""The graph that users hold: its threads, its explanations and its shape, on top of running it."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Self

from stepgraph._complaints import suggest
from stepgraph._effects import Steps, T, sync
from stepgraph._graph.calling import Config, Invocable
from stepgraph._graph.generics import Context, Input, Output, State
from stepgraph._graph.runnable import RunnableMembers
from stepgraph._lazy import LazyModule
from stepgraph._program.caching import cache_namespace
from stepgraph._program.compiled import program_of
from stepgraph._run.config import merge, thread_id_in
from stepgraph._run.tasks.context import pydantic_types

if TYPE_CHECKING:
    from stepgraph._effects import aio
    from stepgraph._inspect.drawing import Graph
    from stepgraph._inspect.explanation import Explanation
    from stepgraph._inspect.page import TracePage
    from stepgraph._types.runtime import RunControl
    from stepgraph._types.snapshots import StateSnapshot, StateUpdate, ThreadInfo
else:
    aio = LazyModule("stepgraph._effects.aio")


class Pregel(Invocable[State, Context, Input, Output], RunnableMembers):
    """A graph of nodes and channels that runs in supersteps. ``StateGraph.compile`` makes one."""

    def _state(self, config: Config, subgraphs: bool) -> Steps[StateSnapshot]:
        from stepgraph._threads.snapshots import get_state

        return get_state(program_of(self), config, subgraphs)

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread as it stands, or the checkpoint that ``config`` names."""
        return sync.drive(self._state(config, subgraphs))

    async def aget_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """Async ``get_state``."""
        return await aio.drive(self._after_left_streams(config, self._state(config, subgraphs)))

    def _history(
        self, driver: Any, config: Config, filter: Config | None, before: Config | None, limit: int | None
    ) -> Any:
        from stepgraph._threads.snapshots import get_history

        found: deque[StateSnapshot] = deque()
        steps = get_history(program_of(self), config, filter, before, limit, found)
        return driver.iterate(steps if driver is sync else self._after_left_streams(config, steps), found)

    def get_state_history(
        self, config: Config, *, filter: Config | None = None, before: Config | None = None, limit: int | None = None
    ) -> Iterator[StateSnapshot]:
        """The thread's checkpoints whose metadata matches ``filter``, newest first, read as they are needed."""
        return self._history(sync, config, filter, before, limit)  # type: ignore[no-any-return]

    def aget_state_history(
        self, config: Config, *, filter: Config | None = None, before: Config | None = None, limit: int | None = None
    ) -> AsyncIterator[StateSnapshot]:
        """Async ``get_state_history``."""
        return self._history(aio, config, filter, before, limit)  # type: ignore[no-any-return]

    def _update(self, driver: Any, config: Config, supersteps: Sequence[Sequence[Any]]) -> Any:
        from stepgraph._threads.updating import update_state

        steps = update_state(program_of(self), config, supersteps, asynchronous=driver is not sync)
        return driver.drive(steps if driver is sync else self._after_left_streams(config, steps))

    def _after_left_streams(self, config: Config, steps: Steps[T]) -> Steps[T]:
        """On an event loop, these steps after the last save of any stream of the thread that was just left."""
        from stepgraph._effects.abandoned import after_left_streams

        return (yield from after_left_streams(steps, thread_id_in(merge(self.config, config))))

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
        return await self._update(aio, config, supersteps)  # type: ignore[no-any-return]

    def _recovery(self, context: Any, control: RunControl | None, *, asynchronous: bool) -> Steps[list[ThreadInfo]]:
        from stepgraph._threads.recovering import Recovery

        return Recovery(program_of(self), context, control, asynchronous=asynchronous).run()

    def recover(self, *, context: Any = None, control: RunControl | None = None) -> list[ThreadInfo]:
        """Go on with each stalled thread of this graph, and answer each expired question with its default.

        The graph needs a ``name`` and ``if_busy``. ``context`` is that of the runs, or a function that makes it from
        a thread's ``ThreadInfo``. Returns how each thread that it took up stands now. A thread's failure is logged
        to ``stepgraph.recovery``, and does not stop the rest. Any number of processes may call this at once.
        """
        return sync.finish(self._recovery(context, control, asynchronous=False))

    async def arecover(self, *, context: Any = None, control: RunControl | None = None) -> list[ThreadInfo]:
        """Async ``recover``."""
        return await aio.finish(self._recovery(context, control, asynchronous=True))

    def _explain(self, config: Config, node: str, step: int | None) -> Steps[Explanation]:
        from stepgraph._inspect.explaining import explain

        return explain(program_of(self), config, node, step)

    def explain(self, config: Config, node: str, step: int | None = None) -> Explanation:
        """Why a node ran, or did not: at one step, or throughout the thread's latest run."""
        return sync.finish(self._explain(config, node, step))

    async def aexplain(self, config: Config, node: str, step: int | None = None) -> Explanation:
        """Async ``explain``."""
        return await aio.finish(self._after_left_streams(config, self._explain(config, node, step)))

    def _trace(self, config: Config) -> Steps[TracePage]:
        from stepgraph._inspect.page import page_of
        from stepgraph._inspect.tracing import trace

        return page_of((yield from trace(program_of(self), config)))

    def trace(self, config: Config) -> TracePage:
        """The whole thread as one HTML page. It opens at any checkpoint or subgraph that ``config`` names."""
        return sync.finish(self._trace(config))

    async def atrace(self, config: Config) -> TracePage:
        """Async ``trace``."""
        return await aio.finish(self._after_left_streams(config, self._trace(config)))

    def get_graph(self, config: Config | None = None, *, xray: int | bool = False) -> Graph:
        """The nodes and edges, ready to draw. ``xray`` opens subgraphs: all, or that many levels.

        A graph's shape never depends on ``config``.
        """
        from stepgraph._inspect.drawing import graph_of

        return graph_of(program_of(self), xray)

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

    @property
    def InputType(self) -> Any:
        """The type of the input, which is ``dict`` if that is spread over channels."""
        return dict if isinstance(hint := program_of(self).dialect.hint("input"), dict) else hint

    @property
    def OutputType(self) -> Any:
        """The type of the output, which is ``dict`` if that is gathered from channels."""
        return dict if isinstance(hint := program_of(self).dialect.hint("output"), dict) else hint

    def get_input_schema(self, config: Config | None = None) -> Any:
        """A pydantic model of the input, which never depends on ``config``."""
        return pydantic_types("A model").model_of(program_of(self).dialect.hint("input"), f"{self.name}Input")

    def get_output_schema(self, config: Config | None = None) -> Any:
        """A pydantic model of the output, which never depends on ``config``."""
        return pydantic_types("A model").model_of(program_of(self).dialect.hint("output"), f"{self.name}Output")

    def get_input_jsonschema(self, config: Config | None = None) -> dict[str, Any]:
        """The JSON schema of the input, which never depends on ``config``. Needs pydantic."""
        dialect = program_of(self).dialect
        return dialect.as_input(_json_schema(dialect.hint("input"), f"{self.name}Input"))

    def get_output_jsonschema(self, config: Config | None = None) -> dict[str, Any]:
        """The JSON schema of the output, which never depends on ``config``. Needs pydantic."""
        return _json_schema(program_of(self).dialect.hint("output"), f"{self.name}Output")

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        """The JSON schema of the context, if the graph declares one. Needs pydantic."""
        return None if self.context_schema is None else _json_schema(self.context_schema, f"{self.name}Context")


def _json_schema(hint: Any, title: str) -> dict[str, Any]:
    return pydantic_types("A JSON schema").json_schema(hint, title)  # type: ignore[no-any-return]
