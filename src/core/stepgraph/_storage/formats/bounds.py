"""Decodes msgpack that may be far larger than what was stored, without building whatever it claims to hold."""

from __future__ import annotations

from typing import Any

import msgpack

from stepgraph._storage.values.packing import unpack

_HARMLESS = 2**16
"""In bytes."""


def unpack_within(data: bytes | memoryview, most: int) -> Any:
    """``unpack``, which raises ValueError rather than build more than ``most`` lists, dicts and extensions."""
    if len(data) <= _HARMLESS:
        return unpack(data)
    # msgpack makes room for a list as soon as it reads its length, so first see that every length is true.
    reader = msgpack.Unpacker(max_buffer_size=len(data), read_size=len(data))
    reader.feed(data)
    try:
        reader.skip()
    except msgpack.OutOfData:
        raise ValueError("it is cut short") from None
    del reader
    if len(data) <= most:
        return unpack(data)

    def counted(built: Any) -> Any:
        nonlocal most
        if (most := most - 1) < 0:
            raise ValueError("it has too many parts")
        return built

    return unpack(data, list_hook=counted, object_hook=counted, ext_hook=lambda *ext: counted(msgpack.ExtType(*ext)))
