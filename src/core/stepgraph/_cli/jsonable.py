"""Rewrites any value in the types that JSON has. It is for showing, and cannot be reversed."""

from __future__ import annotations

import json
import math
from base64 import b64encode
from collections import UserList, deque
from collections.abc import Mapping, Set
from datetime import date, time
from enum import Enum
from typing import Any

from stepgraph._kernel.copies import field_names
from stepgraph._storage.values.codec import Opaque

_DEEPEST = 260
"""A little more than a stored value may nest."""
_MOST_BITS = 14_000
"""Python refuses to write much longer integers in decimal."""


def jsonable(value: Any) -> Any:
    """The nearest thing to the value that ``json.dumps`` writes as strict JSON. Never raises."""
    return _convert(value, set())


def _convert(value: Any, path: set[int]) -> Any:
    if value is None or type(value) in (str, bool):
        return value
    if type(value) is int:
        return value if value.bit_length() < _MOST_BITS else hex(value)
    if type(value) is float:
        return value if math.isfinite(value) else json.dumps(value)
    if id(value) in path:
        return "<contains itself>"
    if len(path) > _DEEPEST:
        return "<nested too deeply>"
    path.add(id(value))
    try:
        return _compound(value, path)
    except Exception as error:  # a property, __iter__ or __str__ of the user's
        return f"<{type(value).__name__} that raised {type(error).__name__}>"
    finally:
        path.remove(id(value))


def _compound(value: Any, path: set[int]) -> Any:
    if isinstance(value, Enum):
        return _convert(value.value, path)
    if (fields := _fields(value)) is not None:
        pairs = [(_convert(key, path), _convert(item, path)) for key, item in fields.items()]
        keyed = {key if isinstance(key, str) else json.dumps(key): item for key, item in pairs}
        return keyed if len(keyed) == len(pairs) else pairs  # 1 and "1" must both survive
    if isinstance(value, (list, tuple, deque, UserList)):
        return [_convert(item, path) for item in value]
    if isinstance(value, Set):
        items = [_convert(item, path) for item in value]
        return sorted(items, key=lambda item: (0, item) if type(item) in (int, float) else (1, str(item)))
    return _convert(_simpler(value), path)


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, Opaque):
        return {"__type__": value.type, **(value.fields if type(value.fields) is dict else {"value": value.fields})}
    if (names := field_names(value)) is None:
        return None
    fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return fields | (getattr(value, "__pydantic_extra__", None) or {})


def _simpler(value: Any) -> Any:
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return b64encode(value).decode()
    if isinstance(value, (date, time)):
        return value.isoformat()
    if hasattr(type(value), "tolist"):  # arrays
        return value.tolist()
    return str.__str__(repr(value) if isinstance(value, BaseException) else str(value))
