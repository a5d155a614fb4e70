"""The frame around each record: a byte of format version, a CRC-32, and a msgpack list, which may be compressed.

The checksum covers the namespace and the key too, so a record cannot stand in for another.
"""

from __future__ import annotations

from struct import Struct
from typing import Any
from zlib import crc32

from stepgraph._storage.formats.bounds import unpack_within
from stepgraph._storage.formats.compression import SMALLEST, compress, inflate
from stepgraph._storage.formats.fields import from_fields
from stepgraph._storage.formats.records import FORMAT, CheckpointRecord, LeaseRecord, PackRecord, Record, StepRecord
from stepgraph._storage.values.packing import pack

_VERSION = chr(FORMAT)
_WRONG_FIELDS = "is damaged: its fields are not those of a record"
_ITEM_KINDS = frozenset({bytes, type(None)})
_HEADER = Struct(">BI")
_MOST_CONTAINERS, _MORE_FOR_A_BYTE = 2**23, 64
"""What a body may inflate to. The most repetitive real one has a list for each Send, and fewer Sends fit a queue."""


class BadRecord(Exception):
    """The bytes are not a record that this version can read."""


def frame(
    ns: str, key: str, record: CheckpointRecord | StepRecord | PackRecord | LeaseRecord, least: int = SMALLEST
) -> bytes:
    """The bytes to store under that key. A body of fewer than ``least`` is not compressed."""
    return frame_body(ns, key, pack(record.fields()), least)


def frame_body(ns: str, key: str, body: bytes, least: int) -> bytes:
    """``frame``, for fields that are packed already."""
    if len(body) >= least:
        body = compress(body)
    return _HEADER.pack(FORMAT, crc32(body, crc32(f"{ns}\0{key}\0{_VERSION}".encode("utf-8", "surrogatepass")))) + body


def unframe(ns: str, key: str, data: bytes, kind: type[Record]) -> Record:
    """Check and decode a stored record."""
    fields = _fields(ns, key, data)
    record = from_fields(data[0], kind, fields, key.rpartition("/")[2])
    if record is None:
        raise BadRecord(_WRONG_FIELDS)
    return record


def unframe_pack(ns: str, key: str, data: bytes) -> tuple[int, list[Any]]:
    """The number of a pack's first item, and its items. Raises ValueError if it is damaged.

    A new process reads one for each message of a chat.
    """
    try:
        match _fields(ns, key, data):
            case [list(items)] if data[0] > 1 and _ITEM_KINDS.issuperset(map(type, items)):
                return int(key.rpartition("/")[2], 16), items
        raise BadRecord(_WRONG_FIELDS)
    except BadRecord as problem:
        raise ValueError(f"the pack of items {key!r} {problem}") from None


def _fields(ns: str, key: str, data: bytes) -> Any:
    """What the body holds, or None if it cannot be decoded."""
    if not isinstance(data, bytes):
        raise BadRecord("is damaged: it is not bytes")
    version, body = data[0] if data else 0, memoryview(data)[5:]
    before_body = crc32(f"{ns}\0{key}\0".encode("utf-8", "surrogatepass") + version.to_bytes())
    intact = data[1:5] == crc32(body, before_body).to_bytes(4)
    if version > FORMAT:
        if data.startswith(b"\xe1\x01"):  # how stepgraph-encryption starts its records
            raise BadRecord("is encrypted. Wrap the saver in an EncryptedSaver, or put 'encrypted:' before its URL")
        raise BadRecord(
            f"has format {version}, which is newer than format {FORMAT} that this stepgraph reads. Upgrade stepgraph"
            + ("" if intact else "; if that does not help, the record is damaged")
        )
    if not intact:
        raise BadRecord("is damaged: its checksum does not match")
    try:
        return unpack_within(inflate(body) if version > 1 else body, _MOST_CONTAINERS + _MORE_FOR_A_BYTE * len(body))
    except (ValueError, TypeError):
        return None
