"""The three kinds of stored record, their keys, and the frame around each.

A frame is one byte of format version, a CRC-32, and a msgpack list of the record's fields in
order. The checksum covers the namespace and the key too, so a record cannot stand in for another.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from operator import call
from struct import Struct
from types import NoneType
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

import attrs

from stepgraph._storage.formats.deltas import Delta
from stepgraph._storage.values.packing import pack, unpack

FORMAT = 1
_VERSION = bytes([FORMAT])
_KEY_END = b"\0" + _VERSION
_HEADER = Struct(">BI")

CHECKPOINTS = "c/"
TASKS = "t/"
RESUME = "resume"
AFTER = "~"
"""Sorts after every character of a key."""

StoredWrite = list[Any]
"""``[channel, encoded value]``. In a stored task record the value may be a delta from the channel's own."""
Route = list[Any]
"""``[router's name or None for the node's own goto, nodes chosen, nodes sent to]``."""


class Ran(NamedTuple):
    """A task of the step that led to a checkpoint. Stored as a list."""

    id: str
    name: str
    wrote: list[str]
    routes: list[Route]


@attrs.define
class CheckpointRecord:
    """One checkpoint, as its difference from its parent or, at ``depth`` 0, in full."""

    parent: str | None
    time: int
    """Nanoseconds since 1970."""
    step: int
    source: str
    seed: str | None
    """What its tasks' ids derive from, where that is not its own id."""
    caller: str | None
    """For a subgraph, the task that it ran for."""
    parents: dict[str, str]
    metadata: dict[str, Any]
    ran: list[list[Any]]
    changed: dict[str, str]
    updated: list[str]
    next: list[str]
    depth: int
    values: dict[str, bytes | Delta | None]
    versions: dict[str, int]
    seen: dict[str, dict[str, int]]
    amended: bool = False
    """Whether its resume record holds writes. Set in the write that adds them, so their loss shows."""
    id: str = ""

    def fields(self) -> list[Any]:
        """What is stored, in order."""
        return [
            self.parent, self.time, self.step, self.source, self.seed, self.caller, self.parents, self.metadata,
            self.ran, self.changed, self.updated, self.next, self.depth, self.values, self.versions, self.seen,
            self.amended,
        ]  # fmt: skip

    @property
    def created_at(self) -> str:
        """The time in ISO 8601."""
        return datetime.fromtimestamp(self.time / 1e9, UTC).isoformat()

    def tasks(self) -> list[Ran]:
        """The tasks whose writes this checkpoint applied, in order."""
        return [Ran(*task) for task in self.ran]

    def described(self) -> dict[str, Any]:
        """The metadata as users see it."""
        return {**self.metadata, "source": self.source, "step": self.step, "parents": self.parents}


@attrs.define
class TaskRecord:
    """What became of a task. ``writes`` is None until it has finished."""

    name: str
    writes: list[StoredWrite] | None
    routes: list[Route]
    interrupts: bytes | None
    """The questions that it last paused on, kept after they are answered."""
    paused_at: dict[str, str]
    """Each subgraph's checkpoint at that pause, by namespace."""
    children: dict[str, str]
    """Each subgraph's latest checkpoint, by namespace."""
    error: str | None
    handled: bytes | None
    """The failure that an error handler has taken over: ``[class reference, repr, args, attributes]``."""
    started: float
    seconds: float
    attempts: int
    id: str = ""

    def fields(self) -> list[Any]:
        """What is stored, in order."""
        return [
            self.name, self.writes, self.routes, self.interrupts, self.paused_at, self.children, self.error,
            self.handled, self.started, self.seconds, self.attempts,
        ]  # fmt: skip


@attrs.define
class ResumeRecord:
    """What ``Command`` inputs have added to a checkpoint: answers by interrupt id, and batches of writes."""

    answers: dict[str, bytes]
    writes: list[list[StoredWrite]]
    id: str = ""

    def fields(self) -> list[Any]:
        """What is stored, in order."""
        return [self.answers, self.writes]


Record = TypeVar("Record", CheckpointRecord, TaskRecord, ResumeRecord)
Check = Callable[[Any], bool]


def _is(*kinds: type) -> Check:
    return lambda value: type(value) in kinds


def _each(check: Check) -> Check:
    return lambda value: type(value) is list and all(map(check, value))


def _by_name(check: Check) -> Check:
    return lambda value: type(value) is dict and all(type(key) is str and check(item) for key, item in value.items())


def _row(*checks: Check) -> Check:
    return lambda value: type(value) is list and len(value) == len(checks) and all(map(call, checks, value))


_TEXT, _TEXT_OR_NONE, _INT, _FLOAT = _is(str), _is(str, NoneType), _is(int), _is(float)
_TEXTS, _TEXT_BY_NAME = _each(_TEXT), _by_name(_TEXT)
_ROUTES, _WRITES = _each(_row(_TEXT_OR_NONE, _TEXTS, _TEXTS)), _each(_row(_TEXT, _is(bytes, list)))
_SHAPES: dict[type, Check] = {
    CheckpointRecord: _row(
        _TEXT_OR_NONE, _INT, _INT, _TEXT, _TEXT_OR_NONE, _TEXT_OR_NONE, _TEXT_BY_NAME, _is(dict),
        _each(_row(_TEXT, _TEXT, _TEXTS, _ROUTES)), _TEXT_BY_NAME, _TEXTS, _TEXTS, _INT,
        _by_name(_is(bytes, list, NoneType)), _by_name(_INT), _by_name(_by_name(_INT)), _is(bool),
    ),
    TaskRecord: _row(
        _TEXT, lambda writes: writes is None or _WRITES(writes), _ROUTES, _is(bytes, NoneType),
        _TEXT_BY_NAME, _TEXT_BY_NAME, _TEXT_OR_NONE, _is(bytes, NoneType), _FLOAT, _FLOAT, _INT,
    ),
    ResumeRecord: _row(_by_name(_is(bytes)), _each(_each(_row(_TEXT, _is(bytes))))),
}  # fmt: skip


class BadRecord(Exception):
    """The bytes are not a record that this version can read."""


@lru_cache(maxsize=256)
def _checksum_of(ns: str) -> int:
    return crc32(ns.encode("utf-8", "surrogatepass") + b"\0")


def seal(ns: str, key: str, record: Record) -> bytes:
    """The bytes to store under that key."""
    body = pack(record.fields())
    return _HEADER.pack(FORMAT, crc32(key.encode() + _KEY_END + body, _checksum_of(ns))) + body


def unseal(ns: str, key: str, data: bytes, kind: type[Record]) -> Record:
    """Check and decode a stored record."""
    if not isinstance(data, bytes):
        raise BadRecord("is damaged: it is not bytes")
    version, body = data[:1], memoryview(data)[5:]
    before_body = crc32(key.encode("utf-8", "surrogatepass") + b"\0" + version, _checksum_of(ns))
    intact = data[1:5] == crc32(body, before_body).to_bytes(4)
    if version > _VERSION:
        raise BadRecord(
            f"has format {data[0]}, which is newer than format {FORMAT} that this stepgraph reads. Upgrade stepgraph"
            + ("" if intact else "; if that does not help, the record is damaged")
        )
    if not intact or version != _VERSION:
        raise BadRecord("is damaged: its checksum does not match")
    try:
        fields = unpack(body)
    except (ValueError, TypeError):
        fields = None
    if not _SHAPES[kind](fields):
        raise BadRecord("is damaged: its fields are not those of a record")
    record = kind(*fields)
    record.id = key.rpartition("/")[2]
    return record
