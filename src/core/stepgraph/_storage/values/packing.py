"""msgpack, with the options that every stored byte depends on."""

from __future__ import annotations

from collections.abc import Callable
from threading import local
from typing import Any

import msgpack

MAX_BYTES = 256 * 2**20
"""The most that one stored value may take."""

NONE: bytes = msgpack.packb(None)
"""Every edge is a write of this."""

_SMALL = 2**18


class _Packers(local):
    """A packer for each thread."""

    def __init__(self) -> None:
        self.pack: Callable[[Any], bytes] = msgpack.Packer(strict_types=True, buf_size=4096).pack


packers = _Packers()


def pack(plain: Any) -> bytes:
    """Encode lists, dicts and scalars of exactly those types."""
    try:
        data = packers.pack(plain)
    except UnicodeEncodeError:  # allowing for lone surrogates costs a copy of every string, so it comes second
        data = msgpack.packb(plain, strict_types=True, unicode_errors="surrogatepass")
    if len(data) > _SMALL:
        _Packers.__init__(packers)  # its buffer never shrinks
    return data


def unpack(data: bytes | memoryview, **hooks: Any) -> Any:
    """Reverse ``pack``."""
    return msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogatepass", **hooks)


def header_length(data: bytes) -> int:
    """The length of the header of an encoded text, list or dict, which changes with its size. Otherwise 1."""
    return _HEADERS.get(data[0], 1)


_HEADERS = {0xC4: 2, 0xD9: 2, 0xC5: 3, 0xDA: 3, 0xDC: 3, 0xDE: 3, 0xC6: 5, 0xDB: 5, 0xDD: 5, 0xDF: 5}


def container_header(container: object, length: int) -> bytes:
    """How a list or dict of that length begins."""
    short, long = (0x80, 0xDE) if type(container) is dict else (0x90, 0xDC)
    if length < 16:
        return (short + length).to_bytes()
    return bytes([long]) + length.to_bytes(2) if length < 2**16 else bytes([long + 1]) + length.to_bytes(4)


def long_list_length(data: bytes) -> int:
    """The length of the list that these bytes begin, or 0 if they begin none of over 15 elements."""
    return int.from_bytes(data[1 : header_length(data)]) if data[0] in (0xDC, 0xDD) else 0


def element_ends(data: bytes) -> list[int]:
    """Where the header of a list or dict ends, and where each element does. A dict's keys count as elements."""
    start = header_length(data)
    reader = msgpack.Unpacker(max_buffer_size=len(data) + 1)
    reader.feed(memoryview(data)[start:])
    ends = [start]
    while ends[-1] < len(data):
        reader.skip()
        ends.append(start + reader.tell())
    return ends
