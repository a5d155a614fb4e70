"""msgpack, with the options that every stored byte depends on."""

from __future__ import annotations

from threading import local
from typing import Any

import msgpack

MAX_BYTES = 256 * 2**20
"""The most that one stored value may take."""

_packers = local()


def pack(plain: Any) -> bytes:
    """Encode lists, dicts and scalars of exactly those types."""
    try:
        packer = _packers.packer
    except AttributeError:
        packer = _packers.packer = msgpack.Packer(strict_types=True, unicode_errors="surrogatepass", buf_size=4096)
    data: bytes = packer.pack(plain)
    if len(data) > 2**18:
        del _packers.packer  # its buffer never shrinks
    return data


def unpack(data: bytes | memoryview, **hooks: Any) -> Any:
    """Reverse ``pack``."""
    return msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogatepass", **hooks)
