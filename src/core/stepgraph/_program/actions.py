"""Users' code as the engine calls it: a function, a coroutine function, a graph, or anything with ``invoke``."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

from stepgraph._signatures import signature

# A parameter's name, and a word that its annotation has if it asks for ours.
_INJECTED = {
    "config": "Config",
    "runtime": "Runtime",
    "writer": "Writer",
    "store": "Store",
    "previous": "",
    "error": "NodeError",
}


def is_graph(candidate: object) -> bool:
    """Whether this is a compiled graph."""
    return hasattr(type(candidate), "__stepgraph_graph__")


def is_async(function: Any) -> bool:
    """Whether calling this gives a coroutine, as far as can be told without calling it."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def parameters(function: Any) -> list[inspect.Parameter]:
    """A callable's parameters; none for a built-in that does not publish them."""
    try:
        return list(signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def injected(function: Any, skip: int) -> tuple[tuple[str, str], ...]:
    """``(parameter, what it gets)`` for those after the first ``skip`` that the engine fills in."""
    bound = function.keywords if isinstance(function, partial) else {}
    found = []
    for parameter in parameters(function)[skip:]:
        name, hint = parameter.name, str(parameter.annotation)
        if name in bound or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            continue
        if "NodeError" in hint:
            found.append((name, "error"))
        elif name in _INJECTED and (
            parameter.default is parameter.empty
            or (parameter.annotation is parameter.empty and name != "error")
            or _INJECTED[name] in hint
            or (parameter.default is None and name in ("config", "writer"))
        ):
            found.append((name, name))
    return tuple(found)


class Action:
    """A node's or a router's code, with the parameters that it wants filled in."""

    __slots__ = (
        "__weakref__", "_captured", "asynchronous", "complete", "is_graph", "synchronous", "target", "then", "wants",
    )  # fmt: skip

    def __init__(self, target: Any, what: str = "A node", *, skip: int = 1) -> None:
        self.target, self.is_graph = target, is_graph(target)
        self._captured: str | None = None
        self.complete = target.stepgraph_complete if hasattr(type(target), "stepgraph_complete") else None
        """``(arg, read_state) -> input``, with which a node fills in a Send that was kept small for storage."""
        self.synchronous: Callable[..., Any] | None = None
        self.asynchronous: Callable[..., Any] | None = None
        self.wants: tuple[tuple[str, str], ...] = ()
        self.then: Action | None = None
        """Is called with this one's result."""
        if methods := _invoke_methods(target):
            self.synchronous, self.asynchronous = methods
            # A graph finds its parent task by itself, so no config need be built for it.
            self.wants = () if self.is_graph else (("config", "config"),)
        elif callable(target):
            self.wants = injected(target, skip)
            if is_async(target):
                self.asynchronous = target
            else:
                self.synchronous = target
        else:
            hint = " Call .compile() on it first." if hasattr(target, "compile") else ""
            raise TypeError(f"{what} must be a function or a compiled graph, not {type(target).__name__}.{hint}")

    @property
    def captured(self) -> str:
        """The data that the target holds, as it was when first asked for. It is part of each cache key."""
        if self._captured is None:
            from stepgraph._program.captured import captured

            self._captured = captured(self.target)
        return self._captured

    def followed_by(self, later: Action) -> Action:
        """An action that calls this one, and then the other with its result."""
        chain = copy(self)
        chain.then = self.then.followed_by(later) if self.then else later
        return chain

    @property
    def needs_loop(self) -> bool:
        """Whether only an async run can call it."""
        return self.synchronous is None or (self.then is not None and self.then.needs_loop)


def _invoke_methods(target: Any) -> tuple[Any, Any] | None:
    """``invoke`` and ``ainvoke``, if the target is to be called through those."""
    mock = sys.modules.get("unittest.mock")
    if mock and isinstance(target, mock.NonCallableMock):
        # A mock makes up whatever it is asked for, so only what its test has set up counts.
        plain, awaited = (getattr(target, name) if name in dir(target) else None for name in ("invoke", "ainvoke"))
        if awaited is not None and not is_async(awaited):
            plain, awaited = awaited if plain is None else plain, None
        return None if plain is None and awaited is None else (plain, awaited)
    if hasattr(target, "invoke") and hasattr(target, "ainvoke") and not isinstance(target, type):
        return target.invoke, target.ainvoke
    return None
