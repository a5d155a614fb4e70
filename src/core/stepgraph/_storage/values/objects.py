"""Takes users' data classes apart, and rebuilds them without calling their constructors or setters."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum, Flag
from functools import cached_property, lru_cache, partial
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any

import attrs

from stepgraph.errors import SerializationError

STYLES = ("enum", "namedtuple", "model", "object")
_CACHED_HASH = "_attrs_cached_hash"

Default = Callable[[Any], Any]
"""Makes a field's default, given the instance as far as it is built."""


class Shape(ABC):
    """How the instances of one class are stored."""

    style: str

    def __init__(self, kind: Any) -> None:
        self.kind, self.name = kind, kind.__qualname__

    @abstractmethod
    def split(self, value: Any) -> list[Any]:
        """The parts to store. The first is what a reader without the class is shown."""

    @abstractmethod
    def build(self, *parts: Any) -> Any:
        """Reverse ``split``. A field that the class has gained since takes its default."""

    def _gained(self, field: str) -> SerializationError:
        return SerializationError(f"{self.name} has gained the field {field!r}. Give it a default")

    def _lost(self, field: str) -> SerializationError:
        return SerializationError(f"{self.name} no longer has the field {field!r}")


class _Enum(Shape):
    style = "enum"

    def split(self, value: Any) -> list[Any]:
        if isinstance(value, Flag):
            return [value.value]
        if self.kind.__members__.get(value._name_) is not value:
            raise SerializationError(f"{value!r} is not a declared member of {self.name}")
        return [value._name_]

    def build(self, *parts: Any) -> Any:
        (member,) = parts
        if issubclass(self.kind, Flag):
            return self.kind(member)
        if member not in self.kind.__members__:
            raise SerializationError(f"{self.name} no longer has the member {member!r}")
        return self.kind.__members__[member]


class _NamedTuple(Shape):
    style = "namedtuple"

    def split(self, value: Any) -> list[Any]:
        if getattr(value, "__dict__", None) and (extra := vars(value).keys() - _cached(self.kind)):
            raise SerializationError(f"a {self.name} has the attribute {min(extra)!r} beside its fields")
        return [dict(zip(value._fields, value, strict=True))]

    def build(self, *parts: Any) -> Any:
        (state,), fields = parts, self.kind._fields
        if tuple(state) != fields:
            state = {**getattr(self.kind, "_field_defaults", {}), **state}
            if lost := state.keys() - fields:
                raise self._lost(min(lost))
            if gained := fields - state.keys():
                raise self._gained(min(gained))
        return tuple.__new__(self.kind, [state[name] for name in fields])


class _Object(Shape):
    """A dataclass or attrs class: whatever is in its slots and its ``__dict__``."""

    style = "object"

    def __init__(self, kind: Any) -> None:
        super().__init__(kind)
        self.skipped = {"__orig_class__", _CACHED_HASH, *_cached(kind)}
        self.slots = self._slots()
        self.defaults = self._defaults()
        self.required = {name for name, default in self.defaults.items() if default is None}
        hashing = getattr(kind.__hash__, "__code__", None)
        self.caches_hash = _CACHED_HASH in getattr(hashing, "co_names", ())

    def _slots(self) -> dict[str, Any]:
        found = {}
        for base in reversed(self.kind.__mro__[:-1]):
            # attrs keeps its caches in slots too.
            fields = attrs.fields_dict(base) if "__attrs_attrs__" in vars(base) else None
            for name, slot in vars(base).items():
                if isinstance(slot, MemberDescriptorType) and (fields is None or name in fields):
                    found[name] = slot
        return found

    def _defaults(self) -> dict[str, Default | None]:
        """For each field that an instance must have, what makes its default."""
        kind = self.kind
        found: dict[str, Default | None] = {}
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else attrs.fields(kind):
            default: Any = field.default
            if field.name not in self.slots and hasattr(_attribute(kind, field.name), "__set__"):
                continue  # a property, which keeps the value under another name
            if hasattr(default, "is_required"):  # pydantic's Field()
                found[field.name] = _of_model(default)
            elif getattr(default, "takes_self", False):
                found[field.name] = default.factory
            elif callable(factory := getattr(field, "default_factory", getattr(default, "factory", None))):
                found[field.name] = partial(_call, factory)
            elif default is not dataclasses.MISSING and default is not attrs.NOTHING:
                found[field.name] = partial(_constant, default)
            elif field.init:
                found[field.name] = None
        return found

    def split(self, value: Any) -> list[Any]:
        state = {}
        for name, slot in self.slots.items():
            try:
                state[name] = slot.__get__(value)
            except AttributeError:
                continue
        if own := getattr(value, "__dict__", None):
            state.update(own)
            for name in self.skipped:
                state.pop(name, None)
        if not self.required <= state.keys():
            raise SerializationError(f"a {self.name} has no value for its field {min(self.required - state.keys())!r}")
        return [state]

    def build(self, *parts: Any) -> Any:
        (state,) = parts
        value = object.__new__(self.kind)
        self._fill(value, state)
        if self.caches_hash:
            object.__setattr__(value, _CACHED_HASH, None)
        if not self.defaults.keys() <= state.keys():
            for name, default in self.defaults.items():
                if name not in state:
                    if default is None:
                        raise self._gained(name)
                    self._fill(value, {name: default(value)})
        return value

    def _fill(self, value: Any, state: dict[str, Any]) -> None:
        if not self.slots and self.kind.__dictoffset__:
            vars(value).update(state)
            return
        for name, item in state.items():
            if name in self.slots:
                self.slots[name].__set__(value, item)
            elif self.kind.__dictoffset__:
                vars(value)[name] = item
            else:
                raise self._lost(name)


class _Model(_Object):
    style = "model"

    def _slots(self) -> dict[str, Any]:
        return {}

    def _defaults(self) -> dict[str, Default | None]:
        return {name: _of_model(field) for name, field in self.kind.model_fields.items()}

    def split(self, value: Any) -> list[Any]:
        (state,) = super().split(value)
        return [state, sorted(value.__pydantic_fields_set__), value.__pydantic_extra__, value.__pydantic_private__]

    def build(self, *parts: Any) -> Any:
        state, given, extra, private = parts
        value = super().build(state)
        object.__setattr__(value, "__pydantic_fields_set__", set(given))
        if declared := self.kind.__private_attributes__:
            private = private or {}
            for name, attribute in declared.items():
                if name not in private and attribute.default_factory:
                    private[name] = attribute.default_factory()
                elif name not in private and type(attribute.default).__name__ != "PydanticUndefinedType":
                    private[name] = attribute.get_default()
        for name, item in (("__pydantic_extra__", extra), ("__pydantic_private__", private)):
            if item is not None or getattr(self.kind, name) is not None:  # a RootModel has no slots for them
                object.__setattr__(value, name, item)
        return value


def _call(factory: Callable[[], Any], instance: Any) -> Any:
    return factory()


def _constant(default: Any, instance: Any) -> Any:
    return default


def _of_model(field: Any) -> Default | None:
    if field.is_required():
        return None
    return lambda instance: field.get_default(
        call_default_factory=True, validated_data=getattr(instance, "__dict__", {})
    )


def _attribute(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _cached(kind: type) -> set[str]:
    return {name for base in kind.__mro__ for name, item in vars(base).items() if isinstance(item, cached_property)}


@lru_cache(maxsize=1024)
def shape_of(kind: type) -> Shape | None:
    """How a class is stored, if it is a data class."""
    if issubclass(kind, Enum):
        return _Enum(kind)
    if issubclass(kind, tuple):
        return _NamedTuple(kind) if hasattr(kind, "_fields") else None
    # A base that is written in C, such as dict or Exception, holds state that no attribute shows.
    if any(isinstance(vars(base).get("__new__"), BuiltinFunctionType) for base in kind.__mro__[:-1]):
        return None
    if hasattr(kind, "__pydantic_fields_set__"):
        return _Model(kind)
    return _Object(kind) if dataclasses.is_dataclass(kind) or attrs.has(kind) else None
