"""Finds the graphs that a node's code refers to, so that their state can be read and drawn."""

from __future__ import annotations

import dis
import inspect
from collections import deque
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from stepgraph._program.actions import is_graph
from stepgraph._program.captured import names_in

_DEEPEST = 4


def graphs_in(target: Any) -> list[Any]:
    """Follows closures, globals, defaults and attributes that the code names. Runs none of it."""
    found: list[Any] = []
    seen: dict[int, Any] = {}
    todo: deque[tuple[Any, set[str], int]] = deque([(target, set(), 0)])
    while todo:
        value, names, depth = todo.popleft()
        if id(value) in seen or isinstance(value, (type, str, bytes, int, float)) or value is None:
            continue
        seen[id(value)] = value
        if is_graph(value):
            found.append(value)
        elif depth < _DEEPEST:
            names, reached = _reached(value, names)
            todo.extend((item, names, depth + 1) for item in reached)
    return found


def _globals(code: CodeType) -> list[str]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return own + [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _globals(inner)]


def _reached(value: Any, names: set[str]) -> tuple[set[str], list[Any]]:
    if isinstance(value, partial):
        return names, [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
        return names_in(value.__func__.__code__), [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        names = names_in(value.__code__)
        reached = [value.__globals__.get(name) for name in _globals(value.__code__)]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                reached.append(cell.cell_contents)
        return names, [*reached, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    call = inspect.getattr_static(type(value), "__call__", None)
    if isinstance(call, FunctionType):
        names = names | names_in(call.__code__)
    # Wrappers from other libraries keep the function that they wrap under one of these names.
    wanted = sorted(names | {"func", "afunc", "bound", "coroutine", "first", "last"})
    steps = inspect.getattr_static(value, "middle", None)  # of a chain of Runnables
    reached = [inspect.getattr_static(value, name, None) for name in wanted]
    return names, reached + steps if type(steps) is list else reached
