"""Compresses the bodies of records with zstd, where that pays."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

MOST_INFLATED = 64 * 2**20
"""A larger body is stored as it is, so a reader never inflates more than this."""
SMALLEST = 280
SMALLEST_IN_PARALLEL = 1024
"""Compressing gives up the GIL. Among many threads, getting it back costs more than a short body's bytes do."""
_MAGIC = b"\x28\xb5\x2f\xfd"
"""How a zstd frame starts. A plain body starts with the header of a list instead."""
DICTIONARY = (
    b"\xae__pregel_tasks\xaa__return__\xa9condition\x91\xa7__end__\xb1response_metadata\xaeusage_metadata\xaatool_calls"
    b"\x91\x84\xa4name\xa4args\xa4type\xa9tool_call\xabToolMessage\xactool_call_id\xacHumanMessage\x82\xa7content\xa2id\xd9"
    b"\x91\x91\xc5\x94\xc7\x00\x00\xa5codec\xbalangchain_core.BaseMessage\x92\xa9AIMessage\x82\xa7content\xda"
    b"\xa5input\xc0\xc0\x80\x80\x90\x81\xa9__start__\xa5write\x91\xa9__start__\x91\xa9__start__\x81\xa8messages\x91"
    b"\xa4loop\xc0\xc0\x81\xa0\xd9\x24\xa4loop\xc0\xc0\x80\x80\x91\x94\xff\xa9__start__\x92\xa8messages\xaebranch:to:"
    b"\x90\x83\xa8messages\xa5write\xaebranch:to:\xa5write\xa9__start__\xa4tick\x92\xa8messages\xaebranch:to:"
    b"\x91\xa8messages\x90\x82\xa8messages\xa5write\xa4tick\x91\xa8messages\x90\xc4\x01\xc0\xa9__start__\xc0\x83\xa8messages"
    b"\x81\xa9__start__\x81\xa9__start__\xc2\x96\x91\x92\xa8messages\xc4\x12\x93\xc7\x00\x01\xc4\x01\x91\x94\xc0\xa4d906"
    b"\x82\xa8messages\xc4\x15\x93\xc7\x00\x01\xc4\x03\xdc\x00\x94\xc0\xa4d906\x00\xcd\x01\x80\x80\xa0\xa0\x80\x81\xa4d906"
)
"""What most records have in common, which a short one is too short to teach. Part of the format: never change it."""
_PACK_START, _SHORT = 0x91, 512
_idle: dict[int, list[Any]] = {1: [], -1: []}
"""Compressors, by level. Making one costs more than a small body does."""


@cache
def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


@cache
def _dictionary() -> Any:
    return _zstd().ZstdDict(DICTIONARY, is_raw=True).as_digested_dict


def compress(body: bytes) -> bytes:
    """The body, or a shorter frame that holds it."""
    if len(body) > MOST_INFLATED:
        return body
    # A negative level only looks for repeats, in half the time. A short record has little else to gain; prose has.
    idle = _idle[level := -1 if len(body) < _SHORT and body[0] != _PACK_START else 1]
    try:
        compressor = idle.pop()
    except IndexError:
        compressor = _zstd().ZstdCompressor(level=level, zstd_dict=_dictionary())
    frame: bytes = compressor.compress(body, compressor.FLUSH_FRAME)
    if len(idle) < 4:
        idle.append(compressor)
    return frame if len(frame) < len(body) else body


def inflate(body: memoryview) -> bytes | memoryview:
    """Reverse ``compress``. Raises ValueError for a frame that is damaged or holds too much."""
    if body[:4] != _MAGIC:
        return body
    decompressor = _zstd().ZstdDecompressor(_dictionary())
    try:
        data: bytes = decompressor.decompress(body, MOST_INFLATED + 1)
    except _zstd().ZstdError as error:
        raise ValueError(str(error)) from error
    if len(data) > MOST_INFLATED or not decompressor.eof or decompressor.unused_data:
        raise ValueError("it is cut short or too long")
    return data
