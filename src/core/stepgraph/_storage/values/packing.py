"""msgpack, with the options that every stored byte depends on."""

from __future__ import annotations

from collections.abc import Callable
from threading import local
from typing import Any

import msgpack

MAX_BYTES = 256 * 2**20
"""The most that one stored value may take."""

_SMALL = 2**18


class _Packers(local):
    """A packer for each thread."""

    def __init__(self) -> None:
        self.pack: Callable[[Any], bytes] = msgpack.Packer(strict_types=True, buf_size=4096).pack


_packers = _Packers()


def pack(plain: Any) -> bytes:
    """Encode lists, dicts and scalars of exactly those types."""
    try:
        data = _packers.pack(plain)
    except UnicodeEncodeError:  # allowing for lone surrogates costs a copy of every string, so it comes second
        data = msgpack.packb(plain, strict_types=True, unicode_errors="surrogatepass")
    if len(data) > _SMALL:
        _Packers.__init__(_packers)  # its buffer never shrinks
    return data


def unpack(data: bytes | memoryview, **hooks: Any) -> Any:
    """Reverse ``pack``."""
    return msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogatepass", **hooks)
