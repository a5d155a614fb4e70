"""Short descriptions of arguments, by which a resumed run recognises a coroutine or a request.

Digests of these are stored. So a sketch must be the same in every process, on every version of Python, and in every
release: one that changed would leave paused threads to be matched by order alone.
"""

from __future__ import annotations

from enum import Enum
from inspect import CO_VARARGS, CO_VARKEYWORDS
from itertools import islice
from types import CoroutineType
from typing import Any
from zlib import crc32

_MOST_ENTRIES, _END_OF_LIST, _END_OF_TEXT = 32, 8, 2**14
"""Of a longer list or text, only so much counts at each end."""
_MOST_WRAPPERS = 4
_NAMES = ("UUID", "Decimal", "date", "PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath")
"""Standard classes whose values serve as ids. A ``datetime`` is not among them, since it is so often the time now."""
_MODULES = ("uuid", "decimal", "datetime", "pathlib")


def sketches_of_call(coroutine: Any, wrappers: int = 0) -> tuple[str, str]:
    """A coroutine's arguments, and just the plain ones among them: the others may hold the time, as a runtime does.

    If they show nothing, the plain values in their attributes and in its closure count. One that wraps another
    coroutine, as ``wait_for`` does, is known by that one too.
    """
    if (frame := getattr(coroutine, "cr_frame", None)) is None or wrappers > _MOST_WRAPPERS:
        return "", ""
    code, values = frame.f_code, frame.f_locals
    named = code.co_argcount + code.co_kwonlyargcount
    starred = bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
    arguments = [values.get(key) for key in code.co_varnames[: named + starred]]
    whole = plain = ""
    for place, one in enumerate(arguments):
        if type(one) is CoroutineType:
            inner = sketches_of_call(one, wrappers + 1)
            whole, plain = f"{whole}{one.__qualname__}({inner[0]})", f"{plain}{one.__qualname__}({inner[1]})"
        else:
            packed = int(place >= named)
            whole, plain = f"{whole}{sketch(one, 2 + packed)},", f"{plain}{sketch(one, packed)},"
    if whole.strip("[],"):
        return whole, plain
    held = [sketch(getattr(one, "__dict__", ()), 1) for one in arguments]
    return ",".join([*held, *(sketch(values.get(key), 0) for key in code.co_freevars)]), ""


def sketch(value: Any, levels: int) -> str:
    """The plain data that lies within so many levels of the top of a value. It is quick, whatever the value's size."""
    kind = type(value)
    if isinstance(value, (str, bytes)):
        ends = _ends(value, _END_OF_TEXT)
        return f"{len(value)}:{crc32(str.encode(ends, 'utf-8', 'surrogatepass') if isinstance(ends, str) else ends)}"
    if value is None or kind is bool or kind is float:
        return repr(value)
    if isinstance(value, int):
        return hex(value)
    if isinstance(value, Enum):
        return value._name_ or ""
    if kind.__name__ in _NAMES and kind.__module__.partition(".")[0] in _MODULES:
        return str(value)
    if not levels:
        return ""
    if isinstance(value, (list, tuple)):
        return f"[{','.join([sketch(item, levels - 1) for item in _ends(value, _END_OF_LIST)])}]"
    if isinstance(value, (set, frozenset)):
        parts = [sketch(item, levels - 1) for item in [*value]] if len(value) <= _MOST_ENTRIES else []
    elif (entries := value if isinstance(value, dict) else _fields_of(value)) is not None:
        shown = [(key, sketch(item, levels - 1)) for key, item in [*islice(dict.items(entries), _MOST_ENTRIES)]]
        parts = [f"{sketch(key, 0)}={item}" for key, item in shown if item.strip("[],")]
    else:
        return ""
    return f"[{','.join(sorted(parts))}]"


def _ends(value: Any, length: int) -> Any:
    return value if len(value) <= 2 * length else value[:length] + value[-length:]


def _fields_of(value: Any) -> dict[str, Any] | None:
    """None for what is not a data object."""
    kind = type(value)
    names = getattr(kind, "__dataclass_fields__", None) or [one.name for one in getattr(kind, "__attrs_attrs__", ())]
    if not (names or hasattr(kind, "__pydantic_fields_set__")):
        return None
    # Its __dict__ comes first, as a field may be a descriptor that loads something.
    return getattr(value, "__dict__", None) or {name: getattr(value, name, None) for name in names}
