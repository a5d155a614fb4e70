"""Holds bytes that were encoded earlier to the limits, in the new place where they are used.

Lowering refuses a value that is too deep or has too many items. But it does not see the parts that are reused.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import msgpack

from stepgraph._storage.values.lowering import ITEM_BYTES, TOO_LARGE
from stepgraph._storage.values.packing import MAX_BYTES, unpack
from stepgraph.errors import SerializationError

MOST_ITEMS = MAX_BYTES // ITEM_BYTES
_MSGPACK_LEVELS = 1024


def nests_within(levels: int, header: bytes, items: Iterable[bytes]) -> bool:
    """Whether an encoded list or dict has at most so many levels. It is put inside as many as msgpack has to spare."""
    data = b"".join((b"\x91" * (_MSGPACK_LEVELS - levels), header, *items))
    reader = msgpack.Unpacker(read_size=len(data), max_buffer_size=len(data))
    reader.feed(data)
    try:
        reader.skip()
    except msgpack.StackError:
        return False
    return True


def count_items(data: bytes) -> int:
    """How many an encoded value has, if that is within the limit. Each list or dict is dropped once it is counted."""
    count, most = 0, min(MOST_ITEMS, len(data))

    def counted(container: Any) -> None:
        nonlocal count
        if (count := count + len(container)) > MOST_ITEMS:
            raise SerializationError(TOO_LARGE)

    unpack(data, list_hook=counted, object_hook=counted, max_array_len=most, max_map_len=most)
    return count


class Counted(NamedTuple):
    """The pieces of a very large value, and a bound on its items. That spares the next one a full count."""

    pieces: Container[bytes] = ()
    most: int = 0

    def after(self, head: bytes, pieces: list[bytes]) -> Counted:
        """The same for the value that takes its place. Raises if that has too many items."""
        times, most = Counter(pieces), self.most
        for piece, count in times.items():
            if more := count - (piece in self.pieces):
                most += more * _most_items(piece)
        return Counted(times, most if most <= MOST_ITEMS else count_items(b"".join((head, *pieces))))


def _most_items(piece: bytes) -> int:
    try:
        return 1 + count_items(piece)
    except (ValueError, TypeError, SerializationError):  # it is not a whole element
        return len(piece)
