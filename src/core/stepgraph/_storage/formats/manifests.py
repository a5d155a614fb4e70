"""A manifest stands in a record for a large value. It lists the bytes and the runs of items that join to that value."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

from msgpack import ExtType

from stepgraph._storage.formats.bounds import unpack_within
from stepgraph._storage.formats.records import LAST_NUMBER
from stepgraph._storage.values.packing import MAX_BYTES, header_length, pack

_MARK = ExtType(1, b"")
_PACKED_MARK = pack(_MARK)
TOO_LARGE = "a manifest is larger than any value may be"
_MOST_ITEMS = MAX_BYTES // 8
_AT_ONCE = 2**16
"""``bytes.join`` takes 80 bytes for each piece, which may be far more than the pieces do."""


class ItemRun(NamedTuple):
    """Items with consecutive numbers. A lane is a series of numbers: each large channel of a namespace has one."""

    ns: str
    lane: str
    start: int
    length: int


Part = bytes | ItemRun


class Itemized(NamedTuple):
    """A large value as it is stored."""

    manifest: bytes
    parts: list[Part]
    items: list[bytes]
    """Those of all its runs, in order."""
    size: int
    """Roughly the length of its plain encoding."""

    def unjoined(self) -> Resolved:
        """Its manifest."""
        return Resolved.of(self.manifest, self)

    def joined(self) -> Joined:
        """Its plain encoding."""
        return Joined.of(self.plain(), self)

    def plain(self) -> bytes:
        """The same, as mere bytes."""
        everything: list[bytes] = []
        at = 0
        for part in self.parts:
            if isinstance(part, bytes):
                everything.append(part)
            else:
                everything += self.items[at : (at := at + part.length)]
        if len(everything) > _AT_ONCE:
            everything = [b"".join(everything[at : at + _AT_ONCE]) for at in range(0, len(everything), _AT_ONCE)]
        return b"".join(everything)


class Resolved(bytes):
    """A manifest whose items are at hand."""

    stored: Itemized

    @classmethod
    def of(cls, data: bytes, stored: Itemized) -> Self:
        """These bytes, for that value."""
        resolved = cls(data)
        resolved.stored = stored
        return resolved


class Joined(Resolved):
    """The plain encoding of a value that is stored as items."""


def stored_form(data: bytes) -> bytes:
    """What a record holds for this value."""
    return data.stored.manifest if isinstance(data, Resolved) else data


def is_manifest(data: bytes) -> bool:
    """Whether a stored value is one. No plain value is a list that starts with this mark."""
    is_list = bool(data) and (0x91 <= data[0] <= 0x9F or data[0] in (0xDC, 0xDD))
    return is_list and data.startswith(_PACKED_MARK, header_length(data))


def manifest_of(parts: list[Part], ns: str) -> bytes:
    """The manifest for a record in that namespace."""
    listed: list[Any] = [_MARK]
    for part in parts:
        if isinstance(part, bytes):
            listed.append(part)
        else:
            listed.append([None if part.ns == ns else part.ns, part.lane, part.start, part.length])
    return pack(listed)


def parts_of(manifest: bytes, ns: str) -> list[Part]:
    """Reverse ``manifest_of``. Raises ValueError if it is not well formed."""
    try:
        _, *listed = unpack_within(manifest, _MOST_ITEMS + 1)
    except TypeError as error:
        raise ValueError("a manifest is not a list") from error
    parts: list[Part] = []
    count = 0
    for part in listed:
        match part:
            case bytes():
                parts.append(part)
            case [str() | None as home, str(lane), int(start), int(length)] if _is_run(lane, start, length):
                parts.append(ItemRun(ns if home is None else home, lane, start, length))
                count += length
            case _:
                raise ValueError("a manifest has a part that is neither bytes nor a run of items")
    if count > _MOST_ITEMS:
        raise ValueError(TOO_LARGE)
    return parts


def _is_run(lane: str, start: int, length: int) -> bool:
    return lane.isascii() and lane.isalnum() and 0 <= start < start + length <= LAST_NUMBER
