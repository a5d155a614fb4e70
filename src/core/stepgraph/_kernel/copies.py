"""Copies that an in-place edit cannot reach through."""

from collections import deque
from copy import copy
from typing import Any

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_DEEPEST = 256
"""What lies deeper is shared, so that no value is too deep for Python's stack."""


def field_names(value: object) -> list[str] | None:
    """The fields of a dataclass, attrs or pydantic instance; None for anything else."""
    kind: Any = type(value)
    if hasattr(kind, "__dataclass_fields__"):
        from dataclasses import fields

        return [field.name for field in fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    if hasattr(kind, "__pydantic_fields_set__"):
        return list(kind.model_fields)
    return None


def isolate(value: Any, *, deep: bool = False, shared: dict[int, Any] | None = None) -> Any:
    """Copy nested containers and data objects. Other objects, such as clients, are shared.

    Data objects that are items of a list, such as messages, are shared too unless ``deep``.
    So is whatever ``shared`` holds, by id.
    """
    return value if type(value) in _ATOMS else _copy(value, shared or {}, True, deep, _DEEPEST)


def _copy(value: Any, memo: dict[int, Any], objects: bool, deep: bool, levels: int) -> Any:
    if id(value) in memo:
        return memo[id(value)]
    if not levels:
        return value
    twin: Any
    if isinstance(value, dict):
        twin = memo[id(value)] = copy(value)
        for key, item in value.items():
            if type(item) not in _ATOMS:
                twin[key] = _copy(item, memo, objects, deep, levels - 1)
    elif isinstance(value, (list, deque)):
        twin = memo[id(value)] = copy(value)
        for index, item in enumerate(value):
            if type(item) not in _ATOMS:
                twin[index] = _copy(item, memo, deep, deep, levels - 1)
    elif isinstance(value, (set, bytearray)):
        twin = memo[id(value)] = copy(value)
    elif type(value) is tuple:
        twin = memo[id(value)] = tuple(_copy(item, memo, objects, deep, levels - 1) for item in value)
    elif objects and (names := field_names(value)):
        twin = memo[id(value)] = copy(value)
        for name in names:
            if hasattr(value, name):
                object.__setattr__(twin, name, _copy(getattr(value, name), memo, objects, deep, levels - 1))
    else:
        return value
    return twin
