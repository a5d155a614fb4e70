"""Takes users' data classes apart, and rebuilds them without calling their constructors."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from enum import Enum, Flag
from functools import cached_property
from typing import Any

import attrs

from stepgraph._kernel.copies import field_names
from stepgraph.errors import SerializationError

_CACHED_HASH = "_attrs_cached_hash"
_BOOKKEEPING = ("__orig_class__", _CACHED_HASH)


def style_of(kind: type) -> str | None:
    """Which sort of data class this is, if it is one."""
    if issubclass(kind, Enum):
        return "enum"
    if issubclass(kind, tuple):
        return "namedtuple" if hasattr(kind, "_fields") else None
    if hasattr(kind, "__pydantic_fields_set__"):
        return "model"
    if dataclasses.is_dataclass(kind) or attrs.has(kind):
        # A built-in base such as dict or Exception holds state that the fields do not show.
        return None if any(base.__module__ == "builtins" for base in kind.__mro__[:-1]) else "object"
    return None


def split(style: str, value: Any) -> list[Any]:
    """The parts to store. The first is what a reader without the class is shown."""
    if style == "enum":
        return [value.value if isinstance(value, Flag) else value.name]
    if style == "namedtuple":
        return [dict(zip(value._fields, value, strict=True))]
    kind = type(value)
    state = {
        name: getattr(value, name) for name in field_names(value) or () if style == "object" and hasattr(value, name)
    }
    for name, item in getattr(value, "__dict__", {}).items():
        if name not in _BOOKKEEPING and not isinstance(getattr(kind, name, None), cached_property):
            state[name] = item
    if style == "object":
        return [state]
    return [state, sorted(value.__pydantic_fields_set__), value.__pydantic_extra__, value.__pydantic_private__]


def build(style: str, kind: Any, state: Any, *rest: Any) -> Any:
    """Reverse ``split``. A field that the class has gained since takes its default."""
    if style_of(kind) != style:
        raise SerializationError(f"{kind.__qualname__} is no longer the sort of class that was stored")
    if style == "enum":
        if issubclass(kind, Flag):
            return kind(state)
        if state not in kind.__members__:
            raise SerializationError(f"{kind.__qualname__} no longer has the member {state!r}")
        return kind.__members__[state]
    for name, default in _defaults(style, kind).items():
        if name not in state:
            if default is None:
                raise SerializationError(f"{kind.__qualname__} has gained the field {name!r}. Give it a default")
            state[name] = default()
    if style == "namedtuple":
        if lost := state.keys() - kind._fields:
            raise SerializationError(f"{kind.__qualname__} no longer has the field {min(lost)!r}")
        return tuple.__new__(kind, [state[name] for name in kind._fields])
    value = object.__new__(kind)
    if style == "model":
        given, extra, private = rest
        state = {
            "__dict__": state,
            "__pydantic_fields_set__": set(given),
            "__pydantic_extra__": extra,
            "__pydantic_private__": private,
        }
    elif attrs.has(kind) and _CACHED_HASH in getattr(getattr(kind.__hash__, "__code__", None), "co_names", ()):
        state[_CACHED_HASH] = None
    for name, item in state.items():
        try:
            object.__setattr__(value, name, item)
        except AttributeError:
            raise SerializationError(f"{kind.__qualname__} no longer has the field {name!r}") from None
    return value


def _defaults(style: str, kind: Any) -> dict[str, Callable[[], Any] | None]:
    """For each field that an instance must have, what makes its default."""

    def constant(value: Any) -> Callable[[], Any]:
        return lambda: value

    def of_model(field: Any) -> Callable[[], Any]:
        return lambda: field.get_default(call_default_factory=True)

    if style == "namedtuple":
        given = getattr(kind, "_field_defaults", {})
        return {name: constant(given[name]) if name in given else None for name in kind._fields}
    if style == "model":
        return {name: None if field.is_required() else of_model(field) for name, field in kind.model_fields.items()}
    found: dict[str, Callable[[], Any] | None] = {}
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else attrs.fields(kind):
        factory = getattr(field, "default_factory", getattr(field.default, "factory", dataclasses.MISSING))
        if factory is not dataclasses.MISSING:
            found[field.name] = factory
        elif field.default is not dataclasses.MISSING and field.default is not attrs.NOTHING:
            found[field.name] = constant(field.default)
        elif field.init:
            found[field.name] = None
    return found
