"""Lets LangChain drive a graph."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing
from contextvars import ContextVar, copy_context
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from stepgraph.pregel import Pregel

Runnable.register(Pregel)

AFTER_LAST_CHUNK: ContextVar[list[Callable[[], None]] | None] = ContextVar("stepgraph_after_last_chunk", default=None)
"""A graph ends before its last chunks are read, but ``astream_events`` drops those of a chain that has ended."""


class GraphRunnable(Runnable[Any, Any]):
    """Keyword arguments such as ``stream_mode`` and ``context`` go to the graph's own methods."""

    def __init__(self, graph: Any) -> None:
        self.bound = graph
        self.name = graph.name

    def __getattr__(self, name: str) -> Any:
        """Gives ``graph.bind(...)`` and ``graph.with_fallbacks(...)`` such methods as ``get_state``."""
        if name == "bound" or name.startswith("_") or hasattr(Runnable, name):
            raise AttributeError(name)
        return getattr(self.bound, name)

    @property
    def InputType(self) -> Any:
        return self.bound.InputType

    @property
    def OutputType(self) -> Any:
        return self.bound.OutputType

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.bound.get_input_schema(config)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.bound.get_output_schema(config)

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return dict(self.bound.get_input_jsonschema(config))

    def get_output_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return dict(self.bound.get_output_jsonschema(config))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.bound.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self.bound.ainvoke(input, config, **kwargs)

    def _limited(self, config: Any) -> Any:
        """A config with the graph's own recursion limit, in whose place LangChain would put its default of 25."""
        if isinstance(config, Sequence):
            return [self._limited(one) for one in config]
        limit = (self.bound.config or {}).get("recursion_limit")
        return config if limit is None else {"recursion_limit": limit, **(config or {})}

    def batch(self, inputs: list[Any], config: Any = None, **kwargs: Any) -> list[Any]:
        return super().batch(inputs, self._limited(config), **kwargs)

    async def abatch(self, inputs: list[Any], config: Any = None, **kwargs: Any) -> list[Any]:
        return await super().abatch(inputs, self._limited(config), **kwargs)

    def stream_events(
        self, input: Any, config: Any = None, *, version: Any = "v2", transformers: Any = None, **kwargs: Any
    ) -> Any:
        _refuse_v3(version, transformers)
        raise NotImplementedError(f"LangChain has no sync form of {version} events. Use astream_events(), or stream().")

    def astream_events(
        self, input: Any, config: Any = None, *, version: Any = "v2", transformers: Any = None, **kwargs: Any
    ) -> Any:
        _refuse_v3(version, transformers)
        return super().astream_events(input, self._limited(config), version=version, **kwargs)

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


def _refuse_v3(version: str, transformers: Any) -> None:
    if version == "v3" or transformers:
        raise NotImplementedError(
            'Events of version="v3", and the stream transformers that they use, are not supported by stepgraph. '
            'Use stream(stream_mode=[...], version="v2"), or astream_events(version="v2").'
        )
