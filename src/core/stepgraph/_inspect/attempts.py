"""What a step's records tell of its course: each task's attempts and questions, and why a run stopped there."""

from __future__ import annotations

from typing import NamedTuple

from stepgraph._inspect.values import Values
from stepgraph._inspect.words import unescaped
from stepgraph._storage.formats.records import TaskRecord
from stepgraph._storage.reader import Results

_OPENINGS = {"breakpoint": "The run stopped at the breakpoint ", "drained": "The run was asked to drain: "}


class Tried(NamedTuple):
    """One attempt. ``status`` is "ran", "handled", "failed", "paused" or "stopped"."""

    started: float
    seconds: float
    status: str
    error: str | None


class Ending(NamedTuple):
    """Why a run stopped between two steps. ``kind`` is "limit", "breakpoint" or "drained"."""

    time: float
    kind: str
    text: str
    """Sentences, without the last full stop."""


def attempts_of(record: TaskRecord) -> list[Tried]:
    """Those that are stored, oldest first."""
    attempts = []
    for started, seconds, error, asked in record.logged():
        status = "failed" if error else "stopped" if asked is None else "paused"
        attempts.append(Tried(started, seconds, status, error and unescaped(error)))
    if record.writes is not None:
        # With no log, the error that a handler took over has no attempt of its own.
        error = None if record.log or not record.error else unescaped(record.error)
        attempts[-1] = attempts[-1]._replace(status="handled" if record.error else "ran", error=error)
    return attempts


def questions_of(values: Values, record: TaskRecord) -> dict[str, int]:
    """What a task has asked at any of its pauses, by the ids of the interrupts."""
    pauses = record.exchanges()
    asked = (values.fields(question) for pause in pauses for question in values.items(values.add(pause)))
    return {values.text(fields.get("id")): fields["value"] for fields in asked if "value" in fields}


def endings_in(results: Results) -> list[Ending]:
    """Why each run that stopped at a checkpoint did so, oldest first."""
    notes = (note for note in results.notes.values() if note.kind == "ended")
    return sorted(
        Ending(note.number / 1e9, note.group, _OPENINGS.get(note.group, "") + unescaped(note.subject).rstrip("."))
        for note in notes
    )


def standing_ending(results: Results) -> Ending | None:
    """The latest of ``endings_in``, unless a task has been tried since."""
    tried = max((task.started for task in results.tasks.values()), default=0)
    return next((ending for ending in reversed(endings_in(results)) if ending.time > tried), None)
