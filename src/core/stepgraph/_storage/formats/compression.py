"""Compresses the bodies of records with zstd, where that pays."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

MOST_INFLATED = 64 * 2**20
"""A larger body is stored as it is, so a reader never inflates more than this."""
SMALLEST = 280
_MAGIC = b"\x28\xb5\x2f\xfd"
"""How a zstd frame starts. A plain body starts with the header of a list instead."""
_idle: list[Any] = []
"""Compressors. Making one costs more than a small body does."""


@cache
def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def compress(body: bytes) -> bytes:
    """The body, or a shorter frame that holds it."""
    if len(body) > MOST_INFLATED:
        return body
    try:
        compressor = _idle.pop()
    except IndexError:
        compressor = _zstd().ZstdCompressor(level=1)
    frame: bytes = compressor.compress(body, compressor.FLUSH_FRAME)
    if len(_idle) < 4:
        _idle.append(compressor)
    return frame if len(frame) < len(body) else body


def inflate(body: memoryview) -> bytes | memoryview:
    """Reverse ``compress``. Raises ValueError for a frame that is damaged or holds too much."""
    if body[:4] != _MAGIC:
        return body
    decompressor = _zstd().ZstdDecompressor()
    try:
        data: bytes = decompressor.decompress(body, MOST_INFLATED + 1)
    except _zstd().ZstdError as error:
        raise ValueError(str(error)) from error
    if len(data) > MOST_INFLATED or not decompressor.eof or decompressor.unused_data:
        raise ValueError("it is cut short or too long")
    return data
