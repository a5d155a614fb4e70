"""Makes fresh copies of decoded objects several times as quickly as decoding them again could.

A stencil has *originals*, which nobody else can reach. A copy gets new containers and models, and shares only what
cannot change. Each kind of work is done for all of the objects in one call, so no Python code runs for any of them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter, itemgetter, setitem
from typing import Any

from stepgraph._storage.values.blocks import BLOCK, Block, Members, weight_of
from stepgraph._storage.values.shadows import FENCE, MODEL_PARTS, Shadow, is_immutable, is_plain_model, shadow_of

_in_slots = attrgetter(*MODEL_PARTS)
_SHARED = "A codec has put one object in two places."
_OBJECT_BYTES = 300
"""Roughly what a container takes, with its share of the lists that lead to it."""


def _is_fixed(value: Any) -> bool:
    return all(map(_is_fixed, value)) if type(value) in (tuple, frozenset) else is_immutable(type(value))


class _Parts:
    """All that can change in some values. Raises TypeError unless it is plain containers and pydantic models."""

    def __init__(self, values: list[Any]) -> None:
        self.outermost = [values]
        self.containers: dict[type, list[Any]] = {dict: [], list: [], set: []}
        self.models: list[Any] = []
        self.links: list[tuple[Any, Any, Any]] = []
        """Each container that holds another part, the key or index at which it does, and that part."""
        self.ids: set[int] = set()
        queue = deque([values])
        while queue:
            queue += self._take(queue.popleft())

    def __add__(self, other: _Parts) -> _Parts:
        if not self.ids.isdisjoint(other.ids):
            raise TypeError(_SHARED)
        both = object.__new__(_Parts)
        both.outermost, both.models = self.outermost + other.outermost, self.models + other.models
        both.links, both.ids = self.links + other.links, self.ids | other.ids
        both.containers = {kind: some + other.containers[kind] for kind, some in self.containers.items()}
        return both

    def _take(self, part: Any) -> list[Any]:
        """Note one part, and return those directly inside it."""
        kind = type(part)
        if id(part) in self.ids:
            raise TypeError(_SHARED)
        self.ids.add(id(part))
        if is_plain_model(kind):
            self.models.append(part)
            return [inner for inner in _in_slots(part) if inner is not None]
        if kind not in self.containers or (kind is not list and not all(map(_is_fixed, part))):
            raise TypeError("It cannot be copied from outside.")
        self.containers[kind].append(part)
        entries = part.items() if kind is dict else enumerate(part) if kind is list else ()
        links = [(part, key, inner) for key, inner in entries if not _is_fixed(inner)]
        self.links += links
        return [inner for _, _, inner in links]


class Stencil:
    """For up to a block of elements. Never edited once it is made."""

    def __init__(self, encoded: list[Sequence[bytes]], parts: _Parts, shadow: Shadow) -> None:
        self.encoded, self.items, self._shadow = encoded, list(chain.from_iterable(encoded)), shadow
        self._weight = weight_of(encoded, self.items)
        self.size = self._weight + _OBJECT_BYTES * len(parts.ids)
        """Roughly the memory that it takes."""
        self._parts = parts if len(encoded) < BLOCK else None
        self._dicts, self._lists, self._sets = parts.containers.values()
        self._classes = list(map(type, parts.models))
        in_order = [*parts.models, *self._dicts, *self._lists, *self._sets, None, FENCE]
        places = {id(part): place for place, part in enumerate(in_order)}

        def picker(chosen: list[Any]) -> Callable[[list[Any]], Any]:
            """Finds the copies of these originals among all copies."""
            found = [places[id(part)] for part in chosen]
            return itemgetter(*found) if len(found) > 1 else lambda copies: [copies[place] for place in found]

        self._values, self._keys = picker(parts.outermost), [key for _, key, _ in parts.links]
        self._holders, self._held = (picker([link[end] for link in parts.links]) for end in (0, 2))
        self._slots = [
            (_setter(self._classes[0], name), picker([getattr(model, name) for model in parts.models]))
            for name in (MODEL_PARTS if parts.models else ())
        ]
        self._watched = [picker(some) for some in (shadow.watched, shadow.dicts, shadow.empty)]

    @classmethod
    def of(cls, encoded: list[Sequence[bytes]], originals: list[Any], before: Stencil | None) -> Stencil | None:
        """For elements that nobody else has, after those of the stencil ``before``. None if copies would not do."""
        if (shadow := shadow_of(originals, lambda _: None, lambda _: False)) is None:
            return None
        try:
            parts = _Parts(originals)
            if before is None:
                return cls(encoded, parts, shadow)
            assert before._parts is not None
            return cls(before.encoded + encoded, before._parts + parts, before._shadow + shadow)
        except TypeError:
            return None

    def copy(self) -> Block:
        """What decoding its items would give."""
        models: list[Any] = list(map(object.__new__, self._classes))
        dicts, lists, sets = map(dict.copy, self._dicts), map(list.copy, self._lists), map(set.copy, self._sets)
        copies = [*models, *dicts, *lists, *sets, None, FENCE]
        deque(map(setitem, self._holders(copies), self._keys, self._held(copies)), 0)
        for fill, pick in self._slots:
            deque(map(fill, models, pick(copies)), 0)
        shadow = self._shadow.of_copies(*[pick(copies) for pick in self._watched])
        return Block(
            Members(None, tuple(chain.from_iterable(self._values(copies)))),
            self.encoded,
            self.items,
            self._weight,
            shadow,
        )


def _setter(model: type, slot: str) -> Any:
    """That of pydantic's base class, which passes by a model's own ``__setattr__``."""
    return next(vars(base)[slot] for base in model.__mro__ if MODEL_PARTS[1] in vars(base)).__set__
