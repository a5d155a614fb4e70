"""Notices an edit in place far more quickly than encoding could.

A shadow lists every container and data object that some values reach, and what each of them holds. All is
compared by identity, since ``==`` hides 1 against True, 0.0 against -0.0, and the order of keys. The garbage
collector's ``get_referents`` lists what they hold in one call, so a message costs a third of a microsecond.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from ctypes import c_char, c_void_p
from enum import Enum
from functools import lru_cache
from gc import get_referents
from itertools import chain, compress, filterfalse, repeat
from operator import attrgetter, is_
from types import MemberDescriptorType
from typing import Any

from stepgraph._storage.values.choosing import shape_of

_flat = chain.from_iterable
MODEL_PARTS = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
"""Where a pydantic model keeps its state."""
_model_parts = attrgetter(*MODEL_PARTS)
FENCE = (range(0),)
"""Its one referent, which no other code has, shows where those of the container before it end.

That is an atom, so a walk through referents passes over it.
"""
POINTER = tuple.__itemsize__
"""The bytes that ``identities`` takes for each object."""
_FIRST_POINTER, _ARRAY = tuple.__basicsize__, list.__basicsize__ - 2 * POINTER
_pointer_at: Callable[[int], Any] = c_void_p.from_address
_memory_at: Callable[[int], Any] = (c_char * sys.maxsize).from_address
"""A slice of this is a copy, as ``string_at`` would make in five times as long."""
_FEW, _MANY = 4, 16
_CROWD = 32
"""So many values, and what they hold, are quicker to take a class at a time."""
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
    pointers: bytes = _memory_at(id(held) + _FIRST_POINTER)[: len(held) * POINTER]
    return pointers


def _identities_in(own: list[Any]) -> bytes:
    """The same for a list that no other thread has, which spares the tuple. A list points to its array."""
    pointers: bytes = _memory_at(_pointer_at(id(own) + _ARRAY).value)[: len(own) * POINTER] if own else b""
    return pointers


class _Unwatchable(Exception):
    pass


class Shadow:
    """Never edited once it is made, so any thread may use it. By then its lists are tuples, but for ``held``.

    A call takes a tuple as its arguments without a copy, and an empty one is no work for the garbage collector.
    """

    __slots__ = ("dicts", "empty", "held", "held_ids", "key_ids", "keys", "lacks_id", "opaque", "watched")

    def __init__(self) -> None:
        self.watched: Any = []
        """The data objects, and the containers that are not empty. A ``FENCE`` follows each container."""
        self.held: list[Any] = []
        """Their referents, which this keeps alive so that no other object can take an address in ``held_ids``."""
        self.held_ids = b""
        self.dicts: Any = []
        """The dicts again, since keys that are texts are not among the referents."""
        self.keys: Any = []
        self.key_ids = b""
        self.empty: Any = []
        self.opaque: Any = []
        """The objects whose insides cannot be seen, each with its encoding."""
        self.lacks_id = False
        """Whether it may watch an object whose ``id`` is None, which even ``add_messages`` would edit."""

    def __add__(self, other: Shadow) -> Shadow:
        both = object.__new__(Shadow)
        both.watched, both.dicts = self.watched + other.watched, self.dicts + other.dicts
        both.held, both.held_ids = self.held + other.held, self.held_ids + other.held_ids
        both.keys, both.key_ids = self.keys + other.keys, self.key_ids + other.key_ids
        both.empty, both.opaque = self.empty + other.empty, self.opaque + other.opaque
        both.lacks_id = self.lacks_id or other.lacks_id
        return both

    def of_copies(self, watched: Sequence[Any], dicts: Sequence[Any], empty: Sequence[Any]) -> Shadow:
        """The shadow of exact copies of its objects, which share their keys. It must have none that are opaque."""
        twin = object.__new__(Shadow)
        twin.watched, twin.dicts, twin.empty, twin.opaque = tuple(watched), tuple(dicts), tuple(empty), ()
        twin.keys, twin.key_ids = self.keys, self.key_ids
        twin.held = get_referents(*watched)
        twin.held_ids, twin.lacks_id = _identities_in(twin.held), self.lacks_id
        return twin

    def holds(self, fingerprint: Fingerprint) -> bool:
        """Whether nothing has been edited."""
        try:
            return (
                (not self.watched or _identities_in(get_referents(*self.watched)) == self.held_ids)
                and not any(self.empty)
                and (not self.dicts or identities(_flat(self.dicts)) == self.key_ids)
                and (not self.opaque or all(fingerprint(value) == data for value, data in self.opaque))
            )
        except RuntimeError:  # another thread is editing
            return False

    def _finished(self) -> Shadow:
        self.held_ids, self.key_ids = _identities_in(self.held), _identities_in(self.keys)
        self.watched, self.dicts, self.keys = tuple(self.watched), tuple(self.dicts), tuple(self.keys)
        self.empty, self.opaque = tuple(self.empty), tuple(self.opaque)
        return self

    def _watch(self, *objects: Any) -> list[Any]:
        self.watched += objects
        self.held += (held := get_referents(*objects))
        return held

    def _watch_keys(self, entries: dict[Any, Any]) -> None:
        self.dicts.append(entries)
        self.keys += entries

    def _take_container(self, container: Any, fingerprint: Fingerprint) -> Sequence[Any]:
        held = self._watch(container, FENCE)
        del held[-1]
        if type(container) is dict:
            if not held:  # in Python 3.13, an object's __dict__ may show none
                raise _Unwatchable
            self._watch_keys(container)
        return held

    def _take_tuple(self, members: Any, fingerprint: Fingerprint) -> Sequence[Any]:
        return tuple(members)

    def _take_opaque(self, value: Any, fingerprint: Fingerprint) -> Sequence[Any]:
        if (data := fingerprint(value)) is None:
            raise _Unwatchable
        self.opaque.append((value, data))
        self.lacks_id = True
        return ()

    def _take_object(self, instance: Any, fingerprint: Fingerprint) -> Sequence[Any]:
        """Referents do not say which slot each is from, so every slot must be set.

        Attributes are referents of their object or of its ``__dict__``, depending on the version of Python.
        """
        kind: Any = type(instance)
        in_slots, fields = _getter_of_slots(kind)(instance), vars(instance) if kind.__dictoffset__ else {}
        self._watch_keys(fields)
        self._watch(instance, fields, FENCE)
        self.lacks_id |= fields.get("id", "") is None
        return (*in_slots, *fields.values())

    def _take_model(self, model: Any, fingerprint: Fingerprint) -> Sequence[Any]:
        """A pydantic model's names are its class's, so its ``__dict__`` needs no check of keys."""
        fields, given, extra, private = _model_parts(model)
        self._watch(given, model, fields, FENCE)  # the model's own referents fence off those of the set
        self.lacks_id |= fields.get("id", "") is None
        return (extra, private, *fields.values())

    def _take_many(self, level: Sequence[Any], seen: set[int], below: list[Any]) -> list[Any]:
        """Take the short containers and the models among many objects, a class at a time. Returns the others.

        What they hold goes in ``below``.
        """
        others: list[Any] = []
        kinds: list[Any] = [*map(type, level)]
        for kind in {*kinds} - _ATOMS:
            take, some = _taker_of(kind), [*compress(level, map(is_, kinds, repeat(kind)))]
            if kind in _CONTAINERS:
                self.empty += filterfalse(None, some)
                some = [*filter(None, some)]
            is_short = take in (Shadow._take_container, Shadow._take_tuple) and max(map(len, some), default=0) < _MANY
            ids = {*map(id, some)}
            if not (is_short or take is Shadow._take_model) or len(ids) < len(some) or not seen.isdisjoint(ids):
                others += some if take else ()
                continue
            seen |= ids
            if take is Shadow._take_tuple:
                below += _flat(some)
            else:
                below += self._take_containers(kind, some) if is_short else self._take_models(some)
        return others

    def _take_containers(self, kind: type, containers: list[Any]) -> list[Any]:
        held = self._watch(*_flat(zip(containers, repeat(FENCE))))
        if kind is dict:
            if not all(map(get_referents, containers)):
                raise _Unwatchable
            self.dicts += containers
            self.keys += _flat(containers)
        return held

    def _take_models(self, models: list[Any]) -> Iterable[Any]:
        fields, given, extra, private = zip(*map(_model_parts, models), strict=True)
        self._watch(*_flat(zip(given, models, fields, repeat(FENCE))))
        self.lacks_id |= any(map(is_, map(dict.get, fields, repeat("id"), repeat("")), repeat(None)))
        return chain(extra, private, _flat(map(dict.values, fields)))


_NOTHING = Shadow()._finished()


def is_immutable(kind: type) -> bool:
    """Whether no instance can change, nor holds anything that can."""
    return _taker_of(kind) is None


def is_plain_model(kind: type) -> bool:
    """Whether it is a pydantic model that keeps nothing outside pydantic's own slots."""
    return _taker_of(kind) is Shadow._take_model


def _slots_of(kind: type) -> set[str]:
    slots = {name for base in kind.__mro__ for name, item in vars(base).items() if type(item) is MemberDescriptorType}
    return slots - {"__dict__"}


@lru_cache(maxsize=1024)
def _getter_of_slots(kind: Any) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter("__class__", "__class__", *_slots_of(kind))  # with two names or more, it gives a tuple


@lru_cache(maxsize=1024)
def _taker_of(kind: Any) -> Callable[[Shadow, Any, Fingerprint], Sequence[Any]] | None:
    """How instances are watched. None for those that never change."""
    if kind in _ATOMS or issubclass(kind, (type, Enum)) or kind.__module__.partition(".")[0] in _FROZEN:
        return None
    if kind in _CONTAINERS:
        return Shadow._take_container
    if kind in (tuple, frozenset):
        return Shadow._take_tuple
    shape = shape_of(kind)
    if shape is None or shape.style not in ("model", "object"):
        return Shadow._take_opaque
    return Shadow._take_model if _slots_of(kind) == {*MODEL_PARTS[1:]} else Shadow._take_object


def shadow_of(values: Sequence[Any], fingerprint: Fingerprint, is_watched: Callable[[Any], object]) -> Shadow | None:
    """The shadow of these values. None if they cannot be watched.

    Also None for a few values around many that have a shadow already, such as a subgraph's input, since
    that would repeat it. ``is_watched`` says whether an object has one.
    """
    kind: Any
    if _ATOMS.issuperset(map(type, values)):
        return _NOTHING
    seen: set[int] = set()
    shadow, level, own = Shadow(), values, set(map(id, values))
    try:
        while level:
            below: list[Any] = []
            for item in level if len(values) < _CROWD else shadow._take_many(level, seen, below):
                if (kind := type(item)) in _ATOMS:
                    continue
                if kind in _CONTAINERS and not item:
                    shadow.empty.append(item)
                elif id(item) in seen:
                    if id(item) in own and level is not values:  # a link back, which may lead to the whole state
                        return None
                elif take := _taker_of(kind):
                    seen.add(id(item))
                    inside = take(shadow, item, fingerprint)
                    if len(inside) < _MANY:
                        below += inside
                    elif len(values) <= _FEW and is_watched(inside[len(inside) // 2]):
                        return None
                    elif not _ATOMS.issuperset(map(type, inside)):
                        below += inside
            level = below
    except (AttributeError, RuntimeError, _Unwatchable):  # a slot is not set, or another thread is editing
        return None
    return shadow._finished()
