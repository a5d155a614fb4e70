"""Combines configs, gives a task its own, and picks from one what a checkpoint keeps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stepgraph._names import PULL, PUSH

RECURSION_LIMIT = 10_007
_NO_LIMIT = 2**62
_KNOWN = frozenset(
    {"tags", "metadata", "callbacks", "run_name", "max_concurrency", "recursion_limit", "configurable", "run_id"}
)
_ENGINE = ("__", "checkpoint_", "langgraph_")


def merge(*configs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Later configs win. Tags and callbacks add up, and unknown keys move into ``configurable``."""
    merged: dict[str, Any] = {}
    for config in configs:
        if config is None:
            continue
        if not isinstance(config, Mapping):
            raise TypeError(
                f"config must be a dict such as {{'configurable': {{'thread_id': '1'}}}}, not {config!r:.80}."
            )
        for key, value in config.items():
            if value is None:
                continue
            if key not in _KNOWN:
                merged["configurable"] = {**merged.get("configurable", {}), key: value}
            elif key in ("configurable", "metadata"):
                merged[key] = {**merged.get(key, {}), **value}
            elif key == "tags":
                merged[key] = list(dict.fromkeys((*merged.get(key, ()), *value)))
            elif key == "callbacks" and key in merged:
                merged[key] = _callbacks(merged[key], value)
            elif key in ("recursion_limit", "max_concurrency"):
                merged[key] = whole_limit(key, value)
            else:
                merged[key] = value
    return merged


def whole_limit(key: str, value: Any) -> int:
    """A whole number, also from a float such as 1e3 or infinity."""
    if not (hasattr(value, "__int__") and value >= 1 and (value > _NO_LIMIT or value == int(value))):
        raise ValueError(f"{key} must be a whole number from 1 up, not {value!r}.")
    return int(min(value, _NO_LIMIT))


def _callbacks(earlier: Any, later: Any) -> Any:
    """Each is a list of handlers, or a manager that also knows the enclosing run."""
    if isinstance(earlier, list) and isinstance(later, list):
        return earlier + [handler for handler in later if handler not in earlier]
    if not isinstance(earlier, list) and not isinstance(later, list):
        return later
    manager, handlers = (later.copy(), earlier) if isinstance(earlier, list) else (earlier.copy(), later)
    for handler in handlers:
        manager.add_handler(handler, inherit=True)
    return manager


def users_own(values: Mapping[str, Any] | None) -> dict[str, Any]:
    """Metadata or ``configurable`` without the keys that the engine puts there."""
    return {
        key: value
        for key, value in (values or {}).items()
        if isinstance(key, str) and key != "thread_id" and not key.startswith(_ENGINE)
    }


def thread_id_in(config: Mapping[str, Any]) -> str | None:
    """The thread that a merged config names."""
    thread_id = (config.get("configurable") or {}).get("thread_id")
    return None if thread_id is None else str(thread_id)


def task_path(name: str, place: int) -> tuple[Any, ...]:
    """How a task came to be planned."""
    return (PULL, name) if place < 0 else (PUSH, place, False)


def task_config(
    base: Mapping[str, Any], tags: list[str], metadata: Mapping[str, Any], configurable: Mapping[str, Any]
) -> dict[str, Any]:
    """A run's config, or a calling task's, with a task's own entries on top."""
    inherited = base.get("configurable") or {}
    config, thread = {"callbacks": None, "recursion_limit": RECURSION_LIMIT, **base}, {}
    config.pop("run_id", None)
    config.pop("run_name", None)
    for key in ("thread_id", "checkpoint_id"):
        if inherited.get(key) is not None:
            thread[key] = inherited[key]
    config["tags"] = [*(base.get("tags") or ()), *tags]
    config["metadata"] = {**thread, **(base.get("metadata") or {}), **metadata}
    config["configurable"] = {**inherited, **configurable}
    return config


def stored_metadata(config: Mapping[str, Any]) -> dict[str, Any]:
    """The plain values of a config, by which history can be filtered."""
    found = users_own(config.get("configurable")) | users_own(config.get("metadata"))
    plain = {key: value for key, value in found.items() if type(value) in (str, float, bool)}
    return plain | {key: value for key, value in found.items() if type(value) is int and abs(value) < 2**63}
