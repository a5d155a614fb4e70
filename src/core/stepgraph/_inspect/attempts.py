"""What a step's records tell of its course: each task's attempts and questions, and why a run stopped there."""

from __future__ import annotations

from typing import NamedTuple

from stepgraph._inspect.values import Values
from stepgraph._inspect.words import unescaped
from stepgraph._storage.formats.records import TaskRecord


class Tried(NamedTuple):
    """One attempt. ``status`` is "ran", "handled", "failed", "paused" or "stopped"."""

    started: float
    seconds: float
    status: str
    error: str | None


def attempts_of(record: TaskRecord) -> list[Tried]:
    """Those that are stored, oldest first."""
    if record.writes is not None:
        status = "handled" if record.error else "ran"
    else:
        status = "failed" if record.error else "paused" if record.interrupts else "stopped"
    return [Tried(record.started, record.seconds, status, record.error and unescaped(record.error))]


def questions_of(values: Values, record: TaskRecord) -> dict[str, int]:
    """What a task has asked, by the ids of the interrupts."""
    asked = map(values.fields, values.items(values.add(record.interrupts)) if record.interrupts else ())
    return {values.text(fields.get("id")): fields["value"] for fields in asked if "value" in fields}
