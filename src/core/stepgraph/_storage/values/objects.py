"""The shapes of enums, named tuples, dataclasses, attrs classes and pydantic models."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable
from enum import Flag
from functools import partial
from typing import Any

import attrs

from stepgraph._storage.values.shape import ATOMS, CACHED_HASH, Attributes, Lenient, Shape, own_dict
from stepgraph.errors import SerializationError, StepgraphWarning

Default = Callable[[Any], Any]
"""Makes a field's default, given the instance as far as it is built."""


class EnumShape(Shape):
    """A member is stored by its name, and a flag by its number."""

    style = "enum"

    def split(self, value: Any, canonical: bool) -> list[Any]:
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


class NamedTupleShape(Shape):
    """Its fields by name, and then any attributes that a subclass has set."""

    style = "namedtuple"

    def __init__(self, kind: Any) -> None:
        super().__init__(kind)
        self.fields = frozenset(kind._fields)
        self._attributes = Attributes(kind)

    def split(self, value: Any, canonical: bool) -> list[Any]:
        state = dict(zip(self.kind._fields, tuple.__iter__(value), strict=True))
        return [state, more] if (more := self._attributes.read(value)) else [state]

    def build(self, *parts: Any) -> Any:
        (state, *more), fields = parts, self.kind._fields
        if tuple(state) != fields:
            state = {**getattr(self.kind, "_field_defaults", {}), **state}
            if lost := state.keys() - fields:
                raise self._lost(min(lost))
            if gained := fields - state.keys():
                raise self._gained(min(gained))
        value = tuple.__new__(self.kind, [state[name] for name in fields])
        if more:
            self._fill(self._attributes, value, *more)
        return value


class ObjectShape(Shape):
    """A dataclass or attrs class: whatever is in its slots and its ``__dict__``.

    A field that pydantic excludes is left out, and so is a private attribute that cannot be stored.
    """

    style = "object"
    _has_slots = True

    def __init__(self, kind: Any) -> None:
        super().__init__(kind)
        self._attributes = Attributes(kind, slots=self._has_slots)
        self._defaults = self._find_defaults()
        self.excluded = frozenset(self._find_excluded())
        self._required = {name for name, default in self._defaults.items() if default is None} - self.excluded
        self._caches_hash = CACHED_HASH in getattr(getattr(kind.__hash__, "__code__", None), "co_names", ())
        self._public = {name for name in self._defaults if not name.startswith("_")}
        self._warned: set[str] = set()
        self.fields = frozenset(self._defaults.keys() - self.excluded)
        self.holds_others = self._attributes.has_dict

    def _find_excluded(self) -> set[str]:
        return {name for name, field in getattr(self.kind, "__pydantic_fields__", {}).items() if field.exclude}

    def _find_defaults(self) -> dict[str, Default | None]:
        """For each field that an instance must have, what makes its default."""
        kind = self.kind
        found: dict[str, Default | None] = {}
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else attrs.fields(kind):
            default: Any = field.default
            if not self._attributes.is_slot(field.name) and hasattr(_attribute(kind, field.name), "__set__"):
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

    def split(self, value: Any, canonical: bool) -> list[Any]:
        state = self._attributes.read(value)
        if not self._required <= state.keys():
            raise SerializationError(f"a {self.name} has no value for its field {min(self._required - state.keys())!r}")
        if self.excluded and not canonical:
            for name in self.excluded & state.keys():
                del state[name]
                self._warn_if_unset(name, "has exclude=True, so it is not stored")
        return [state if state.keys() <= self._public else self._lenient(state, canonical)]

    def _lenient(self, state: dict[str, Any], canonical: bool) -> Any:
        private = [name for name in state if name[:1] == "_" and type(state[name]) not in ATOMS]
        if private and (optional := set(private) - self._required):
            return Lenient(state, optional, _by_type if canonical else self._leave_out)
        return state

    def _leave_out(self, name: str, item: Any) -> dict[str, Any]:
        self._warn_if_unset(name, f"holds a {type(item).__qualname__} that cannot be stored")
        return {}

    def _default(self, name: str) -> Default | None:
        return self._defaults.get(name)

    def _warn_if_unset(self, name: str, why: str) -> None:
        if name not in self._warned and self._default(name) is None:
            message = f"{self.name}.{name} {why}, and will be unset when it is read back. Give it a default."
            warnings.warn(message, StepgraphWarning, stacklevel=2)
            self._warned.add(name)

    def build(self, *parts: Any) -> Any:
        (state,) = parts
        value = object.__new__(self.kind)
        self._fill(self._attributes, value, state)
        if self._caches_hash:
            object.__setattr__(value, CACHED_HASH, None)
        if not self._defaults.keys() <= state.keys():
            for name, default in self._defaults.items():
                if name in self._required and name not in state:
                    raise self._gained(name)
                if default and name not in state:
                    self._fill(self._attributes, value, {name: default(value)})
        return value


class ModelShape(ObjectShape):
    """A pydantic model: its fields, the names that were set, its extra fields and its private attributes."""

    style = "model"
    _has_slots = False  # they hold pydantic's own records, which are parts of their own

    def __init__(self, kind: Any) -> None:
        super().__init__(kind)
        self._private = {name: _of_private(attribute) for name, attribute in kind.__private_attributes__.items()}

    def _find_defaults(self) -> dict[str, Default | None]:
        return {name: _of_model(field) for name, field in self.kind.model_fields.items()}

    def _default(self, name: str) -> Default | None:
        return self._defaults.get(name) or self._private.get(name)

    def _records(self, value: Any) -> tuple[set[str], Any, Any]:
        return value.__pydantic_fields_set__, value.__pydantic_extra__, value.__pydantic_private__

    def _set_records(self, value: Any, given: set[str], extra: Any, private: Any) -> None:
        object.__setattr__(value, "__pydantic_fields_set__", given)
        for name, item in (("__pydantic_extra__", extra), ("__pydantic_private__", private)):
            if item is not None or getattr(self.kind, name) is not None:  # a RootModel has no slots for them
                object.__setattr__(value, name, item)

    def split(self, value: Any, canonical: bool) -> list[Any]:
        (state,) = super().split(value, canonical)
        given, extra, private = self._records(value)
        return [state, sorted(given - self.excluded), extra, private and self._lenient(private, canonical)]

    def build(self, *parts: Any) -> Any:
        state, given, extra, private = parts
        value = super().build(state)
        if self.excluded:  # pydantic shows and dumps the fields in the order of __dict__
            found = own_dict(value)
            object.__setattr__(
                value, "__dict__", {name: found[name] for name in self._defaults if name in found} | found
            )
        if self._private:
            private = private or {}
            for name, default in self._private.items():
                if default and name not in private:
                    private[name] = default(value)
        self._set_records(value, set(given), extra, private)
        return value


class V1ModelShape(ModelShape):
    """A ``pydantic.v1`` model. It has the same stored form, so its class may move to pydantic 2."""

    def _find_defaults(self) -> dict[str, Default | None]:
        fields = self.kind.__fields__.items()
        return {name: None if field.required else partial(_call, field.get_default) for name, field in fields}

    def _find_excluded(self) -> set[str]:
        return {name for name, how in (self.kind.__exclude_fields__ or {}).items() if how is True or how is ...}

    def _records(self, value: Any) -> tuple[set[str], Any, Any]:
        private = {name: getattr(value, name) for name in self._private if hasattr(value, name)}
        return value.__fields_set__, None, private or None

    def _set_records(self, value: Any, given: set[str], extra: Any, private: Any) -> None:
        for name, item in {"__fields_set__": given, **(extra or {}), **(private or {})}.items():
            object.__setattr__(value, name, item)


def _by_type(name: str, item: Any) -> dict[str, Any]:
    return {name: type(item).__qualname__}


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


def _of_private(attribute: Any) -> Default | None:
    if attribute.default_factory is None:
        unset = type(attribute.default).__name__.endswith("UndefinedType")
        return None if unset else partial(_call, attribute.get_default)
    if getattr(attribute, "default_factory_takes_validated_data", False):
        return lambda instance: attribute.default_factory(dict(own_dict(instance)))
    return partial(_call, attribute.default_factory)


def _attribute(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
