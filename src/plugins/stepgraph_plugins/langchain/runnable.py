"""Lets LangChain drive a graph."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from contextvars import ContextVar, copy_context
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

AFTER_LAST_CHUNK: ContextVar[list[Callable[[], None]] | None] = ContextVar("stepgraph_after_last_chunk", default=None)
"""A graph ends before its last chunks are read, but ``astream_events`` drops those of a chain that has ended."""


class GraphRunnable(Runnable[Any, Any]):
    """Keyword arguments such as ``stream_mode`` and ``context`` go to the graph's own methods."""

    def __init__(self, graph: Any) -> None:
        self.bound = graph
        self.name = graph.name

    @property
    def InputType(self) -> Any:
        return getattr(getattr(self.bound, "builder", None), "input_schema", Any)

    @property
    def OutputType(self) -> Any:
        return getattr(getattr(self.bound, "builder", None), "output_schema", Any)

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return dict(self.bound.get_input_jsonschema(config))

    def get_output_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return dict(self.bound.get_output_jsonschema(config))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.bound.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self.bound.ainvoke(input, config, **kwargs)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        yield from self.bound.stream(input, config, **kwargs)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        later: list[Callable[[], None]] = []
        context = copy_context()
        context.run(AFTER_LAST_CHUNK.set, later)
        try:
            async with aclosing(context.run(self.bound.astream, input, config, **kwargs)) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            for call in later:
                call()
