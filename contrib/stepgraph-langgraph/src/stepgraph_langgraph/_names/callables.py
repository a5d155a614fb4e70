"""The Runnable in which libraries wrap a node's sync and async functions, and which they extend."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from stepgraph.runtime import Runtime
from stepgraph_langgraph._names.configs import ensure_config, runtime_in

_FROM_RUNTIME = {"store": "store", "writer": "stream_writer", "previous": "previous"}


class RunnableCallable(Runnable[Any, Any]):
    """Calls ``func`` or ``afunc`` with the input and ``kwargs``, and fills in the parameters that a node may have.

    ``trace`` gives the call a run of its own in callbacks. With ``recurse``, a Runnable that is returned
    is invoked in turn. With ``explode_args``, the input is ``(args, kwargs)``.
    """

    def __init__(
        self,
        func: Callable[..., Any] | None,
        afunc: Callable[..., Awaitable[Any]] | None = None,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
        trace: bool = True,
        recurse: bool = True,
        explode_args: bool = False,
        **kwargs: Any,
    ) -> None:
        if (either := func or afunc) is None:
            raise ValueError("RunnableCallable needs a sync function, an async one, or both.")
        own_name = getattr(either, "__name__", None)
        self.name = name or (None if own_name == "<lambda>" else own_name)
        self.func, self.afunc, self.tags, self.kwargs = func, afunc, tags, kwargs
        self.trace, self.recurse, self.explode_args = trace, recurse, explode_args
        self._wants, self._awants = _wanted(func), _wanted(afunc or func)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.get_name()!r}>"

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if (func := self.func) is None:
            raise TypeError(
                f"{self.get_name()!r} has no synchronous function, only an async one. Use ainvoke() or astream()."
            )

        def call(value: Any, config: Any) -> Any:
            return self._call(func, self._wants, value, config, kwargs)

        config = ensure_config() if config is None else config
        result = self._call_with_config(call, input, self._tagged(config)) if self.trace else call(input, config)
        return result.invoke(input, config) if self.recurse and isinstance(result, Runnable) else result

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if (afunc := self.afunc) is None:
            return self.invoke(input, config, **kwargs)  # on the event loop, as libraries expect of their hooks

        async def call(value: Any, config: Any) -> Any:
            return await self._call(afunc, self._awants, value, config, kwargs)

        config = ensure_config() if config is None else config
        result = await (
            self._acall_with_config(call, input, self._tagged(config)) if self.trace else call(input, config)
        )
        return await result.ainvoke(input, config) if self.recurse and isinstance(result, Runnable) else result

    def _tagged(self, config: RunnableConfig) -> RunnableConfig:
        return {**config, "tags": [*(config.get("tags") or ()), *self.tags]} if self.tags else config

    def _call(
        self, function: Any, wants: dict[str, bool], value: Any, config: RunnableConfig, extra: dict[str, Any]
    ) -> Any:
        args, named = value if self.explode_args else ((value,), dict[str, Any]())
        given = {**self.kwargs, **named, **extra}
        runtime = runtime_in(config) if wants else None
        for name, required in wants.items():
            if name in given:
                continue
            if name == "config":
                given[name] = config
            elif runtime is not None:
                given[name] = runtime if name == "runtime" else getattr(runtime, _FROM_RUNTIME[name])
            elif name == "writer":
                given[name] = Runtime[None]().stream_writer
            elif required:
                raise ValueError(f"{self.get_name()!r} takes {name!r}, which only a running graph gives. Pass {name}=.")
        return function(*args, **given)


def _wanted(function: Callable[..., Any] | None) -> dict[str, bool]:
    """The parameters after the first that are filled in, and whether each must be."""
    bound = function.keywords if isinstance(function, partial) else {}
    return {
        one.name: one.default is one.empty
        for one in (list(inspect.signature(function).parameters.values())[1:] if function else ())
        if one.name in ("config", "runtime", *_FROM_RUNTIME)
        and one.name not in bound
        and one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)
    }
