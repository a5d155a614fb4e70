"""Describes the data that a closure, partial or bound object holds, so that two of them never share a cache entry.

The description is the same in every process. It leaves out what the code itself changes, such as a
counter or a log of calls, and has only the class of an object whose data cannot be seen.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_DEEPEST = 6
_SCALARS = (str, bytes, int, float, complex, range, Enum, type(None))
_VALUE_MODULES = frozenset({"datetime", "decimal", "fractions", "ipaddress", "pathlib", "re", "uuid", "zoneinfo"})
_MUTATORS = frozenset({"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popleft"}) | {
    "remove",
    "setdefault",
    "update",
}
_LOADS = ("LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "LOAD_FAST")


def captured(target: Any) -> str:
    """The description, which is empty for a function that holds nothing."""
    found = _held(target, _DEEPEST, set())
    return repr(found) if found else ""


def _describe(value: Any, levels: int, changed: set[str]) -> Any:
    kind = type(value)
    if isinstance(value, _SCALARS) or kind.__module__.partition(".")[0] in _VALUE_MODULES:
        return kind.__name__, hex(value) if kind is int else repr(value)
    if isinstance(value, (type, ModuleType)):
        return getattr(value, "__module__", ""), getattr(value, "__qualname__", value.__name__)
    name = getattr(value, "__qualname__", "") if callable(value) else ""
    name = f"{kind.__qualname__} {name if isinstance(name, str) else ''}"
    if isinstance(value, FunctionType) and value.__name__ == "<lambda>":
        name += f":{value.__code__.co_firstlineno}:{value.__code__.co_code.hex()}"
    if not levels:
        return name
    if isinstance(value, (tuple, list, set, frozenset, dict)):
        parts = [_describe(item, levels - 1, changed) for item in (value.items() if isinstance(value, dict) else value)]
        return name, sorted(parts, key=repr) if isinstance(value, (set, frozenset)) else parts
    return name, _held(value, levels - 1, changed)


def _held(value: Any, levels: int, changed: set[str]) -> list[Any]:
    """What a function or an object holds. ``changed`` has the names that the code around it changes."""
    named: Mapping[str, Any]
    if isinstance(value, partial):
        changed, named = changed | _changed_by(value.func), {"": value.func, **value.keywords}
        code = getattr(value.func, "__code__", None)
        names = [*(code.co_varnames[: code.co_argcount] if code else ()), *map(str, range(len(value.args)))]
        named = {**named, **dict(zip(names, value.args, strict=False))}
    elif isinstance(value, MethodType):
        changed, named = changed | _changed_by(value.__func__), {"": value.__self__}
    elif isinstance(value, FunctionType):
        changed, named = changed | _changed_by(value), dict(_variables(value))
    else:
        changed = changed.union(*(_changed_by(member) for member in vars(type(value)).values()))
        slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
        named = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
        named = {**named, **getattr(value, "__dict__", {})}
    return [(name, _describe(item, levels, changed)) for name, item in named.items() if name not in changed]


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code, defaults = function.__code__, function.__defaults__ or ()
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    yield from zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False)
    yield from (function.__kwdefaults__ or {}).items()


def _changed_by(function: Any) -> set[str]:
    """The variables and attributes that a function assigns or edits, as far as its bytecode shows."""
    if not isinstance(function, FunctionType) or function.__name__ in ("__init__", "__post_init__", "__setstate__"):
        return set()
    return set(_changed_in(function.__code__))


def _changed_in(code: CodeType) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    for place, (step, following) in enumerate(pairwise(steps)):
        if step.opname in ("STORE_DEREF", "STORE_ATTR"):
            yield step.argval
        elif step.opname.startswith(_LOADS) and isinstance(step.argval, str):
            edits = following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _MUTATORS
            # x[key] = value and x[key] += value, where the key is one instruction
            if edits or any(later.opname in ("STORE_SUBSCR", "COPY") for later in steps[place + 2 : place + 3]):
                yield step.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _changed_in(inner)
