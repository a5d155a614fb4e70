"""Short descriptions of arguments, by which a resumed run recognises a coroutine or a request."""

from __future__ import annotations

from itertools import islice
from typing import Any

_MOST_ITEMS = 12
_MOST_CHARACTERS = 400


def sketch(value: Any, levels: int = 3) -> str:
    """The plain data near the top of a value. It is quick, and the same for equal data in any process."""
    if isinstance(value, (str, bytes)):
        return repr(value[:_MOST_CHARACTERS]) + str(len(value))
    if value is None or type(value) in (int, float, bool):
        return hex(value) if type(value) is int else repr(value)
    if not levels:
        return ""
    if hasattr(type(value), "__dataclass_fields__") or hasattr(type(value), "__pydantic_fields_set__"):
        value = getattr(value, "__dict__", None)
    if type(value) is dict:
        value = value.values()
    elif not isinstance(value, (list, tuple)):
        return ""
    return f"[{','.join([sketch(item, levels - 1) for item in list(islice(value, _MOST_ITEMS))])}]"
