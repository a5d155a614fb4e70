"""Short descriptions of arguments, by which a resumed run recognises a coroutine or a request.

Digests of these are stored. So a sketch must be the same in every process, on every version of Python, and in every
release: one that changed would leave paused threads to be matched by order alone.
"""

from __future__ import annotations

from enum import Enum
from inspect import CO_VARARGS, CO_VARKEYWORDS
from itertools import islice
from numbers import Integral
from types import CoroutineType
from typing import Any, NamedTuple
from zlib import crc32

from stepgraph._types.runtime import ExecutionInfo


class _Room(NamedTuple):
    """How much of a value counts."""

    entries: int
    """Of a dict, set or data object. A list has so many at its start, and a few more at its end."""
    characters: int
    """At each end of a text."""


_WIDE, _NARROW = _Room(32, 2**14), _Room(12, 400)
"""For a coroutine's own arguments, and for all else."""
_END_OF_LIST = 4
_MOST_WRAPPERS = 4
_OPTIONS = (Enum, set, frozenset, CoroutineType)
"""Siblings often have equal arguments of these classes, so one of them is not enough to go by."""
_NAMES = ("UUID", "Decimal", "date", "PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath")
"""Standard classes whose values serve as ids. A ``datetime`` is not among them, since it is so often the time now."""
_MODULES = ("uuid", "decimal", "datetime", "pathlib")


def sketch_of_call(coroutine: Any, wrappers: int = 0) -> str:
    """A coroutine's arguments and, if those show little, the plain values in their attributes and in its closure.

    One that wraps another coroutine, as ``wait_for`` does, is known by that one too.
    """
    if (frame := getattr(coroutine, "cr_frame", None)) is None or wrappers > _MOST_WRAPPERS:
        return ""
    code, values = frame.f_code, frame.f_locals
    named = code.co_argcount + code.co_kwonlyargcount
    arguments = [values.get(key) for key in code.co_varnames[:named]]
    for key in code.co_varnames[named:][: bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)]:
        packed = values.get(key)
        arguments += packed if type(packed) is tuple else packed.values() if type(packed) is dict else ()
    del arguments[_WIDE.entries :]
    shown = [
        f"{one.__qualname__}({sketch_of_call(one, wrappers + 1)})"
        if type(one) is CoroutineType
        else sketch(one, 2, _WIDE)
        for one in arguments
    ]
    if any(
        text.strip("[],") for one, text in zip(arguments, shown, strict=True) if not issubclass(type(one), _OPTIONS)
    ):
        return ",".join(shown)
    held = [sketch(_attributes_of(one), 1) for one in arguments]
    return ",".join([*shown, *held, *(sketch(values.get(key), 0) for key in code.co_freevars)])


def sketch(value: Any, levels: int, room: _Room = _NARROW) -> str:
    """The plain data that lies within so many levels of the top of a value. It is quick, whatever the value's size."""
    try:
        return _sketch(value, levels, room)
    except Exception:  # a user's class may do anything when it is asked for its parts
        return ""


def _sketch(value: Any, levels: int, room: _Room) -> str:
    kind = type(value)  # a proxy or a mock passes isinstance, but has none of the data
    if issubclass(kind, (str, bytes)):
        ends = _ends(value, room.characters, room.characters)
        return f"{len(value)}:{crc32(str.encode(ends, 'utf-8', 'surrogatepass') if isinstance(ends, str) else ends)}"
    if value is None or kind is bool:
        return repr(value)
    if issubclass(kind, float):
        return float.__repr__(value)
    if issubclass(kind, Integral):
        return hex(value)
    if issubclass(kind, Enum):
        return value._name_ or ""
    if kind.__name__ in _NAMES and kind.__module__.partition(".")[0] in _MODULES:
        return str(value)
    if not levels:
        return ""
    if issubclass(kind, (list, tuple)):
        return f"[{','.join([sketch(item, levels - 1) for item in _ends(value, room.entries, _END_OF_LIST)])}]"
    if issubclass(kind, (set, frozenset)):
        parts = [sketch(item, levels - 1) for item in [*value]] if len(value) <= room.entries else []
    elif entries := [*islice(dict.items(value if issubclass(kind, dict) else _fields_of(value)), room.entries)]:
        parts = [
            f"{sketch(key, 0)}={shown}" for key, item in entries if (shown := sketch(item, levels - 1)).strip("[],")
        ]
    else:
        return ""
    return f"[{','.join(sorted(parts))}]"


def _ends(value: Any, first: int, last: int) -> Any:
    return value if len(value) <= first + last else value[:first] + value[-last:]


def _attributes_of(value: Any) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return ()


def _fields_of(value: Any) -> dict[str, Any]:
    """Those of a data object. An ``ExecutionInfo``, which a runtime has, differs in each run and so shows none."""
    kind = type(value)
    names = getattr(kind, "__dataclass_fields__", None) or [one.name for one in getattr(kind, "__attrs_attrs__", ())]
    if kind is ExecutionInfo or not (names or hasattr(kind, "__pydantic_fields_set__")):
        return {}
    # Its __dict__ comes first, as a field may be a descriptor that loads something.
    return _attributes_of(value) or {name: getattr(value, name, None) for name in names}
