"""Reads and combines configs.

LangGraph finds the running task through LangChain's ambient config. Libraries count on that: they set one
on a thread of their own, and expect a tool to see its own config and not its node's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables import config as langchain

import stepgraph.config
import stepgraph.runtime
from stepgraph.runtime import Runtime
from stepgraph.store.base import BaseStore
from stepgraph_langgraph._names.constants import CONF, CONFIG_KEY_RUNTIME

_RECURSION_LIMIT = 10_007


def _current() -> Mapping[str, Any] | None:
    ambient: Any = langchain.var_child_runnable_config.get()
    if not isinstance(ambient, Mapping):  # langmem leaves a Token.MISSING behind
        ambient = None
    with suppress(RuntimeError):
        node = stepgraph.config.get_config()
        if ambient is None or ambient is node:
            return node
        # A Runnable that the node called without a config may have started from nothing.
        return {**ambient, CONF: {**node[CONF], **(ambient.get(CONF) or {})}}
    return cast("Mapping[str, Any] | None", ambient)


def get_config() -> RunnableConfig:
    """The config of the innermost running node or Runnable."""
    if (config := _current()) is None:
        raise RuntimeError("get_config() was called outside a running node or Runnable.")
    return cast(RunnableConfig, config)


def runtime_in(config: Mapping[str, Any] | None) -> Runtime[Any] | None:
    """The runtime that a config carries, or else that of the running node."""
    if runtime := ((config or {}).get(CONF) or {}).get(CONFIG_KEY_RUNTIME):
        return cast("Runtime[Any]", runtime)
    with suppress(RuntimeError):
        return stepgraph.runtime.get_runtime()
    return None


def _runtime(caller: str) -> Runtime[Any]:
    if (runtime := runtime_in(_current())) is None:
        raise RuntimeError(f"{caller} was called outside a running node, and no ambient config has a Runtime.")
    return runtime


def get_runtime(context_schema: type[Any] | None = None) -> Runtime[Any]:
    """The ``Runtime`` of the running node. ``context_schema`` only informs type checkers."""
    return _runtime("get_runtime()")


def get_store() -> BaseStore | None:
    """The store of the running graph."""
    return _runtime("get_store()").store


def get_stream_writer() -> Callable[[Any], None]:
    """A function that sends its argument to the ``custom`` stream. Outside a node, it drops it."""
    return (runtime_in(cast("Mapping[str, Any]", get_config())) or Runtime()).stream_writer


def merge_configs(*configs: RunnableConfig | None) -> RunnableConfig:
    """Later configs win, but tags and callbacks add up. The ambient config has no part in it."""
    merged: Any = Context().run(langchain.merge_configs, *configs)
    limits = [config["recursion_limit"] for config in configs if config and config.get("recursion_limit")]
    merged.pop("recursion_limit", None)  # it may be LangChain's default
    if limits:
        merged["recursion_limit"] = limits[-1]
    return cast(RunnableConfig, {CONF: {}, **merged})


def ensure_config(*configs: RunnableConfig | None) -> RunnableConfig:
    """These configs on top of the ambient one, with every usual key present."""
    empty: dict[str, Any] = {"tags": [], "metadata": {}, "callbacks": None, "recursion_limit": _RECURSION_LIMIT}
    ambient = dict(_current() or {})
    if any(config and config.get("callbacks") is not None for config in configs):
        ambient.pop("callbacks", None)  # those that were given have inherited them already
    return cast(RunnableConfig, {**empty, **merge_configs(cast(RunnableConfig, ambient), *configs)})


def patch_configurable(config: RunnableConfig | None, patch: Mapping[str, Any]) -> RunnableConfig:
    """A copy with some entries of ``configurable`` changed."""
    given: Any = config or {}
    return cast(RunnableConfig, {**given, CONF: {**(given.get(CONF) or {}), **patch}})


def patch_config(config: RunnableConfig | None, **changes: Any) -> RunnableConfig:
    """A copy with ``callbacks``, ``recursion_limit``, ``max_concurrency``, ``run_name`` or ``configurable`` changed."""
    return langchain.patch_config(ensure_config(config), **changes)
