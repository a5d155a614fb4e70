"""Rewrites a value in the types that msgpack has, and enforces the limits on what is stored."""

from __future__ import annotations

import os
from collections.abc import Callable
from itertools import chain
from math import inf
from operator import length_hint
from typing import Any

from msgpack import ExtType

from stepgraph._storage.values.packing import MAX_BYTES, pack
from stepgraph._storage.values.pieces import LONG
from stepgraph._storage.values.shape import Lenient
from stepgraph.errors import SerializationError

MAX_DEPTH = 256
"""How deeply a stored value may nest. A data object and its fields count as two levels."""

MARK = ExtType(0, b"")
SCALARS = frozenset({type(None), bool, float})
LOWEST, HIGHEST = -(2**63), 2**64 - 1
ITEM_BYTES = 8
"""What each item adds to a value's size, so that the limit also bounds their number."""
LONG_CONTAINER = 16
"""From this many elements up, a list or dict inside another value is made of items too."""
_WORTH_REMEMBERING = 256
_MANY = 32
"""A collection of more parts is measured at once, if it can be."""
_SHALLOW = 8
"""Down to this depth, a list or dict is not checked for containing itself."""
NUMBERS = SCALARS | {int}
ATOMS = NUMBERS | {str, bytes}
_PLAIN = ATOMS | {list, dict}
_WIDEST_LEVEL = 2**19
_CUT = frozenset({str, bytes, list, dict})
_NONCE = os.urandom(12)
_GAP = pack(ExtType(1, _NONCE + bytes(4)))[:-4]
"""No data holds these bytes, since they are random and are never stored."""

CutOut = Callable[[Any, int, set[int], list[Any] | None], Any]


class LimitError(SerializationError):
    """A value is too large or too deep. Unlike a lock, it is data, so it is never left out in silence."""


TOO_LARGE = f"it is larger than the limit of {MAX_BYTES >> 20} MiB"


class Lowering:
    """Lowers one value, in time linear in its memory.

    ``marked(value, canonical)`` gives one level of a value that msgpack has no type for.
    ``cut_out(value, depth, path, marked)`` is offered each long text and each list or dict inside the value, and each
    other long collection with its marked form. If it takes one, by returning something with a ``weight``, that goes in
    ``taken`` and a gap with its index goes in its place.
    """

    __slots__ = ("canonical", "cut_out", "done", "marked", "path", "size", "taken")

    def __init__(
        self, marked: Callable[[Any, bool], list[Any]], canonical: bool, cut_out: CutOut | None = None
    ) -> None:
        self.marked, self.canonical, self.cut_out = marked, canonical, cut_out
        self.taken: list[Any] = []
        self.size = 0
        self.path: set[int] = set()
        """The ids of the values that hold the current one."""
        self.done: dict[int, tuple[Any, Any, int, int]] = {}
        """Large parts by id: the part (to keep its id taken), its plain form, its size, its depth."""

    def lower(self, value: Any, depth: int) -> Any:
        """The value itself if it is plain throughout, and otherwise a copy that is."""
        if self.done and (known := self.done.get(id(value))) and depth <= known[3]:
            self.size += known[2]
            return known[1]
        start, size, plain, kind = self.size, 0, value, type(value)
        if kind is dict:
            if len(value) > _MANY and depth <= _SHALLOW and not self.canonical and (total := _entries_size(value)):
                return self._at_once(value, value, total, depth)
            for key in value:
                if type(key) is str:
                    size += len(key)
                elif not (type(key) is int and LOWEST <= key <= HIGHEST):
                    kind = object
        elif kind is list:
            if len(value) > _MANY and depth < 4 and self._in_bulk(value) and (bulk := plain_size(value)):
                return self._at_once(value, value, bulk, depth)
        elif kind is Lenient:
            return self._lower_leniently(value, depth)
        is_marked = kind is not dict and kind is not list
        # A cycle of lists and dicts always gets this deep, and ordinary ones are spared the bookkeeping.
        if on_path := is_marked or depth > _SHALLOW:
            if depth > MAX_DEPTH:
                raise LimitError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
            if id(value) in self.path:
                raise SerializationError("it contains itself")
            if is_marked:
                plain, size = self.marked(value, self.canonical), 0
                flat = _flat_size(plain) if plain[1] == "codec" and depth <= _SHALLOW and not self.canonical else 0
                if flat and self.size + flat <= MAX_BYTES:
                    self.size += flat
                    if flat > _WORTH_REMEMBERING:
                        self.done[id(value)] = (value, plain, flat, depth)
                    return plain
            self.path.add(id(value))
            if is_marked and len(plain) > _MANY and (quick := self._collection(value, plain, depth)):
                self.path.remove(id(value))
                return quick
        size += ITEM_BYTES * len(plain)
        if size > MAX_BYTES:
            raise LimitError(TOO_LARGE)
        for place, item in value.items() if kind is dict else enumerate(plain):
            sort = type(item)
            if sort is str or sort is bytes:
                if len(item) < LONG or self.cut_out is None:
                    size += len(item)
                    continue
            elif sort in SCALARS or item is MARK or (sort is int and LOWEST <= item <= HIGHEST):
                continue
            elif sort is bytearray or (sort is memoryview and _equals_its_bytes(item)):
                size += len(item)
                continue
            offered = sort in _CUT and len(item) > 2
            taken = self.cut_out(item, depth + 1, self.path, None) if offered and self.cut_out else None
            if (lowered := self.lower(item, depth + 1) if taken is None else self._gap(taken)) is not item:
                if plain is value:
                    plain = value.copy()
                plain[place] = lowered
        self.size += size
        if self.size > MAX_BYTES:
            raise LimitError(TOO_LARGE)
        if self.canonical:
            plain = _sorted(value, plain)
        if on_path:
            self.path.remove(id(value))
        if self.size - start > _WORTH_REMEMBERING:
            self.done[id(value)] = (value, plain, self.size - start, depth)
        return plain

    def _at_once(self, value: Any, plain: Any, size: int, depth: int) -> Any:
        """Take a plain form that has been measured as a whole."""
        self.size += size
        if self.size > MAX_BYTES:
            raise LimitError(TOO_LARGE)
        self.done[id(value)] = (value, plain, size, depth)
        return plain

    def _collection(self, value: Any, marked: list[Any], depth: int) -> Any:
        """A long tuple, set, deque or mapping, without a look at each of its parts. None if they need one."""
        if self.canonical:
            return None
        if type(marked[-1]) in ATOMS and (size := _atoms_size(marked[2:])):
            return self._at_once(value, marked, size + 2 * ITEM_BYTES + len(marked[1]), depth)
        taken = self.cut_out(value, depth, self.path, marked) if self.cut_out else None
        return taken and self._gap(taken)

    def _in_bulk(self, items: list[Any]) -> bool:
        """Whether a list may be taken as it is, with nothing inside it sorted or cut out."""
        return not self.canonical and (self.cut_out is None or type(items[0]) not in (list, dict))

    def _gap(self, taken: Any) -> ExtType:
        self.size += taken.weight
        if self.size > MAX_BYTES:
            raise LimitError(TOO_LARGE)
        self.taken.append(taken)
        return ExtType(1, _NONCE + (len(self.taken) - 1).to_bytes(4))

    def around_gaps(self, data: bytes) -> list[Any]:
        """The bytes between the gaps of the packed value, and in turn with them what was taken out of each."""
        if not self.taken:
            return [data]
        first, *rest = data.split(_GAP)
        return [first, *chain.from_iterable((self.taken[int.from_bytes(part[:4])], part[4:]) for part in rest)]

    def _lower_leniently(self, value: Lenient, depth: int) -> dict[str, Any]:
        plain, path = {}, set(self.path)
        for name, item in value.items.items():
            try:
                plain.update(self.lower({name: item}, depth))
            except SerializationError as error:
                if name not in value.optional or isinstance(error, LimitError):
                    raise
                self.path = set(path)
                plain.update(self.lower(value.instead(name, item), depth))
        return _sorted(value, plain) if self.canonical else plain


def _flat_size(coded: list[Any]) -> int:
    """The size of a codec's ``[MARK, "codec", name, [text, {text: text}]]``, as most messages are. Otherwise 0."""
    payload = coded[3]
    if not (type(payload) is list and len(payload) == 2 and type(payload[0]) is str and type(payload[1]) is dict):
        return 0
    size = 6 * ITEM_BYTES + len(coded[1]) + len(coded[2]) + len(payload[0])
    for key, text in payload[1].items():
        if type(key) is not str or type(text) is not str or size >= LONG:
            return 0
        size += ITEM_BYTES + len(key) + len(text)
    return size if size < LONG else 0


def _entries_size(entries: dict[Any, Any]) -> int:
    """The size of a plain dict of numbers and short texts. Otherwise 0."""
    values = _atoms_size([*entries.values()])
    keys = plain_size([*entries]) if values and {*map(type, entries)} <= {str, int} else None
    return values + keys - ITEM_BYTES * len(entries) if keys else 0


def _atoms_size(items: list[Any]) -> int:
    """The size of a list of numbers and short texts. Otherwise 0."""
    kinds = {*map(type, items)}
    if not kinds <= ATOMS or (not kinds <= NUMBERS and max(map(length_hint, items)) >= LONG):
        return 0
    return plain_size(items) or 0


def plain_size(items: list[Any], most: float = inf, is_cut: Callable[[Any], bool] | None = None) -> int | None:
    """The size of a list that msgpack can take as it is, or None if it needs a closer look.

    Also None if that is over ``most``, or if a long list or dict in it ``is_cut`` out. This works a level at a time,
    with its loops in C.
    """
    size = ITEM_BYTES * len(items)
    for _ in range(8):
        kinds = set(map(type, items))
        if not kinds <= _PLAIN:
            return None
        found: dict[type, list[Any]] = {
            kind: items if len(kinds) == 1 else [item for item in items if type(item) is kind]
            for kind in kinds - SCALARS
        }
        if int in found and not LOWEST <= min(found[int]) <= max(found[int]) <= HIGHEST:
            return None
        size += sum(map(len, found.get(str, ()))) + sum(map(len, found.get(bytes, ())))
        lists, dicts = found.get(list, []), found.get(dict, [])
        count = sum(map(len, lists)) + sum(map(len, dicts))
        if count > _WIDEST_LEVEL or size + ITEM_BYTES * count > most:
            return None
        if not count:
            return size
        if is_cut and any(map(is_cut, [one for one in chain(lists, dicts) if len(one) >= LONG_CONTAINER])):
            return None
        keys = [*chain.from_iterable(dicts)]
        if not set(map(type, keys)) <= {str}:
            return None
        size += ITEM_BYTES * count + sum(map(len, keys))
        items = [*chain.from_iterable(lists), *chain.from_iterable(map(dict.values, dicts))]
    return None


def _equals_its_bytes(view: memoryview) -> bool:
    return view.contiguous and view.format == "B" and view.ndim == 1


def _sorted(value: Any, plain: Any) -> Any:
    if type(plain) is dict:
        return {key: plain[key] for key in sorted(plain, key=pack)}
    if type(value) is dict:
        pairs = sorted(zip(plain[2::2], plain[3::2], strict=True), key=lambda pair: pack(pair[0]))
        return [*plain[:2], *chain.from_iterable(pairs)]
    return [*plain[:2], *sorted(plain[2:], key=pack)] if type(value) in (set, frozenset) else plain
