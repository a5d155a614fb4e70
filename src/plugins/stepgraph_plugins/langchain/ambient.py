"""Gives a graph the config of the LangChain Runnable that it was called in."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from contextvars import Context
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables.config import merge_configs

from stepgraph.config import get_config

_ENGINE_KEYS = ("__", "checkpoint_", "langgraph_")


def users_own(values: Mapping[str, Any] | None) -> dict[str, Any]:
    """Metadata or ``configurable`` without the keys that say where a task is."""
    return {key: value for key, value in (values or {}).items() if not str(key).startswith(_ENGINE_KEYS)}


def under_ambient(config: Mapping[str, Any], ambient: Mapping[str, Any], nested: bool) -> Mapping[str, Any]:
    """What the call itself gave wins over ``ambient``, which wins over what came from an enclosing node."""
    node: Mapping[str, Any] = {}
    if nested:
        with suppress(RuntimeError):  # the call found its node through its config, on a thread of the node's making
            node = get_config()
    if ambient is node:
        return config
    merged = dict(config)
    for part in ("metadata", "configurable"):
        inherited, given, outer = users_own(ambient.get(part)), config.get(part) or {}, node.get(part) or {}
        if "checkpoint_ns" in ambient.get("configurable", ()):
            inherited.pop("thread_id", None)  # inside a node, the engine alone decides which thread a call is on
        own = {key: value for key, value in given.items() if key not in outer or outer[key] is not value}
        merged[part] = {**given, **inherited, **own}
    for limit in ("recursion_limit", "max_concurrency"):
        if limit in ambient and config.get(limit) == node.get(limit):
            merged[limit] = ambient[limit]
    merged["tags"] = list(dict.fromkeys([*(ambient.get("tags") or ()), *(config.get("tags") or ())]))
    merged["callbacks"] = _callbacks(config.get("callbacks"), ambient.get("callbacks"), node.get("callbacks"))
    return merged


def _callbacks(given: Any, ambient: Any, from_node: Any) -> Any:
    if given is from_node:
        return ambient
    if isinstance(given, BaseCallbackManager):  # it holds what it inherited already
        return given
    # In an empty context, since merge_configs fills both of its sides from the ambient config.
    return Context().run(merge_configs, {"callbacks": ambient}, {"callbacks": given}).get("callbacks")
