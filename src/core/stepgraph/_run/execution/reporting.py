"""Tells a run's streams and observers about its tasks."""

from __future__ import annotations

from collections.abc import Sequence

from stepgraph._names import INTERRUPT
from stepgraph._run.config import users_own
from stepgraph._run.outcome import Done, Failed, Outcome, Paused
from stepgraph._run.output.streams import as_listed, interrupt_fields, result_of, update_of
from stepgraph._run.run import Run
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._run.tasks.task import Task
from stepgraph.errors import GraphBubbleUp


def step_starts(run: Run, tasks: Sequence[Task]) -> None:
    """A step is about to run. Some of its tasks may have their results from an earlier run."""
    streams = run.streams
    if run.events or (streams and streams.show_tasks):
        attempts = [Attempt(task) for task in as_listed(tasks)]
        if run.events:
            run.events.step_start(run.step, [task.observe() for task in tasks])
        for attempt in attempts:
            emit_start(attempt)
    if streams and run.recorder and run.recorder.results:
        for task in as_listed(tasks):
            if isinstance(task.outcome, Done):
                _emit_update(task.attempt or Attempt(task), task.outcome, cached=True)


def emit_start(attempt: Attempt) -> None:
    """A task is about to run."""
    streams = attempt.run.streams
    if streams is None or not streams.show_tasks or attempt.node.hidden:
        return
    try:
        given = attempt.read()
    except Exception:  # the task will meet the same error, and fail as it would with no stream
        return
    payload = {"id": attempt.shown_id, "name": attempt.label, "input": given, "triggers": attempt.task.causes}
    metadata = users_own(attempt.config["metadata"])
    if attempt.config["tags"]:
        metadata["tags"] = attempt.config["tags"]
    streams.emit_event("tasks", "task", attempt.run.step, {**payload, "metadata": metadata} if metadata else payload)


def task_ended(attempt: Attempt, outcome: Outcome) -> None:
    """A task has its outcome."""
    task, run = attempt.task, attempt.run
    if run.events:
        tell_observers(task, outcome)
    if run.streams and task.may_write:
        if isinstance(outcome, Done):
            _emit_update(attempt, outcome, cached=outcome.cached)
        if not isinstance(outcome, Done) or (run.streams.show_tasks and not outcome.cached):
            emit_end(attempt, outcome)
    if run.nesting or task.is_call:
        if isinstance(outcome, Done) and run.nesting and attempt.heard and not task.is_call:
            run.nesting.caller.hear(attempt.heard)
        task.progress()


def tell_observers(task: Task, outcome: Outcome) -> None:
    """A task has ended, or has been stopped."""
    if task.run.events and task.context is not None:
        task.run.events.task_end(task.observe(), task.context, outcome)


def _emit_update(attempt: Attempt, done: Done, *, cached: bool) -> None:
    run = attempt.run
    if run.streams and "updates" in run.streams.modes and not attempt.node.hidden:
        chunk = {attempt.label: update_of(done.writes, run.result.view)}
        run.streams.emit("updates", {**chunk, "__metadata__": {"cached": True}} if cached else chunk)


def emit_end(attempt: Attempt, outcome: Outcome) -> None:
    """A task has finished, paused or failed."""
    run, streams = attempt.run, attempt.run.streams
    error = outcome.error if isinstance(outcome, Failed) else None
    questions = outcome.questions if isinstance(outcome, Paused) else None
    if streams is None or questions == () or (questions and attempt.task.is_call) or isinstance(error, GraphBubbleUp):
        return  # another task, or the run, reports this
    if questions:
        streams.emit("updates", {INTERRUPT: questions})
        if "values" in streams.modes:
            values = run.result.view.of(run.state.read(run.result.view.names))
            streams.emit("values", {**(values if isinstance(values, dict) else {}), INTERRUPT: questions})
    if streams.show_tasks and not attempt.node.hidden:
        payload = {
            "id": attempt.shown_id,
            "name": attempt.label,
            "error": error,
            "result": result_of(outcome.writes if isinstance(outcome, Done) else (), run.program.state_view),
            "interrupts": [interrupt_fields(question) for question in questions or ()],
        }
        streams.emit_event("tasks", "task_result", run.step, payload)
