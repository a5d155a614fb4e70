"""What a run takes along when it goes back in time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from stepgraph._run.persist.history import new_identity
from stepgraph._run.persist.locating import Location
from stepgraph._run.persist.recorder import Recorder
from stepgraph._run.persist.visit import Visit
from stepgraph._storage.formats.checkpoint_ids import tick_of
from stepgraph._storage.formats.records import CheckpointRecord, NoteRecord, ResumeRecord, TaskRecord
from stepgraph._types.namespace import Namespace


class Course(NamedTuple):
    """How a run goes on with the step that a stored checkpoint had planned."""

    past: bool
    """Whether a newer checkpoint exists."""
    forking: bool
    """Whether it goes on in a copy of the checkpoint."""
    keeps_results: bool
    """Whether its tasks keep their ids and what they have stored. Otherwise the step is replayed."""


def course_from(where: Location, ns: Namespace, *, answering: bool, commanded: bool) -> Course:
    """A step is replayed if the config names its checkpoint, unless the run is for an answer or a subgraph in it."""
    assert where.stored is not None
    record, visit = where.stored.record, where.visit
    past, same_tasks = record.id != where.latest, answering or bool(visit.pinned_inside(ns))
    untried = record.source in ("update", "fork") and not where.stored.results.tasks
    forking = past or (ns.text in visit.pins and not (same_tasks or commanded or untried))
    return Course(past, forking, same_tasks or not forking)


def fork(
    recorder: Recorder,
    record: CheckpointRecord,
    step: int,
    planned: Sequence[Any],
    notes: list[NoteRecord],
    *,
    same_tasks: bool,
) -> list[NoteRecord]:
    """Stage a copy of a checkpoint, and return the notes that it keeps.

    With ``same_tasks`` its tasks keep their ids, so that they find their subgraphs and answers.
    """
    recorder.stage_copy(step, record.ran, planned, (record.seed or record.id) if same_tasks else None)
    answers = recorder.answers
    answers.branch_off(new_identity()) if same_tasks else answers.load(ResumeRecord())
    places = [note for note in notes if note.kind == "place"]
    for note in places:
        recorder.writer.keep(note.name, note)
    return places


def carried(visit: Visit, tasks: Mapping[str, TaskRecord], deeper: list[str], *, past: bool) -> dict[str, TaskRecord]:
    """The stored records as they stand once time has gone back.

    A task that is answered anew goes back to its pause, and one with a pinned subgraph to that subgraph's
    call. What it did after that belongs to a dead attempt.
    """
    kept = dict(tasks)
    for key, task in tasks.items():
        if entered := [visit.pins[ns] for ns in deeper if _lies_in(ns, key, task, tasks)]:
            if past or any(visit.pins.get(ns, at) != at for ns, at in task.children.items()) or not visit.answering:
                kept[key] = _rewound_to_call(key, task, tasks, deeper, min(entered))
                if not visit.answering:  # the replay asks anew, so after a crash these could not be answered
                    kept[key] = attrs.evolve(kept[key], interrupts=None, behind=[], log=[])
        elif past and visit.answering and task.interrupts is not None:
            visit.pin(task.paused_at)
            kept[key] = _rewound(task, children=task.paused_at, kept=task.kept)
    return kept


def _lies_in(ns: str, key: str, task: TaskRecord, tasks: Mapping[str, TaskRecord]) -> bool:
    """Whether the task, or a call inside it, ran the subgraph in that namespace."""
    ids = {level.task_id for level in Namespace(ns).levels}
    if ns in task.children or key.rpartition("/")[2] in ids:
        return True
    return ns in (task.memory or {})


def _rewound_to_call(
    key: str, task: TaskRecord, tasks: Mapping[str, TaskRecord], deeper: list[str], checkpoint: str
) -> TaskRecord:
    """Keep the subgraphs and calls that began before that checkpoint was made."""
    owner, moment = key.partition("/")[0], tick_of(checkpoint) / 1e9
    calls = [
        call.id
        for name, call in tasks.items()
        if name.startswith(f"{owner}/") and call.started <= moment
        if call.made_by == task.attempt or task.kept is None or call.id in task.kept
    ]
    children = {ns: at for ns, at in task.children.items() if at <= checkpoint or ns in deeper}
    return _rewound(task, children=children, kept=calls)


def _rewound(task: TaskRecord, *, children: dict[str, str], kept: list[str] | None) -> TaskRecord:
    pauses = [place for place, (*_, asked) in enumerate(task.log, 1) if asked is not None]
    log = task.log[: max(pauses, default=0)]
    return attrs.evolve(
        task, writes=None, error=None, attempt=new_identity(), children=children, kept=kept, memory={}, log=log
    )
