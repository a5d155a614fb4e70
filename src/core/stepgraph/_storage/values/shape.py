"""What every sort of user's class has in common when it is stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any

import attrs

from stepgraph.errors import SerializationError

ATOMS = frozenset({type(None), bool, int, float, str, bytes})
CACHED_HASH = "_attrs_cached_hash"

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


class Shape(ABC):
    """How the instances of one class are taken apart, and rebuilt without its constructor or setters."""

    style: str
    fields: frozenset[str] = frozenset()
    """The names that the class declares and that are stored. They tell classes of one name apart."""
    excluded: frozenset[str] = frozenset()
    """The fields that are never stored, and so take their defaults at each reading."""
    holds_others = False
    """Whether an instance can be given a stored field that the class does not declare."""

    def __init__(self, kind: Any) -> None:
        self.kind, self.name = kind, kind.__qualname__

    @abstractmethod
    def split(self, value: Any, canonical: bool) -> list[Any]:
        """The parts to store. The first is what a reader without the class is shown.

        ``canonical`` parts are only ever hashed, so they include what must not be stored.
        """

    @abstractmethod
    def build(self, *parts: Any) -> Any:
        """Reverse ``split``. A field that the class has gained since takes its default."""

    def _fill(self, attributes: Attributes, value: Any, state: Mapping[str, Any]) -> None:
        try:
            attributes.write(value, state)
        except KeyError as error:
            raise self._lost(*error.args) from None

    def _gained(self, field: str) -> SerializationError:
        return SerializationError(f"{self.name} has gained the field {field!r}. Give it a default")

    def _lost(self, field: str) -> SerializationError:
        return SerializationError(f"{self.name} no longer has the field {field!r}")


@attrs.frozen
class Lenient:
    """Stored as the dict ``items``, in which those named ``optional`` need not be storable.

    For each that is not, ``instead(name, value)`` gives the entries to store in its place.
    """

    items: dict[str, Any]
    optional: Iterable[str]
    instead: Callable[[str, Any], Mapping[str, Any]]


class Attributes:
    """Reads and writes the slots and ``__dict__`` of a class's instances, running none of its code."""

    def __init__(self, kind: Any, *, slots: bool = True) -> None:
        self.has_dict = bool(kind.__dictoffset__)
        self._slots = _slots(kind) if slots else {}
        self._caches = {"__orig_class__", CACHED_HASH} | {
            name for base in kind.__mro__ for name, item in vars(base).items() if isinstance(item, cached_property)
        }

    def is_slot(self, name: str) -> bool:
        return name in self._slots

    def read(self, value: Any) -> dict[str, Any]:
        """A new dict of the attributes that are set, without cached properties."""
        found = {}
        for name, slot in self._slots.items():
            try:
                found[name] = slot.__get__(value)
            except AttributeError:
                continue
        if self.has_dict:
            found.update(own_dict(value))
            for name in self._caches:
                found.pop(name, None)
        return found

    def write(self, value: Any, state: Mapping[str, Any]) -> None:
        """Set each attribute. Raises KeyError with the name of one that has no place."""
        if self.has_dict and not self._slots:
            own_dict(value).update(state)
            return
        for name, item in state.items():
            if name in self._slots or not self.has_dict:
                self._slots[name].__set__(value, item)
            else:
                own_dict(value)[name] = item


def own_dict(value: Any) -> Any:
    """``vars(value)``, without asking the class's ``__getattribute__``."""
    return object.__getattribute__(value, "__dict__")


def _slots(kind: Any) -> dict[str, Any]:
    found = {}
    for base in reversed(kind.__mro__):
        if "__slots__" in vars(base):
            # attrs keeps its caches in slots too.
            fields = attrs.fields_dict(base) if "__attrs_attrs__" in vars(base) else None
            for name, slot in vars(base).items():
                if isinstance(slot, MemberDescriptorType) and (fields is None or name in fields):
                    found[name] = slot
    return found


def native_bases(kind: type) -> list[type]:
    """The bases that are written in C and hold state, which no attribute need show. The nearest comes first."""
    return [
        base
        for base in kind.__mro__[:-1]
        if isinstance(vars(base).get("__new__"), BuiltinFunctionType)
        or (base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE and base.__basicsize__ > object.__basicsize__)
    ]
