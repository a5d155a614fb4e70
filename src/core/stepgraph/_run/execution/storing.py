"""Stores what has become of a task, and takes up what an earlier run stored."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepgraph._effects import Steps
from stepgraph._program.actions import is_graph
from stepgraph._run.outcome import Done, Failed, Outcome, Paused
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._run.tasks.task import Task
from stepgraph.errors import ParentCommand, SerializationError

if TYPE_CHECKING:
    from stepgraph._run.persist.recorder import Recorder
    from stepgraph._storage.formats.records import TaskRecord

_HANDOFF = "the command for the parent graph"
"""The name of the part of a task's record that holds one."""


def take_up(recorder: Recorder, task: Task, record: TaskRecord) -> None:
    """Give a planned task what an earlier run stored about it."""
    task.stored_as(record)
    if record.handled and task.node.handler:
        task.hand_over(recorder.encoder.failure_in(record))
    if record.writes is not None:
        task.end(recorder.encoder.result_in(record))
        recorder.remember(record.memory)
    elif _HANDOFF in record.parts and any(map(_holds_up_handoffs, recorder.results.items())):
        task.settle_on(ParentCommand(recorder.program.codec.decode(record.parts[_HANDOFF], _HANDOFF)))


def _holds_up_handoffs(stored: tuple[str, TaskRecord]) -> bool:
    """Without such a sibling, the parent has had the command and may have refused it, so the task runs again."""
    key, record = stored
    return "/" not in key and record.writes is None and _HANDOFF not in record.parts


def _keep_handoff(attempt: Attempt, outcome: Outcome) -> None:
    """A command for the parent graph waits for its task's siblings, and is not made again if one of them pauses."""
    if isinstance(outcome, Failed) and isinstance(outcome.error, ParentCommand) and (history := attempt.history):
        history.keep_part(_HANDOFF, outcome.error.args[0], attempt.heard)


def record_of(recorder: Recorder, attempt: Attempt, outcome: Outcome) -> TaskRecord:
    """What to store about a task whose last attempt ended so."""
    task = attempt.task
    history = attempt.history if task.record or type(outcome) is Paused else attempt.known_history
    return recorder.encoder.record(task, outcome, history.record(outcome) if history else None)


def _goes_in_checkpoint(recorder: Recorder, task: Task) -> bool:
    """The last task to do is not the step's only one, if an earlier run has finished others."""
    return not (task.record or recorder.results) and recorder.writer.takes_result(task.name)


def store_if_plain(recorder: Recorder, attempt: Attempt, done: Done) -> bool:
    """``store``, for the usual case: a step's only task has called nothing, and finished at its first try."""
    task = attempt.task
    if attempt.known_history or task.failure or task.attempts > 1 or not _goes_in_checkpoint(recorder, task):
        return False
    try:
        recorder.writer.keep_result(task.place, done.routes, recorder.encoder.folded(task, done))
    except Exception:  # ``store`` meets it again, and knows what to do
        return False
    if attempt.run.nesting:
        recorder.acts_on(attempt.heard)
    return True


def store(recorder: Recorder, attempt: Attempt, outcome: Outcome, alone: bool) -> Steps[Outcome]:
    """Store a task's outcome, and return it. If that cannot be done, the task has failed."""
    task = attempt.task
    if not alone and attempt.run.nesting and not task.is_call:
        _keep_handoff(attempt, outcome)
    try:
        try:
            record = record_of(recorder, attempt, outcome)
        except SerializationError as error:
            attempt.abandon()
            record = record_of(recorder, attempt, outcome := Failed(error))
        if alone and type(outcome) is Done:
            _keep_for_checkpoint(recorder, attempt, record)
        else:
            yield from _put(recorder, attempt, record, outcome, alone)
    except Exception as error:
        return outcome if isinstance(outcome, Failed) else Failed(error)
    task.stored_as(record)
    if record.memory and isinstance(outcome, Done) and not task.is_call:
        recorder.remember(record.memory)
    return outcome


def _keep_for_checkpoint(recorder: Recorder, attempt: Attempt, record: TaskRecord) -> None:
    """The result of a step's only task goes out with the step's checkpoint: inside it, if this was its first try."""
    task = attempt.task
    if attempt.run.nesting:
        recorder.acts_on(attempt.heard)
    if record.log or not _goes_in_checkpoint(recorder, task):
        recorder.writer.keep(task.key, record)
    else:
        recorder.writer.keep_result(task.place, record.routes, record.folded(), record)


def _put(recorder: Recorder, attempt: Attempt, record: TaskRecord, outcome: Outcome, alone: bool) -> Steps[None]:
    task, history, notes = attempt.task, attempt.known_history, attempt.task.notes()
    if isinstance(outcome, Done):
        heard = attempt.heard if task.is_call or attempt.run.nesting else frozenset()
    else:
        heard = frozenset(history.progress.acted_on if history else ())
        notes = [*notes, *recorder.places.get(attempt.shown_id, ())]
    if alone and not (notes or heard):  # the run is about to end, and its last save takes the record along
        recorder.writer.keep(task.key, record)
    elif task.may_write:
        yield from recorder.put({task.key: record}, notes, heard, task)


def supersede(failed: Attempt) -> Steps[None]:
    """Store that a retry or a handler takes the place of this attempt, before that can store anything."""
    task = failed.task
    if not (failed.known_history or task.record or task.failure) or (history := failed.history) is None:
        return
    goes_on = is_graph(failed.node.bound) and failed.node is task.node
    record = history.recorder.encoder.record(task, None, history.after_failure(subgraph_goes_on=goes_on))
    yield from history.recorder.put({task.key: record}, task.notes(), frozenset(), task)
    task.stored_as(record)
