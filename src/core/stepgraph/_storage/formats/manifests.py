"""A manifest stands in a record for a large value. It lists the bytes and the runs of items that join to that value."""

from __future__ import annotations

from typing import Any, NamedTuple

from msgpack import ExtType

from stepgraph._storage.values.packing import header_length, pack, unpack

_MARK = ExtType(1, b"")
_PACKED_MARK = pack(_MARK)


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

    def joined(self) -> Joined:
        """The value's plain encoding."""
        everything: list[bytes] = []
        at = 0
        for part in self.parts:
            if isinstance(part, bytes):
                everything.append(part)
            else:
                everything += self.items[at : (at := at + part.length)]
        joined = Joined(b"".join(everything))
        joined.stored = self
        return joined


class Joined(bytes):
    """The plain encoding of a value that is stored as items."""

    stored: Itemized


def stored_form(data: bytes) -> bytes:
    """What a record holds for this value."""
    return data.stored.manifest if type(data) is Joined else data


def is_manifest(data: bytes) -> bool:
    """Whether a stored value is one. No plain value is a list that starts with this mark."""
    is_list = bool(data) and (0x91 <= data[0] <= 0x9F or data[0] in (0xDC, 0xDD))
    return is_list and data.startswith(_PACKED_MARK, header_length(data))


def manifest_of(parts: list[Part], ns: str) -> bytes:
    """The manifest for a record in that namespace."""
    listed: list[Any] = [_MARK]
    for part in parts:
        listed.append(part if isinstance(part, bytes) else [None if part.ns == ns else part.ns, *part[1:]])
    return pack(listed)


def parts_of(manifest: bytes, ns: str) -> list[Part]:
    """Reverse ``manifest_of``. Raises ValueError if it is not well formed."""
    try:
        _, *listed = unpack(manifest)
    except TypeError as error:
        raise ValueError("a manifest is not a list") from error
    parts: list[Part] = []
    for part in listed:
        match part:
            case bytes():
                parts.append(part)
            case [str() | None as home, str(lane), int(start), int(length)] if _is_run(lane, start, length):
                parts.append(ItemRun(ns if home is None else home, lane, start, length))
            case _:
                raise ValueError("a manifest has a part that is neither bytes nor a run of items")
    return parts


def _is_run(lane: str, start: int, length: int) -> bool:
    return lane.isascii() and lane.isalnum() and 0 <= start < start + length < 2**40
