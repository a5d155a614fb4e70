"""Matches what ``Command(resume=...)`` gives with the questions that a thread has asked."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from stepgraph._effects import Steps
from stepgraph._run.persist.answers import ANSWER
from stepgraph._run.persist.recorder import Recorder
from stepgraph._storage.formats.records import ResumeRecord
from stepgraph._storage.reader import CheckpointReader, Results, Stored
from stepgraph._storage.values.codec import ValueCodec
from stepgraph.errors import AlreadyAnsweredError, UnknownInterruptError

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


class AmbiguousResumeError(UnknownInterruptError, RuntimeError):
    """Also a RuntimeError, which is what ported programs catch for this case."""


def finished(thread: str) -> UnknownInterruptError:
    """The error for an answer to a thread that has ended."""
    message = f"Thread {thread!r} has finished, so there is nothing to resume. Give it new input."
    return UnknownInterruptError(message, reason="not_pending")


def ids_in(resume: Any) -> list[str]:
    """The interrupts that a map of answers names. A bare answer names none."""
    by_id = isinstance(resume, dict) and all(isinstance(key, str) and _INTERRUPT_ID.fullmatch(key) for key in resume)
    return list(resume) if by_id else []


def used_answers(results: Results) -> list[str]:
    """The ids of the answers that stored work has acted on."""
    used = [note.subject for note in results.notes.values() if note.kind == "used"]
    # Format 1 has no such notes. There, work that followed a pause shows that its answers were acted on.
    for key, task in results.tasks.items():
        if results.resume and task.old_names and task.kept is None and task.error and task.writes is None:
            calls = (call for name, call in results.tasks.items() if name.startswith(f"{key}/"))
            if task.children != task.paused_at or any(call.writes and call.started > task.started for call in calls):
                used += results.resume.answers
    return used


def notes_of_pruned_answers(results: Results, resume: ResumeRecord) -> list[str]:
    """Their names. A pruner leaves them, since a run that it overtakes would still count them into the token."""
    return [name for name, note in results.notes.items() if note.kind == "used" and note.subject not in resume.answers]


def _asked(codec: ValueCodec, results: Results, *, past: bool) -> list[str]:
    tasks = [task for task in results.tasks.values() if past or task.writes is None]
    batches = [codec.decode_questions(task.interrupts, "an interrupt") for task in tasks if task.interrupts]
    return list(dict.fromkeys(question.id for questions in batches for question in questions))


def bind(recorder: Recorder, stored: Stored, resume: Any, used: Collection[str], *, past: bool) -> Steps[None]:
    """Give the recorder the answer, or map of answers. Raises, and changes nothing, if they do not fit."""
    codec, visit, known = recorder.program.codec, recorder.visit, recorder.answers.record.answers
    by_id = bool(ids_in(resume))
    asked = _asked(codec, stored.results, past=past)
    if deeper := visit.pinned_inside(recorder.ns):
        # The config names a subgraph's checkpoint, so the answer is for what was asked there.
        inner = CheckpointReader(visit.thread, max(deeper, key=lambda ns: ns.count("|")))
        checkpoint = yield from inner.need(visit.pins[inner.ns])
        behind = checkpoint.id != (yield from inner.latest_id())
        there = _asked(codec, (yield from inner.results(checkpoint)), past=behind)
        if by_id and not resume.keys() <= {*there}:
            for ns in deeper:  # the ids are those of a later pause, such as a replay's
                visit.unpin(ns)
        elif there or behind:
            asked, past, used = there, past or behind, () if behind else used
    # An answer whose node then failed, or was killed, may be given again.
    pending = asked if past else [identity for identity in asked if identity not in known] or asked
    if by_id:
        answers = _by_id(visit.thread.id, resume, asked, pending)
    else:
        later = {identity for task in stored.results.tasks.values() for identity in task.behind}
        answers = _bare(visit.thread.id, resume, [identity for identity in pending if identity not in later] or pending)
    for identity in answers.keys() & used:
        if codec.encode(answers[identity], ANSWER) != known.get(identity):
            raise AlreadyAnsweredError(
                f"The interrupt {identity} of thread {visit.thread.id!r} has had another answer, which is final: "
                "a stored task or subgraph has acted on it, or it is the default that the question took when it "
                "expired. Go on with that through invoke(None, config), or give new input.",
                interrupt_ids=[identity],
            )
    recorder.answers.give(answers, [] if answers else [resume])
    visit.answer()


def _by_id(thread: str, answers: dict[str, Any], asked: list[str], pending: list[str]) -> dict[str, Any]:
    if unknown := [identity for identity in answers if identity not in asked]:
        raise UnknownInterruptError(
            f"Thread {thread!r} is not waiting on the interrupt {unknown[0]}. "
            f"It waits on: {', '.join(pending) or 'none'}.",
            reason="not_pending",
            interrupt_ids=unknown,
            pending_ids=pending,
        )
    return answers


def _bare(thread: str, answer: Any, pending: list[str]) -> dict[str, Any]:
    if len(pending) > 1:
        raise AmbiguousResumeError(
            f"Thread {thread!r} has multiple pending interrupts, so one bare answer is ambiguous. "
            f"Answer by id: Command(resume={{id: answer}}), with ids from {', '.join(pending)}.",
            reason="ambiguous",
            pending_ids=pending,
        )
    return dict.fromkeys(pending, answer)
