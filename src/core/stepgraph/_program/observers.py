"""Checks users' observers, and adapters, against the event hooks."""

from __future__ import annotations

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any

import pluggy

from stepgraph._complaints import suggest
from stepgraph._program.actions import parameters
from stepgraph._registry.hooks import Events
from stepgraph.errors import PluginError

_EVENTS = [name for name in vars(Events) if name.startswith("stepgraph_")]


class _Manager(pluggy.PluginManager):
    """Takes an observer's ``stepgraph_*`` methods as hooks, marked or not."""

    def parse_hookimpl_opts(self, plugin: Any, name: str) -> Any:
        return (super().parse_hookimpl_opts(plugin, name) or {}) if name in _EVENTS else None


def _direct(hook: pluggy.HookCaller) -> Callable[..., Any]:
    """An observer has one method for a hook, so where that is a plain one, pluggy's loop over many can be spared."""
    first, *others = hook.get_hookimpls()
    if others or first.wrapper or first.hookwrapper or first.kwargnames:
        return hook
    function, names = first.function, first.argnames
    return lambda **arguments: function(*map(arguments.__getitem__, names))


class Observer:
    """One observer, checked against the event hooks."""

    def __init__(self, observer: object) -> None:
        self.plugin: Any = observer
        name = type(observer).__name__
        if isinstance(observer, type):
            raise PluginError(f"observers takes instances: write {observer.__name__}().")
        manager = _Manager("stepgraph")
        manager.add_hookspecs(Events)
        try:
            manager.register(observer)
        except pluggy.PluginValidationError as error:
            raise PluginError(f"The observer {name} does not match stepgraph's hooks: {error}") from error
        for method in dir(observer):
            if method.startswith("stepgraph_") and method not in _EVENTS and method != "stepgraph_observers":
                raise PluginError(f"The observer {name} has {method}, which is not a hook. {suggest(method, _EVENTS)}")
            if method in _EVENTS and iscoroutinefunction(getattr(observer, method)):
                raise PluginError(f"{name}.{method} is async, but hooks are never awaited. Make it a plain method.")
            if method in _EVENTS and any(p.kind is p.KEYWORD_ONLY for p in parameters(getattr(observer, method))):
                raise PluginError(
                    f"{name}.{method} has a keyword-only parameter, which pluggy cannot fill. Drop the *."
                )
        callers = {event: getattr(manager.hook, event) for event in _EVENTS}
        self.hooks = {
            name[len("stepgraph_") :]: _direct(call) for name, call in callers.items() if call.get_hookimpls()
        }
        if not self.hooks:
            raise PluginError(f"{name} is not an observer: it has no method such as stepgraph_task_end.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Observer) and other.plugin is self.plugin

    def __hash__(self) -> int:
        return id(self.plugin)
