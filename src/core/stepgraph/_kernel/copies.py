"""Copies that an in-place edit cannot reach through."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from copy import copy
from types import FunctionType
from typing import Any

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_NESTING = (dict, list, deque, set, bytearray, tuple)
_LONG = 8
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
    if hasattr(kind, "__fields_set__"):  # pydantic.v1
        return list(kind.__fields__)
    return None


def isolate(value: Any, *, deep: bool = False, shared: dict[int, Any] | None = None) -> Any:
    """Copy nested containers and data objects. Other objects, such as clients, are shared.

    Data objects that are items of a list, such as messages, are shared too unless ``deep``.
    So is whatever ``shared`` holds, by id.
    """
    return value if type(value) in _ATOMS else _copy(value, shared or {}, True, deep, _DEEPEST)


def _copy(value: Any, memo: dict[int, Any], objects: bool, deep: bool, levels: int) -> Any:
    if (address := id(value)) in memo:
        return memo[address]
    if not levels:
        return value
    twin: Any
    if type(value) is dict:  # the two usual cases need none of the care that subclasses do
        twin = memo[address] = value.copy()
        for key, item in value.items():
            if type(item) not in _ATOMS:
                twin[key] = _copy(item, memo, objects, deep, levels - 1)
    elif type(value) is list and _ATOMS.issuperset(map(type, value)):
        twin = memo[address] = value.copy()
    elif isinstance(value, dict):
        base: Any = OrderedDict if isinstance(value, OrderedDict) else dict
        twin = memo[address] = _shallow(value, base)
        for key, item in base.items(value):
            if type(item) not in _ATOMS:
                base.__setitem__(twin, key, _copy(item, memo, objects, deep, levels - 1))
    elif isinstance(value, (list, deque)):
        base = list if isinstance(value, list) else deque
        twin = memo[address] = _shallow(value, base)
        if len(value) > _LONG and not deep and not _holds_containers(base.__iter__(value)):
            return twin
        for index, item in enumerate(base.__iter__(value)):
            if type(item) not in _ATOMS:
                base.__setitem__(twin, index, _copy(item, memo, deep, deep, levels - 1))
    elif isinstance(value, (set, bytearray)):
        twin = memo[address] = _shallow(value, set if isinstance(value, set) else bytearray)
    elif type(value) is tuple:
        twin = memo[address] = tuple(_copy(item, memo, objects, deep, levels - 1) for item in value)
    elif objects and (names := field_names(value)) and not isinstance(value, BaseException):
        twin = memo[address] = copy(value)
        if getattr(twin, "__dict__", None) is getattr(value, "__dict__", False):  # as pydantic.v1 leaves it
            object.__setattr__(twin, "__dict__", dict(vars(value)))
        for name in names:
            if hasattr(value, name):
                object.__setattr__(twin, name, _copy(getattr(value, name), memo, objects, deep, levels - 1))
    else:
        return value
    return twin


def _holds_containers(items: Iterable[Any]) -> bool:
    return any(issubclass(kind, _NESTING) for kind in set(map(type, items)))


def _shallow(value: Any, base: Any) -> Any:
    """A copy of a container. A subclass's constructor and setters are not run: they may need or change things.

    One that has a ``__copy__`` of its own knows best.
    """
    kind = type(value)
    if kind is base:
        return value.copy()
    if isinstance(getattr(kind, "__copy__", None), FunctionType):
        return copy(value)
    try:
        twin = base.__new__(kind)
    except TypeError:  # it has another base that is written in C
        return copy(value)
    if issubclass(base, dict):
        for key, item in base.items(value):
            base.__setitem__(twin, key, item)
        if isinstance(value, defaultdict):
            object.__setattr__(twin, "default_factory", value.default_factory)
    else:
        base.__init__(twin, base.__iter__(value), *([value.maxlen] if base is deque else []))
    state: Any = object.__getstate__(value)
    own, slots = state if type(state) is tuple else (state, {})
    if kind.__dictoffset__:
        object.__setattr__(twin, "__dict__", twin if vars(value) is value else dict(own or ()))
    for name, item in slots.items():
        object.__setattr__(twin, name, item)
    return twin
