"""Encodes a large value as items, and spares the work for those that it has encoded before.

The items join to exactly the bytes that ``ValueCodec.encode`` gives. An item is an element of a list or tuple, an
entry of a dict, or a piece of a long text; an element that holds such a list or text is several. Elements
are remembered by identity in *blocks* of neighbours, each with a shadow that notices any edit in place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, compress, count, filterfalse, repeat
from operator import add
from typing import Any, Literal

from stepgraph._storage.values import pieces, standard
from stepgraph._storage.values.blocks import BLOCK, DEEPEST, Block, Members
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._storage.values.lowering import (
    ATOMS,
    HIGHEST,
    ITEM_BYTES,
    LONG_CONTAINER,
    LOWEST,
    MARK,
    NUMBERS,
    TOO_LARGE,
    LimitError,
)
from stepgraph._storage.values.packing import MAX_BYTES, container_header, element_ends, header_length, pack
from stepgraph._storage.values.readable import MOST_ITEMS, Counted
from stepgraph._storage.values.remembered import Frozen, Lull, Remembered
from stepgraph._storage.values.shadows import Shadow, shadow_of
from stepgraph.errors import SerializationError

SMALLEST = 256
"""A value of fewer bytes is stored whole."""
_MANY = 16
"""So many new elements are worth encoding in batches."""
_FIRST_BATCH, _BATCH_SLACK = 4, 2**16
"""In elements, and in bytes. The slack lets a batch have one long element, such as a system prompt."""
_FEW_BLOCKS = 3
"""As many as one turn makes of a short conversation: the old messages, the question and the answer."""
_NO_BLOCKS: Iterator[Block] = iter(())
_flat = chain.from_iterable

Brief = Literal["value", "wrapper"]
"""What will not be met again, and so is not worth remembering: a whole value, or the small dict around its parts."""
Held = Sequence[Sequence[bytes]]
"""The items of each stored value that another may hold, as a Send or a result holds a part of the state."""
_Source = tuple[int, int, Block | None, int]
"""The place and length of a stretch of loose elements; a block that has them, if any, and their place there."""


class Freezer(Remembered):
    """Serves one outermost run and its subgraphs, on any thread."""

    def freeze(
        self, codec: ValueCodec, value: Any, what: str, earlier: Sequence[bytes], brief: Brief | None, held: Held = ()
    ) -> bytes | Frozen:
        """``earlier`` are the items of the value that this one replaces, and ``what`` names it in errors."""
        try:
            freezing = _Freezing(self, codec, earlier, brief != "value", held)
            is_wrapper = brief == "wrapper" and type(value) is dict and len(value) < LONG_CONTAINER
            frozen = freezing.wrapper(value) if is_wrapper else freezing.whole(value, what)
            if frozen.weight > MOST_ITEMS:  # fewer bytes cannot hold too many
                self.counted[what] = self.counted.get(what, Counted()).after(frozen.head, frozen.items)
        except Exception:  # the codec knows best what to say of it
            data = codec.encode(value, what)
            frozen = Frozen(b"", pieces.cut(data, earlier), len(data))
        if frozen.weight < 4 * SMALLEST and len(data := b"".join((frozen.head, *frozen.items))) < SMALLEST:
            return data
        self.make_room(frozen.weight)
        return frozen

    def learn(self, codec: ValueCodec, value: Any, data: bytes, items: list[bytes]) -> list[Block]:
        """Take note that a value has just been decoded from ``data``, which is a header and these items.

        Returns the blocks of a list or dict.
        """
        if type(value) in (str, bytes):
            self.remember_text(value, Frozen(data[: header_length(data)], items, len(data)))
        if type(value) not in (list, dict) or not value or not _is_itemized(value):
            return []
        return self._learn_blocks(codec, value, data, items)

    def learn_collection(self, codec: ValueCodec, value: Any, head: bytes, items: list[bytes]) -> None:
        """``learn``, for a value with more than a header before its items, as a long tuple, deque or mapping has."""
        if (form := standard.name_of(type(value))) and head[header_length(head) :] == _start_of(form):
            parts = [*standard.FORMS[form].split(value)]
            if parts and not isinstance(value, set | frozenset):
                self._learn_blocks(codec, parts, b"".join((container_header(parts, len(parts)), *items)), items)

    def _learn_blocks(self, codec: ValueCodec, value: Any, data: bytes, items: list[bytes]) -> list[Block]:
        encoded: list[Any] = list(zip(items, strict=True))
        if len(items) != len(value):
            ends = dict(zip(accumulate(map(len, items), initial=header_length(data)), count()))
            cuts = [ends.get(end) for end in element_ends(data)[:: 2 if type(value) is dict else 1]]
            if None in cuts or len(cuts) != len(value) + 1:
                return []
            encoded = list(map(items.__getitem__, map(slice, cuts, cuts[1:])))
        members, freezing, blocks = Members.of(value), _Freezing(self, codec, (), True), []
        for at in range(0, len(value), BLOCK):
            some = members.between(at, min(at + BLOCK, len(value)))
            blocks.append(block := Block.of(some, encoded[at : at + BLOCK], freezing.shadow(some.values)))
            self.take_fresh(block)
        return blocks


def _start_of(form: str) -> bytes:
    """What stands between the header of a marked list and its parts."""
    return pack(MARK) + pack(form)


def _is_itemized(container: Any) -> bool:
    """Whether its elements are worth an item each. A long list of numbers is cut like a text instead."""
    if type(container) is not dict:
        return not (_is_tiny(container[0]) or _is_tiny(container[-1]))
    if _is_tiny(next(iter(container.values()))) or _is_tiny(next(reversed(container.values()))):
        return False
    return {*map(type, container)} <= {str} or all(map(_is_plain_key, container))


def _is_tiny(value: Any) -> bool:
    return type(value) in NUMBERS or (type(value) is str and len(value) < 24)


def _is_plain_key(key: Any) -> bool:
    return type(key) is str or (type(key) is int and LOWEST <= key <= HIGHEST)


class _Freezing:
    """The freezing of one value."""

    def __init__(
        self, freezer: Freezer, codec: ValueCodec, earlier: Sequence[bytes], remember: bool, held: Held = ()
    ) -> None:
        self._freezer, self._codec, self._earlier, self._remember, self._held = freezer, codec, earlier, remember, held
        self._lull: Lull = {} if freezer.lull is None else freezer.lull
        self._path: set[int] = set()
        self._inner: dict[int, tuple[Any, Frozen]] = {}

    def whole(self, value: Any, what: str) -> Frozen:
        if type(value) in (list, dict) and value and _is_itemized(value):
            return self._container(value, 1)
        if type(value) in (str, bytes):
            return self._text(value)
        if type(value) in (list, dict, set) and len(value) > BLOCK and self._remember:
            return self._blockless(value, what)
        return self.around(value)

    def _blockless(self, container: Any, what: str) -> Frozen:
        """A long container without blocks. A step stores it twice: as a write, and as the channel's value."""
        members = Members.of(container)
        if known := self._freezer.blockless.get(what):
            kind, last, frozen = known
            is_same = kind is type(container) and last.are(members)
            if is_same and ATOMS.issuperset(map(type, chain(members.keys or (), members.values))):
                return frozen
        self._freezer.blockless[what] = type(container), members, (frozen := self.around(container))
        return frozen

    def wrapper(self, value: dict[Any, Any]) -> Frozen:
        """An input. If it is all lists, their elements are remembered: the next step writes them to their channels."""
        for key, inner in value.items():
            if not (type(key) is str and type(inner) is list and inner and _is_itemized(inner)):
                return self.around(value)
        items, weight = list[bytes](), 0
        for key, inner in value.items():
            frozen = self._container(inner, 2)
            items += (pack(key) + frozen.head, *frozen.items)
            weight += ITEM_BYTES + len(key) + frozen.weight
        if weight > MAX_BYTES:
            raise LimitError(TOO_LARGE)
        return Frozen(container_header(value, len(value)), items, weight)

    def around(self, value: Any) -> Frozen:
        """Encode a value afresh, but for the long texts and containers inside it."""
        parts, weight = self._codec.encode_around(value, 1, self._cut_out, self._path)
        if not parts[0]:  # all of it was cut out
            return parts[1]  # type: ignore[no-any-return]
        head = parts[0][: header_length(parts[0])]
        return Frozen(head, self._items([parts[0][len(head) :], *parts[1:]], self._earlier), weight)

    def _cut_out(self, value: Any, depth: int, path: set[int], marked: list[Any] | None) -> Frozen | None:
        """The items of a long text or container that lies inside another value. None leaves it in there."""
        if id(value) in self._inner:
            return self._inner[id(value)][1]
        if type(value) in (str, bytes):
            frozen = self._text(value)
        elif depth > DEEPEST or not self._is_worth_items(value, marked):
            return None
        else:
            outer, self._path = self._path, path
            try:
                frozen = self._collection(marked, depth) if marked else self._container(value, depth)
            finally:
                self._path = outer
        self._inner[id(value)] = value, frozen
        return frozen

    def _is_worth_items(self, value: Any, marked: list[Any] | None) -> bool:
        if marked:  # a set takes new members anywhere, which would leave a run of items for each
            return not (isinstance(value, set | frozenset) or _is_tiny(marked[-1]))
        is_long = len(value) >= LONG_CONTAINER or (type(value) is list and self._freezer.is_element(value[0]))
        return is_long and _is_itemized(value)

    def _collection(self, marked: list[Any], depth: int) -> Frozen:
        """A tuple, a deque or another mapping than a plain dict. It is a list of parts, after a mark and a name."""
        parts = self._container(marked[2:], depth)
        weight = parts.weight + 2 * ITEM_BYTES + len(marked[1])
        return Frozen(container_header(marked, len(marked)) + _start_of(marked[1]), parts.items, weight)

    def _items(self, parts: list[Any], earlier: Sequence[bytes]) -> list[bytes]:
        """The items of bytes that have been encoded around the parts that were cut out."""
        items: list[bytes] = []
        for place in range(0, len(parts), 2):
            inner = parts[place + 1] if place + 1 < len(parts) else None
            around = parts[place] + inner.head if inner else parts[place]
            items += (
                pieces.cut(around, earlier, self._held) if len(around) >= pieces.LONG else [around] if around else []
            )
            items += inner.items if inner else ()
        return items

    def _text(self, text: Any) -> Frozen:
        if known := self._freezer.recall_text(text):
            return known
        if len(text) > MAX_BYTES or len(data := pack(text)) > MAX_BYTES:
            raise LimitError(TOO_LARGE)
        start = header_length(data)
        earlier, held = (self._earlier, self._held) if len(data) >= pieces.LONG else ((), ())
        frozen = Frozen(data[:start], pieces.cut(data[start:], earlier, held), len(data))
        if self._remember and len(data) >= pieces.LONG:
            self._freezer.remember_text(text, frozen)
        return frozen

    def _fingerprint(self, value: Any) -> bytes | None:
        try:
            return self._codec.encode(value, "")
        except SerializationError:
            return None

    def _can_stay(self, block: Block, depth: int) -> bool:
        return self._is_intact(block) and block.fits_at(depth)

    def _is_intact(self, block: Block) -> bool:
        if block in self._lull:
            return True
        if intact := block.shadow is not None and block.shadow.holds(self._fingerprint):
            self._freezer.note_intact(block)
        return intact

    def shadow(self, values: Sequence[Any]) -> Shadow | None:
        return shadow_of(values, self._fingerprint, self._freezer.is_element) if self._remember else None

    def _container(self, container: Any, depth: int) -> Frozen:
        members, freezer, lull = Members.of(container), self._freezer, self._lull
        last = lull.get(first) if lull and (first := freezer.recall_block(members.leads[0])) else None
        if last and last[0].are(members):
            return last[1]
        layout, sources = self._layout(members, depth)
        blocks = self._joined(self._rebuilt(layout, sources, members, depth) if sources else layout)
        items, weight = [], 0
        for block in blocks:
            items += block.items
            weight += block.weight
        if weight > MAX_BYTES:
            raise LimitError(TOO_LARGE)
        for block in blocks if self._remember else ():
            if block.shadow and not freezer.knows(block):
                freezer.remember(block)
        if self._remember and len(members.values) > BLOCK:
            freezer.remember_layout(blocks)
        frozen = Frozen(container_header(container, len(members.values)), items, weight)
        if lull and all(map(lull.__contains__, blocks)):
            lull[blocks[0]] = members, frozen
        return frozen

    def _joined(self, blocks: list[Block]) -> list[Block]:
        """Each small block joins a neighbour that is no larger, so there are few."""
        if len(blocks) <= _FEW_BLOCKS:
            return blocks
        joined: list[Block] = []
        for block in blocks:
            while joined and len(joined[-1].encoded) <= len(block.encoded) <= BLOCK - len(joined[-1].encoded):
                is_intact = block in self._lull and joined[-1] in self._lull
                block = joined.pop() + block
                if is_intact:
                    self._freezer.note_intact(block)
            joined.append(block)
        return joined

    def _layout(self, members: Members, depth: int) -> tuple[list[Any], list[_Source]]:
        """The blocks that can stay, with ranges for the loose elements between them; and where those are from."""
        layout: list[Any] = []
        sources: list[_Source] = []
        leads, freezer, at = members.leads, self._freezer, 0
        expected = iter(freezer.recall_layout(leads[0]) if len(leads) > BLOCK else ())
        while at < len(leads):
            block = next(expected, None)
            if not (is_there := block and members.continue_with(block.members, at)):
                expected, block = _NO_BLOCKS, freezer.recall_block(leads[at])
                is_there = block and members.continue_with(block.members, at)
            if block and is_there and self._can_stay(block, depth):
                layout.append(block)
                at += len(block.encoded)
                continue
            start, length = block.match(members, at) if block else (0, 0)
            if not length:
                block, length = None, 1 + freezer.strangers(leads[at + 1 : at + BLOCK])
            sources.append((at, length, None if is_there else block, start))  # one that is there whole was edited
            first = layout.pop().start if layout and type(layout[-1]) is range else at
            layout.append(range(first, at := at + length))
        return layout, sources

    def _reused(self, sources: list[_Source], depth: int) -> tuple[dict[int, Sequence[bytes]], list[int]]:
        """The items of the loose elements that are unedited, by place; and the places of the others."""
        found: dict[int, Sequence[bytes]] = {}
        new: list[int] = []
        intact: dict[Block, bool] = {}
        for at, length, block, start in sources:
            if block and block not in intact:
                intact[block] = self._can_stay(block, depth)
            if block and intact[block]:
                found.update(zip(count(at), block.encoded[start : start + length]))
            else:
                new += range(at, at + length)
        return found, new

    def _rebuilt(self, layout: list[Any], sources: list[_Source], members: Members, depth: int) -> list[Block]:
        """Make blocks of the loose elements. One from a block that only lost a neighbour keeps its items."""
        parts: list[Any] = []
        for part in layout:
            if type(part) is Block:
                parts.append(part)
                continue
            for at in part[::BLOCK]:
                some = members.between(at, min(at + BLOCK, part.stop))
                parts.append((at, some, self.shadow(some.values)))
        found, new = self._reused(sources, depth)
        if len(new) >= _MANY:
            new = _encode_if_small(self._codec, members, new, found)
        if new:
            replaced = pieces.Earlier(partial(_without, self._earlier, layout, [*found.values()]))
            self._encode(members, new, depth, replaced, found)
        for place, part in enumerate(parts):
            if type(part) is tuple:
                at, some, shadow = part
                encoded = list(map(found.__getitem__, range(at, at + len(some.values))))
                parts[place] = Block.of(some, encoded, shadow)
                self._freezer.note_intact(parts[place])
        return parts

    def _encode(
        self, members: Members, places: list[int], depth: int, replaced: Sequence[bytes], found: dict[int, Any]
    ) -> None:
        """Put the items of the elements at those places in ``found``."""
        keys, values, outer, weight = members.keys, members.values, self._earlier, 0
        try:
            for place in places:
                key = pack(keys[place]) if keys else b""
                self._earlier = pieces.Earlier(partial(_of_entry, replaced, key)) if keys else replaced
                encoded, more = self._codec.encode_around(values[place], depth + 1, self._cut_out, self._path)
                if (weight := weight + more) > MAX_BYTES:
                    raise LimitError(TOO_LARGE)
                encoded[0] = key + encoded[0]
                is_whole = len(encoded) == 1 and len(encoded[0]) < pieces.LONG
                found[place] = (*encoded,) if is_whole else self._items(encoded, self._earlier)
        finally:
            self._earlier = outer


def _encode_if_small(codec: ValueCodec, members: Members, places: list[int], found: dict[int, Any]) -> list[int]:
    """Put the elements at those places in ``found``, if they are small and simple. Returns the other places.

    They are taken many at a time. The batches grow until one is not simple or most are large, so little is lost.
    """
    others, at, length, room = list[int](), 0, _FIRST_BATCH, MAX_BYTES
    while 2 * len(others) <= at and (batch := places[at : at + length]):
        most = min(pieces.LONG * len(batch) + _BATCH_SLACK, room)
        if not (encoded := codec.encode_simple([*map(members.values.__getitem__, batch)], most, _is_itemized)):
            break
        if members.keys:
            encoded = [*map(add, map(pack, map(members.keys.__getitem__, batch)), encoded)]
        for place, item in zip(batch, encoded, strict=True):
            if len(item) < pieces.LONG:
                found[place] = (item,)  # a list would be work for the garbage collector for as long as it is kept
            else:
                others.append(place)
        at, length, room = at + length, min(8 * length, BLOCK), room - sum(map(len, encoded))
    return others + places[at:]


def _without(earlier: Sequence[bytes], layout: list[Any], others: list[Sequence[bytes]]) -> list[bytes]:
    """The earlier items that a container no longer has. Its new texts may be edits of them."""
    blocks = [part for part in layout if type(part) is Block]
    kept = {*_flat([block.items for block in blocks]), *_flat(others)} if earlier and (blocks or others) else None
    return list(filterfalse(kept.__contains__, earlier)) if kept else earlier[:]  # type: ignore[return-value]


def _of_entry(earlier: Sequence[bytes], key: bytes) -> list[bytes]:
    """The items from the start of the entry with that key, if there was one."""
    starts = compress(count(), map(bytes.startswith, earlier, repeat(key)))
    return list(earlier[next(starts, 0) :])
