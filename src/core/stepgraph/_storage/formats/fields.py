"""The fields of each kind of record in each format, and how those of format 1 are read as today's."""

from __future__ import annotations

from collections.abc import Callable
from operator import call
from types import NoneType
from typing import Any

from stepgraph._storage.formats.records import (
    LAST_NUMBER,
    UNKNOWN_KIND,
    CheckpointRecord,
    LeaseRecord,
    NoteRecord,
    Record,
    ResumeRecord,
    TaskRecord,
)
from stepgraph._types.commands import LAST_TIME

Check = Callable[[Any], bool]


def _is(*kinds: type) -> Check:
    return lambda value: type(value) in kinds


def _each(check: Check) -> Check:
    return lambda value: type(value) is list and all(map(check, value))


def _by_name(check: Check) -> Check:
    return lambda value: type(value) is dict and {*map(type, value)} <= {str} and all(map(check, value.values()))


def _row(*checks: Check) -> Check:
    return lambda value: type(value) is list and len(value) == len(checks) and all(map(call, checks, value))


def _optional(check: Check, absent: Any = None) -> Check:
    return lambda value: value == absent or check(value)


def _up_to(kind: Any, most: int) -> Check:
    return lambda value: type(value) is kind and 0 <= value <= most


_TEXT, _INT, _FLOAT, _BOOL, _BYTES = map(_is, (str, int, float, bool, bytes))
_TEXT_OR_NONE, _BYTES_OR_NONE = _is(str, NoneType), _is(bytes, NoneType)
_TEXTS, _TEXT_BY_NAME = _each(_TEXT), _by_name(_TEXT)
_ROUTES, _WRITES = _each(_row(_TEXT_OR_NONE, _TEXTS, _TEXTS)), _each(_row(_TEXT, _is(bytes, list)))


def _counter(value: Any) -> bool:
    """A number to which a run adds, and which it must still be able to store."""
    return type(value) is int and value < 2**63


def _checkpoint(which: Check) -> tuple[Check, ...]:
    return (
        _TEXT_OR_NONE, _INT, _counter, _TEXT, _TEXT_OR_NONE, _TEXT_OR_NONE, _TEXT_BY_NAME, _is(dict),
        _each(_row(which, _TEXT, _TEXTS, _ROUTES)), _TEXT_BY_NAME, _TEXTS, _TEXTS, _counter,
        _by_name(_is(bytes, list, NoneType)), _by_name(_counter), _by_name(_by_name(_counter)), _BOOL,
    )  # fmt: skip


_TASK = (
    _TEXT, _optional(_WRITES), _ROUTES, _BYTES_OR_NONE, _TEXT_BY_NAME, _TEXT_BY_NAME, _TEXT_OR_NONE, _BYTES_OR_NONE,
    _FLOAT, _FLOAT, _INT,
)  # fmt: skip
_RESUME = (_by_name(_BYTES), _each(_each(_row(_TEXT, _BYTES))))
_FOLDED = _optional(_row(_WRITES, _FLOAT, _FLOAT, _INT, _TEXT_BY_NAME, _TEXT_BY_NAME))
_COUNTS, _TIME = _row(_up_to(int, 2**32), _up_to(int, 2**32)), _up_to(float, LAST_TIME)
_BREAKPOINTS, _LANES = _optional(_TEXTS, absent="*"), _by_name(_up_to(int, LAST_NUMBER))
_SHAPES: dict[tuple[int, type], Check] = {
    (1, CheckpointRecord): _row(*_checkpoint(_TEXT)),
    (1, TaskRecord): _row(*_TASK),
    (1, ResumeRecord): _row(*_RESUME),
    (2, CheckpointRecord): _row(*_checkpoint(_is(int, str)), _FOLDED, _TEXT, _TEXT, _TEXT_BY_NAME, _LANES),
    (2, TaskRecord): _row(
        *_TASK, _TEXT, _TEXT, _optional(_TEXTS), _optional(_TEXT_BY_NAME), _by_name(_BYTES), _TEXTS, _BOOL
    ),
    (2, ResumeRecord): _row(*_RESUME, _TEXT),
    (2, NoteRecord): _row(_TEXT, _TEXT, _TEXT, _INT, _TEXTS),
    (2, LeaseRecord): _row(
        _TIME, _TEXT, _is(dict), _is(dict), _by_name(_INT), _BREAKPOINTS, _BREAKPOINTS, _INT, _counter, _TEXT
    ),
}
_OPTIONAL: dict[type, dict[str, Check]] = {
    CheckpointRecord: {
        "earlier_metadata": _is(dict),
        "migrations": _COUNTS,
        "aliases": _TEXT_BY_NAME,
        "kinds": _TEXT_BY_NAME,
    },
    TaskRecord: {
        "deadlines": _by_name(_row(_TIME, _BYTES)),
        "migrations": _COUNTS,
        "log": _each(_row(_FLOAT, _FLOAT, _TEXT_OR_NONE, _BYTES_OR_NONE)),
    },
    ResumeRecord: {"migrations": _each(_COUNTS)},
}
"""In format 2, those of these that are set follow the other fields, in one map."""


def _are_optional(kind: type, given: Any) -> bool:
    known = _OPTIONAL.get(kind, {})
    return type(given) is dict and bool(given) and all(name in known and known[name](given[name]) for name in given)


def from_fields(version: int, kind: type[Record], fields: Any, identity: str) -> Record | None:
    """The record with these stored fields, or None if they are not those of such a record."""
    if (version, kind) not in _SHAPES:
        return None
    fits, optional = _SHAPES[version, kind], {}
    if not fits(fields):
        if not (version > 1 and type(fields) is list and fields and _are_optional(kind, optional := fields[-1])):
            return None
        if not fits(fields := fields[:-1]):
            return None
    record = kind(*fields, **optional, id=identity)  # type: ignore[misc]
    if isinstance(record, CheckpointRecord):
        record.format = version
        if version == 1:
            record.kinds = dict.fromkeys(record.values, UNKNOWN_KIND)
        return record if record.result is None or record.ran else None
    if version == 1 and isinstance(record, TaskRecord):
        # Format 1 does not say which attempt made a call, so a pause vouches for all of them.
        record.kept, record.memory, record.old_names = None if record.interrupts else [], None, True
    return record
