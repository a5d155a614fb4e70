"""Short descriptions of arguments, by which a resumed run recognises a coroutine or a request."""

from __future__ import annotations

from inspect import CO_VARARGS, CO_VARKEYWORDS
from itertools import islice
from types import FrameType
from typing import Any

_MOST_ITEMS = 12
_MOST_CHARACTERS = 400
_NAMES = ("UUID", "Decimal", "date", "PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath")
"""Standard classes whose values serve as ids. A ``datetime`` is not among them, since it is so often the time now."""
_MODULES = ("uuid", "decimal", "datetime", "pathlib")


def sketch_of_call(frame: FrameType | None) -> str:
    """A coroutine's arguments or, if those show nothing, the plain values in its closure and in their attributes."""
    if frame is None:
        return ""
    code, values = frame.f_code, frame.f_locals
    starred = bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
    arguments = [values.get(key) for key in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]]
    if (found := sketch(arguments, 4 if starred else 3)).strip("[],"):
        return found
    held = [sketch(getattr(one, "__dict__", ()), 1) for one in arguments]
    return ",".join([*held, *(sketch(values.get(key), 0) for key in code.co_freevars)])


def sketch(value: Any, levels: int = 3) -> str:
    """The plain data near the top of a value. It is quick, and the same for equal data in any process."""
    if isinstance(value, (str, bytes)):
        return repr(value[:_MOST_CHARACTERS]) + str(len(value))
    if value is None or type(value) in (int, float, bool):
        return hex(value) if type(value) is int else repr(value)
    if type(value).__name__ in _NAMES and type(value).__module__.partition(".")[0] in _MODULES:
        return str(value)[:_MOST_CHARACTERS]
    if not levels:
        return ""
    if hasattr(type(value), "__dataclass_fields__") or hasattr(type(value), "__pydantic_fields_set__"):
        value = getattr(value, "__dict__", None)
    if type(value) is dict:
        value = value.values()
    elif not isinstance(value, (list, tuple)):
        return ""
    return f"[{','.join([sketch(item, levels - 1) for item in list(islice(value, _MOST_ITEMS))])}]"
