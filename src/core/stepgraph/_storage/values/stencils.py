"""Makes fresh copies of decoded objects several times as quickly as decoding them again could.

A stencil has *originals*, which nobody else can reach. A copy gets new containers and models, and shares only what
cannot change. Each kind of work is done for all of the objects in one call, so no Python code runs for any of them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from operator import attrgetter, itemgetter, setitem
from typing import Any

from stepgraph._storage.values.blocks import Block
from stepgraph._storage.values.shadows import FENCE, MODEL_PARTS, Shadow, is_immutable, is_plain_model, shadow_of

_in_slots = attrgetter(*MODEL_PARTS)
_OBJECT_BYTES = 300
"""Roughly what a container takes, with its share of the lists that lead to it."""


def _is_fixed(value: Any) -> bool:
    return all(map(_is_fixed, value)) if type(value) in (tuple, frozenset) else is_immutable(type(value))


class _Parts:
    """All that can change in some values. Raises TypeError unless it is plain containers and pydantic models."""

    def __init__(self, values: list[Any]) -> None:
        self.containers: dict[type, list[Any]] = {dict: [], list: [], set: []}
        self.models: list[Any] = []
        self.links: list[tuple[Any, Any, Any]] = []
        """Each container that holds another part, the key or index at which it does, and that part."""
        self.ids: set[int] = set()
        queue = deque([values])
        while queue:
            queue += self._take(queue.popleft())

    def _take(self, part: Any) -> list[Any]:
        """Note one part, and return those directly inside it."""
        kind = type(part)
        if id(part) in self.ids:
            raise TypeError("A codec has put one object in two places.")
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
    """Never edited once it is made."""

    def __init__(self, block: Block, originals: list[Any], parts: _Parts, shadow: Shadow) -> None:
        self.items, self._encoded, self._weight, self._shadow = block.items, block.encoded, block.weight, shadow
        self.size = block.weight + _OBJECT_BYTES * len(parts.ids)
        """Roughly the memory that it takes."""
        self._dicts, self._lists, self._sets = parts.containers.values()
        self._classes = list(map(type, parts.models))
        in_order = [*parts.models, *self._dicts, *self._lists, *self._sets, None, FENCE]
        places = {id(part): place for place, part in enumerate(in_order)}

        def picker(chosen: list[Any]) -> Callable[[list[Any]], Any]:
            """Finds the copies of these originals among all copies."""
            found = [places[id(part)] for part in chosen]
            return itemgetter(*found) if len(found) > 1 else lambda copies: [copies[place] for place in found]

        self._values, self._keys = picker([originals]), [key for _, key, _ in parts.links]
        self._holders, self._held = (picker([link[end] for link in parts.links]) for end in (0, 2))
        self._slots = [
            (_setter(self._classes[0], name), picker([getattr(model, name) for model in parts.models]))
            for name in (MODEL_PARTS if parts.models else ())
        ]
        self._watched = [picker(some) for some in (shadow.watched, shadow.dicts, shadow.empty)]

    @classmethod
    def of(cls, block: Block, originals: list[Any]) -> Stencil | None:
        """For a block that has just been decoded, given a second decoding of it. None if copies would not do."""
        shadow = shadow_of(originals, lambda _: None, lambda _: False)
        try:
            return cls(block, originals, _Parts(originals), shadow) if shadow else None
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
        shadow = self._shadow.of_copies(*(list(pick(copies)) for pick in self._watched))
        return Block(None, self._values(copies)[0], self._encoded, self.items, self._weight, shadow)


def _setter(model: type, slot: str) -> Any:
    """That of pydantic's base class, which passes by a model's own ``__setattr__``."""
    return next(vars(base)[slot] for base in model.__mro__ if MODEL_PARTS[1] in vars(base)).__set__
