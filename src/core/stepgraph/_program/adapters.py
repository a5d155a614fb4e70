"""Adapters: their base class, and which of them act on a graph's runs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from stepgraph._registry.entries import adapter_names
from stepgraph._registry.registry import Registry, default_registry, handed_in, is_blocked
from stepgraph.errors import PluginError

if TYPE_CHECKING:
    from stepgraph._program.observers import Observer


class BaseAdapter:
    """Makes runs part of another framework. It has that framework's module name, and acts once that is imported.

    One instance serves every run, on any thread. It may also have an observer's ``stepgraph_*`` methods,
    which are called for the runs that it adopts and for their subgraphs.
    """

    spare_keys: Collection[str] = ()
    """Keys that the framework writes whether or not a state has them. Dropping one is then no cause for a warning."""
    config_variable: ContextVar[Any] | None = None
    """In the runs that it adopts, each node and router finds its config in this too."""

    def adopt(self, config: Mapping[str, Any], stream_modes: frozenset[str], nested: bool) -> Mapping[str, Any] | None:
        """A run is starting. Return the config that it is to run with, or None to stay out of it."""
        return None

    def observes(self, config: Mapping[str, Any], stream_modes: frozenset[str]) -> bool:
        """Whether its ``stepgraph_*`` methods have work to do in a run that it has adopted with this config."""
        return True

    def configurable(self, task: Any) -> Mapping[str, Any]:
        """Entries for the ``configurable`` of one attempt's config, given its ``TaskHandle``.

        It is asked only if something reads that config. Each key starts with ``__``, which keeps it out
        of stored metadata and away from remote workers.
        """
        return {}

    def keep_alive(self, progress: Callable[[], None]) -> None:
        """A task with an idle timeout starts in the current context. Call ``progress`` when the framework is active."""

    def relayed(self, config: Mapping[str, Any], mode: str, chunk: Any) -> None:
        """A remote worker has streamed a chunk for the task that has this config."""


class Adapter(NamedTuple):
    """An adapter that is loaded."""

    plugin: Any
    observer: Observer | None
    """None if it takes no events."""
    adds_entries: bool
    """Whether it has a ``configurable`` of its own."""


_USED: dict[str, Adapter] = {}
_LOADED: WeakKeyDictionary[Registry, dict[str, Adapter | None]] = WeakKeyDictionary()
_NAMES: WeakKeyDictionary[Registry, list[str]] = WeakKeyDictionary()


def use_adapter(name: str) -> None:
    """Turn an installed adapter on, for every graph of this process. Raises ``PluginError`` if it cannot be loaded."""
    module = name.rpartition(":")[2]
    if module not in _USED and module not in adapter_names():
        _USED[module] = _made(default_registry(), name)
        _NAMES.clear()


def adapters_in_use(registry: Registry, *, built_in_too: bool = False) -> list[Adapter]:
    """Those whose frameworks are imported. With ``built_in_too``, also built-in ones whose framework is not yet."""
    if (names := _NAMES.get(registry)) is None:
        offered = dict.fromkeys([*adapter_names(), *handed_in(registry, "adapters"), *_USED])
        names = _NAMES[registry] = [name for name in offered if not is_blocked(registry, name)]
    in_use = []
    for name in names:
        if (name in sys.modules or (built_in_too and name in adapter_names())) and (found := adapter(registry, name)):
            in_use.append(found)
    return in_use


def adapter(registry: Registry, name: str) -> Adapter | None:
    """None for a built-in one that is blocked, or whose framework is not installed."""
    loaded = _LOADED.setdefault(registry, {})
    return loaded[name] if name in loaded else loaded.setdefault(name, _load(registry, name))


def _load(registry: Registry, name: str) -> Adapter | None:
    if name in handed_in(registry, "adapters"):
        return _made(registry, name)
    try:
        return _USED.get(name) or _made(registry, name)
    except PluginError:
        return None


def _made(registry: Registry, name: str) -> Adapter:
    plugin = registry.get("adapters", name)()
    if not isinstance(plugin, BaseAdapter):
        raise PluginError(f"The adapter {name!r} must subclass stepgraph.adapters.BaseAdapter.")
    adds_entries = getattr(plugin.configurable, "__func__", None) is not BaseAdapter.configurable
    if not any(method.startswith("stepgraph_") for method in dir(plugin)):
        return Adapter(plugin, None, adds_entries)
    from stepgraph._program.observers import Observer

    return Adapter(plugin, Observer(plugin), adds_entries)
