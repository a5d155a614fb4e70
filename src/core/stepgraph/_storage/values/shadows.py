"""Notices an edit in place far more quickly than encoding could.

A shadow lists every container and data object that some values reach, and what each of them holds. All is
compared by identity, since ``==`` hides 1 against True, 0.0 against -0.0, and the order of keys. The
lists are flat and the loops run in C, so a message costs well under a microsecond.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from itertools import chain, compress, filterfalse, repeat
from operator import attrgetter, is_
from types import MemberDescriptorType
from typing import Any

from stepgraph._storage.values.packing import pack
from stepgraph._storage.values.shapes import shape_of

_flat = chain.from_iterable
_given = attrgetter("__pydantic_fields_set__")
_other_parts = attrgetter("__pydantic_extra__", "__pydantic_private__")
_MODEL_PARTS = 5
"""A model that adds no slots has its class, its ``__dict__`` and those three."""
_DEEPEST = 40
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, complex, range})
_FROZEN = frozenset({"datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid", "zoneinfo"})
"""The classes of these modules have instances that never change."""

Fingerprint = Callable[[Any], bytes | None]
"""Encodes an object whose insides cannot be seen. None if it cannot be stored, though a codec may look inside it."""


@lru_cache(maxsize=1024)
def _sort_of(kind: Any) -> Any:
    """How instances are watched: None for never, a container's type, a getter of their state, or ``object``."""
    if kind in _ATOMS or issubclass(kind, (type, Enum)) or kind.__module__.partition(".")[0] in _FROZEN:
        return None
    if kind in (dict, list, set, tuple, frozenset):
        return kind
    shape = shape_of(kind)
    if shape is None or shape.style not in ("model", "object"):
        return object
    slots = {name for base in kind.__mro__ for name, item in vars(base).items() if type(item) is MemberDescriptorType}
    return attrgetter("__class__", "__dict__" if kind.__dictoffset__ else "__class__", *sorted(slots - {"__dict__"}))


class _Unwatchable(Exception):
    pass


class Shadow:
    """Never edited once it is made, so any thread may use it."""

    __slots__ = ("dicts", "empty", "items", "lengths", "lists", "objects", "opaque", "packed", "sized", "values")

    def __init__(self) -> None:
        self.empty: list[Any] = []
        self.sized: list[Any] = []
        """The containers that are not empty. ``dicts`` and ``lists`` have them again, by kind."""
        self.lengths: list[int] = []
        self.dicts: list[dict[Any, Any]] = []
        self.values: list[Any] = []
        self.lists: list[Any] = []
        """Lists and sets, and dicts for the sake of their keys."""
        self.items: list[Any] = []
        self.objects: dict[Any, tuple[list[Any], list[Any]]] = {}
        """For each getter, the objects that it serves and what it gave."""
        self.opaque: list[tuple[Any, bytes]] = []
        self.packed: list[tuple[list[Any], bytes]] = []

    def __add__(self, other: Shadow) -> Shadow:
        both = Shadow()
        both.packed = self.packed + other.packed
        both.empty, both.sized = self.empty + other.empty, self.sized + other.sized
        both.lengths, both.opaque = self.lengths + other.lengths, self.opaque + other.opaque
        both.dicts, both.values = self.dicts + other.dicts, self.values + other.values
        both.lists, both.items, both.objects = self.lists + other.lists, self.items + other.items, dict(self.objects)
        for getter, (objects, held) in other.objects.items():
            known = both.objects.get(getter)
            both.objects[getter] = (known[0] + objects, known[1] + held) if known else (objects, held)
        return both

    def holds(self, fingerprint: Fingerprint) -> bool:
        """Whether nothing has been edited."""
        try:
            for getter, (objects, held) in self.objects.items():
                if not all(map(is_, _flat(map(getter, objects)), held)):
                    return False
            return (
                not any(self.empty)
                and list(map(len, self.sized)) == self.lengths
                and all(map(is_, _flat(map(dict.values, self.dicts)), self.values))
                and all(map(is_, _flat(self.lists), self.items))
                and (not self.packed or all(_packed(values) == data for values, data in self.packed))
                and (not self.opaque or all(fingerprint(value) == data for value, data in self.opaque))
            )
        except (AttributeError, RuntimeError):  # a slot was deleted, or another thread is editing
            return False

    def _take(self, sort: Any, group: list[Any], fingerprint: Fingerprint) -> Iterable[Any]:
        """Note objects of one sort, and return what they hold."""
        if sort is object:
            for value in group:
                if (data := fingerprint(value)) is None:
                    raise _Unwatchable
                self.opaque.append((value, data))
            return ()
        if sort is tuple or sort is frozenset:
            return _flat(group)
        if not isinstance(sort, type):
            held = list(_flat(map(sort, group)))
            known = self.objects.setdefault(sort, ([], []))
            known[0].extend(group)
            known[1].extend(held)
            is_plain_model = hasattr(group[0], "__pydantic_fields_set__") and len(held) == _MODEL_PARTS * len(group)
            return self._take_models(group) if is_plain_model else held
        self.empty += filterfalse(None, group)
        group = list(filter(None, group))
        self.sized += group
        self.lengths += map(len, group)
        members = list(_flat(group))
        self.lists += group
        self.items += members
        if sort is not dict:
            return members
        values = list(_flat(map(dict.values, group)))
        self.dicts += group
        self.values += values
        return values if {*map(type, members)} <= _ATOMS else members + values

    def _take_models(self, models: list[Any]) -> list[Any]:
        """A pydantic model's names are its class's, so its ``__dict__`` needs no check of keys."""
        fields: list[Any] = list(map(vars, models))
        given = list(map(_given, models))
        values = list(_flat(map(dict.values, fields)))
        self.sized += fields + given
        self.lengths += map(len, fields + given)
        self.lists += given
        self.items += _flat(given)
        self.dicts += fields
        self.values += values
        return [*values, *_flat(map(_other_parts, models))]


def _packed(values: list[Any]) -> bytes | None:
    try:
        return pack(values)
    except (TypeError, ValueError, OverflowError):  # they are not plain
        return None


def plain_shadow_of(values: list[Any]) -> Shadow | None:
    """For small values that msgpack takes as they are, packing them again is the quickest check. None for others."""
    if (data := _packed(values)) is None:
        return None
    shadow = Shadow()
    shadow.packed.append((values, data))
    return shadow


def shadow_of(values: list[Any], fingerprint: Fingerprint) -> Shadow | None:
    """The shadow of these values, found a level at a time. None if they cannot be watched."""
    shadow, level = Shadow(), values
    for depth in range(_DEEPEST):
        kinds, below = list(map(type, level)), list[Any]()
        for kind in set(kinds) - _ATOMS:
            if (sort := _sort_of(kind)) is not None:
                group = list(compress(level, map(is_, kinds, repeat(kind))))
                if depth > 2 or len(group) > 256:  # what is shared would otherwise multiply from level to level
                    distinct = dict(zip(map(id, group), group, strict=True))
                    if depth and not distinct.keys().isdisjoint(map(id, values)):  # a link back, so there is no end
                        return None
                    group = list(distinct.values())
                try:
                    below += shadow._take(sort, group, fingerprint)
                except (AttributeError, RuntimeError, _Unwatchable):  # a slot is not set, or another thread is editing
                    return None
        if not below:
            return shadow
        level = below
    return None
