"""Describes the data that a closure, partial or bound object holds, so that two of them never share a cache entry.

The description is the same in every process. It has only the class of an object whose data cannot be seen.
It leaves out what the node's own code changes, such as a counter or a log of calls, and nothing else:
too much in a description costs a cache miss, but too little gives a wrong result.
"""

from __future__ import annotations

import dis
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache, partial
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

from stepgraph._types.ids import digest

_MOST_OBJECTS, _MOST_LEVELS = 6, 64
"""How deep to look through functions and objects, and through those and containers together."""
_SCALARS = (str, bytes, int, float, complex, range, Enum, type(None))
_EDITABLE = (list, set, dict, deque)
_TOLD_BY_REPR = frozenset("datetime decimal fractions ipaddress logging pathlib re uuid zoneinfo".split())  # noqa: SIM905
_MUTATORS = frozenset("add append appendleft clear discard extend insert pop popleft remove setdefault update".split())  # noqa: SIM905
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class _Code(NamedTuple):
    """What the code around a value does. An attribute's name begins with a dot, and a variable's does not."""

    names: frozenset[str] = frozenset({"__call__", "invoke", "ainvoke"})
    """The methods that it may call."""
    assigns: frozenset[str] = frozenset()
    edits: frozenset[str] = frozenset()

    def plus(self, functions: Iterable[Any]) -> _Code:
        names, assigns, edits = map(set, self)
        for function in functions:
            if isinstance(function, FunctionType):
                named, changed = _read(function.__code__)
                names |= named
                for name, assigned in changed:
                    (assigns if assigned else edits).add(name)
        return _Code(frozenset(names), frozenset(assigns), frozenset(edits))

    def with_methods_of(self, kind: type) -> _Code:
        members = [item for base in kind.__mro__ for item in vars(base).items() if item[0] != "__init__"]
        more = self.plus(member for name, member in members if name in self.names)
        return more if more.names == self.names else more.with_methods_of(kind)

    def changes(self, name: str, value: Any) -> bool:
        return name in self.assigns or (name in self.edits and isinstance(value, _EDITABLE))


def captured(target: Any) -> str:
    """A digest of the description, which is empty for a named function that holds nothing."""
    found = _Walk().held(target, _MOST_OBJECTS, _MOST_LEVELS, _Code())
    return digest(repr(found)) if found else ""


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], tuple[int, Any]] = {}
        """Each value that has been opened, with a number by which a second mention refers to the first."""

    def describe(self, value: Any, objects: int, levels: int, code: _Code) -> Any:
        kind = type(value)
        if issubclass(kind, _SCALARS) or kind.__module__.partition(".")[0] in _TOLD_BY_REPR:
            return kind.__name__, hex(value) if kind is int else repr(value)
        if issubclass(kind, (type, ModuleType)):
            return getattr(value, "__module__", ""), getattr(value, "__qualname__", value.__name__)
        name = getattr(value, "__qualname__", "") if callable(value) else ""
        name = f"{kind.__qualname__} {name if isinstance(name, str) else ''}"
        if not levels:
            return name
        if not issubclass(kind, (tuple, frozenset)):  # whether equal ones are one object is up to the interpreter
            if (key := (id(value), objects)) in self._seen:
                return self._seen[key][0]
            self._seen[key] = len(self._seen), value
        if issubclass(kind, (tuple, frozenset, MappingProxyType, *_EDITABLE)):
            items = list(value.items() if isinstance(value, Mapping) else value)
            parts = [self.describe(item, objects, levels - 1, code) for item in items]
            return name, sorted(parts, key=repr) if isinstance(value, (set, frozenset)) else parts
        with suppress(TypeError, ValueError, BufferError), memoryview(value) as data:  # such as a NumPy array
            if data.format != "O":
                return name, data.format, data.shape, digest(data.tobytes().hex())
        return (name, self.held(value, objects - 1, levels - 1, code)) if objects else name

    def held(self, value: Any, objects: int, levels: int, code: _Code) -> list[Any]:
        """What a function or an object holds."""
        if isinstance(value, partial):
            code, inner = code.plus([value.func]), getattr(value.func, "__code__", None)
            names = [*(inner.co_varnames[: inner.co_argcount] if inner else ()), *map(str, range(len(value.args)))]
            named = {"": value.func, **value.keywords, **dict(zip(names, value.args, strict=False))}
        elif isinstance(value, MethodType):
            code, named = code.plus([value.__func__]), {"": value.__self__}
        elif isinstance(value, FunctionType):
            code, named = _Code(code.names, *map(_attributes, code[1:])).plus([value]), dict(_variables(value))
        else:
            code = code.with_methods_of(type(value))
            slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
            named = {f".{name}": getattr(value, name, None) for name in slots if not name.startswith("__")}
            named |= {f".{name}": item for name, item in list(getattr(value, "__dict__", {}).items())}
        kept = [(name, item) for name, item in named.items() if not code.changes(name, item)]
        return [(name, self.describe(item, objects, levels, code)) for name, item in kept]


def _attributes(names: frozenset[str]) -> frozenset[str]:
    """Another function's variables are its own, whatever they are called."""
    return frozenset(name for name in names if name.startswith("."))


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code, defaults = function.__code__, function.__defaults__ or ()
    if function.__name__ == "<lambda>":  # which has no name to tell it from another
        yield "", _text_of(code)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    yield from zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False)
    yield from (function.__kwdefaults__ or {}).items()


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that the code, or a function inside it, names."""
    return set(code.co_names).union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _text_of(code: CodeType) -> tuple[Any, ...]:
    constants = (_text_of(one) if isinstance(one, CodeType) else one for one in code.co_consts)
    return code.co_code, code.co_names, *constants


@lru_cache(maxsize=512)
def _read(code: CodeType) -> tuple[set[str], set[tuple[str, bool]]]:
    return names_in(code), set(_changed_in(code))


def _changed_in(code: CodeType) -> Iterator[tuple[str, bool]]:
    """The names that the bytecode assigns, with True, and those of containers that it edits, with False."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    for place, step in enumerate(steps):
        if not isinstance(step.argval, str):
            continue
        name = f".{step.argval}" if step.opname in (*_ATTRIBUTE_LOADS, "STORE_ATTR") else step.argval
        if step.opname in ("STORE_DEREF", "STORE_ATTR"):
            yield name, True
        elif step.opname.startswith(("LOAD_DEREF", "LOAD_FAST", *_ATTRIBUTE_LOADS)) and _edits(steps[place + 1 :][:3]):
            yield name, False
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _changed_in(inner)


def _edits(following: list[dis.Instruction]) -> bool:
    """Whether these steps edit what was just loaded: ``x.append(...)``, ``x[key] = ...`` or ``x[key] += ...``."""
    first, *rest = following
    if first.opname in _ATTRIBUTE_LOADS:
        return first.argval in _MUTATORS
    after = [step.opname for step in rest]
    one_key = first.opname.startswith("LOAD_") and first.opname.count("LOAD_") == 1
    return one_key and (after[:1] == ["STORE_SUBSCR"] or after == ["COPY", "COPY"])
