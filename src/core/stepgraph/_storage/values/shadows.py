"""Notices an edit in place far more quickly than encoding could.

A shadow lists every container and data object that some values reach, and what each of them holds. All is
compared by identity, since ``==`` hides 1 against True, 0.0 against -0.0, and the order of keys. The garbage
collector's ``get_referents`` lists what they hold in one call, so a message costs a third of a microsecond.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from ctypes import string_at
from enum import Enum
from functools import lru_cache
from gc import get_referents
from itertools import chain, filterfalse
from operator import attrgetter
from types import MemberDescriptorType
from typing import Any

from stepgraph._storage.values.choosing import shape_of

_flat = chain.from_iterable
_given = attrgetter("__pydantic_fields_set__")
_other_parts = attrgetter("__pydantic_extra__", "__pydantic_private__")
_MODEL_SLOTS = {"__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"}
_DEEPEST = 40
_FEW, _MANY = 4, 16
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, complex, range, type})
_CONTAINERS = frozenset({dict, list, set})
_FROZEN = frozenset({"datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid", "zoneinfo"})
"""The classes of these modules have instances that never change."""

Fingerprint = Callable[[Any], bytes | None]
"""Encodes an object whose insides cannot be seen. None if it cannot be stored, though a codec may look inside it."""


def identities(objects: Iterable[Any]) -> bytes:
    """Bytes that are equal only for the very same objects in the same order, for as long as those stay alive.

    They are a copy of a tuple's array of pointers, which is seven times as quick as asking ``is`` of each pair.
    """
    held = tuple(objects)
    return string_at(id(held) + tuple.__basicsize__, len(held) * tuple.__itemsize__)


class _Unwatchable(Exception):
    pass


class Shadow:
    """Never edited once it is made, so any thread may use it."""

    __slots__ = ("dicts", "empty", "held", "held_ids", "key_ids", "keys", "lengths", "opaque", "sized", "watched")

    def __init__(self) -> None:
        self.watched: list[Any] = []
        """The data objects, and the containers that are not empty."""
        self.held: list[Any] = []
        """Their referents, which this keeps alive so that no other object can take an address in ``held_ids``."""
        self.held_ids = b""
        self.sized: list[Any] = []
        """Those containers again. Their ``lengths`` show where the referents of one end."""
        self.lengths: list[int] = []
        self.dicts: list[dict[Any, Any]] = []
        """The dicts again, since keys that are texts are not among the referents."""
        self.keys: list[Any] = []
        self.key_ids = b""
        self.empty: list[Any] = []
        self.opaque: list[tuple[Any, bytes]] = []

    def __add__(self, other: Shadow) -> Shadow:
        both = object.__new__(Shadow)
        for name in self.__slots__:
            setattr(both, name, getattr(self, name) + getattr(other, name))
        return both

    def of_copies(self, watched: list[Any], sized: list[Any], dicts: list[Any], empty: list[Any]) -> Shadow:
        """The shadow of exact copies of its objects, which share their keys. It must have none that are opaque."""
        twin = Shadow()
        twin.watched, twin.sized, twin.dicts, twin.empty = watched, sized, dicts, empty
        twin.lengths, twin.keys, twin.key_ids = self.lengths, self.keys, self.key_ids
        twin.held = get_referents(*watched)
        twin.held_ids = identities(twin.held)
        return twin

    def holds(self, fingerprint: Fingerprint) -> bool:
        """Whether nothing has been edited."""
        try:
            return (
                (not self.watched or identities(get_referents(*self.watched)) == self.held_ids)
                and list(map(len, self.sized)) == self.lengths
                and not any(self.empty)
                and (not self.dicts or identities(_flat(self.dicts)) == self.key_ids)
                and (not self.opaque or all(fingerprint(value) == data for value, data in self.opaque))
            )
        except RuntimeError:  # another thread is editing
            return False

    def take(self, level: list[Any], fingerprint: Fingerprint) -> list[Any]:
        """Note these objects, none of which is an atom, and return what they hold."""
        below: list[Any] = []
        kinds = set(map(type, level))
        if others := kinds - _CONTAINERS:
            for kind in others:
                if take := _taker_of(kind):
                    group = level if len(kinds) == 1 else [item for item in level if type(item) is kind]
                    below += take(self, group, fingerprint)
            if len(others) == len(kinds):
                return below
            level = [item for item in level if type(item) in _CONTAINERS]
        self.empty += filterfalse(None, level)
        if level := list(filter(None, level)):
            dicts = level if kinds == {dict} else [item for item in level if type(item) is dict]
            if not all(map(get_referents, dicts)):  # in Python 3.13, an object's __dict__ may show none
                raise _Unwatchable
            self._watch_keys(dicts)
            below += self._watch_containers(level)
        return below

    def _watch(self, objects: list[Any]) -> list[Any]:
        held = get_referents(*objects)
        self.watched += objects
        self.held += held
        return held

    def _watch_keys(self, dicts: list[Any]) -> None:
        self.dicts += dicts
        self.keys += _flat(dicts)

    def _watch_containers(self, containers: list[Any]) -> list[Any]:
        self.sized += containers
        self.lengths += map(len, containers)
        return self._watch(containers)

    def _take_tuples(self, tuples: list[Any], fingerprint: Fingerprint) -> Iterable[Any]:
        return _flat(tuples)

    def _take_opaque(self, values: list[Any], fingerprint: Fingerprint) -> Iterable[Any]:
        for value in values:
            if (data := fingerprint(value)) is None:
                raise _Unwatchable
            self.opaque.append((value, data))
        return ()

    def _take_objects(self, objects: list[Any], fingerprint: Fingerprint) -> Iterable[Any]:
        """Referents do not say which slot each is from, so every slot must be set."""
        kind: Any = type(objects[0])
        in_slots = [*_flat(map(_getter_of_slots(kind), objects))]
        fields = list(map(vars, objects)) if kind.__dictoffset__ else []
        self._watch_keys(fields)
        return chain(in_slots, self._watch_attributes(objects, fields))

    def _take_models(self, models: list[Any], fingerprint: Fingerprint) -> Iterable[Any]:
        """A pydantic model's names are its class's, so its ``__dict__`` needs no check of keys."""
        self._watch_containers(list(map(_given, models)))
        return chain(self._watch_attributes(models, list(map(vars, models))), _flat(map(_other_parts, models)))

    def _watch_attributes(self, objects: list[Any], fields: list[Any]) -> Iterable[Any]:
        """Attributes are referents of their object or of its ``__dict__``, depending on the version of Python."""
        self._watch(objects)
        self._watch_containers(fields)
        return _flat(map(dict.values, fields))


def is_immutable(kind: type) -> bool:
    """Whether no instance can change, nor holds anything that can."""
    return kind in _ATOMS or (kind not in _CONTAINERS and _taker_of(kind) is None)


def is_plain_model(kind: type) -> bool:
    """Whether it is a pydantic model that keeps nothing outside pydantic's own slots."""
    return kind not in _ATOMS and kind not in _CONTAINERS and _taker_of(kind) is Shadow._take_models


def _slots_of(kind: type) -> set[str]:
    slots = {name for base in kind.__mro__ for name, item in vars(base).items() if type(item) is MemberDescriptorType}
    return slots - {"__dict__"}


@lru_cache(maxsize=1024)
def _getter_of_slots(kind: Any) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter("__class__", "__class__", *_slots_of(kind))  # with two names or more, it gives a tuple


@lru_cache(maxsize=1024)
def _taker_of(kind: Any) -> Callable[[Shadow, list[Any], Fingerprint], Iterable[Any]] | None:
    """How instances are watched. None for those that never change."""
    if issubclass(kind, (type, Enum)) or kind.__module__.partition(".")[0] in _FROZEN:
        return None
    if kind in (tuple, frozenset):
        return Shadow._take_tuples
    shape = shape_of(kind)
    if shape is None or shape.style not in ("model", "object"):
        return Shadow._take_opaque
    return Shadow._take_models if _slots_of(kind) == _MODEL_SLOTS else Shadow._take_objects


def shadow_of(values: list[Any], fingerprint: Fingerprint, is_watched: Callable[[Any], object]) -> Shadow | None:
    """The shadow of these values, found a level at a time. None if they cannot be watched.

    Also None for a few values around many that have a shadow already, such as a subgraph's input, since
    that would repeat it. ``is_watched`` says whether an object has one.
    """
    shadow, level = Shadow(), values
    for depth in range(_DEEPEST):
        if len(level) >= _MANY and len(values) <= _FEW and is_watched(level[len(level) // 2]):
            return None
        if _ATOMS.issuperset(map(type, level)):
            shadow.held_ids, shadow.key_ids = identities(shadow.held), identities(shadow.keys)
            return shadow
        level = [item for item in level if type(item) not in _ATOMS]
        if depth > 2 or len(level) > 8 * len(values):  # what is shared would otherwise multiply from level to level
            distinct = dict(zip(map(id, level), level, strict=True))
            if not distinct.keys().isdisjoint(map(id, values)):  # a link back, so there is no end
                return None
            level = list(distinct.values())
        try:
            level = shadow.take(level, fingerprint)
        except (AttributeError, RuntimeError, _Unwatchable):  # a slot is not set, or another thread is editing
            return None
    return None
