"""The start and end of a run on a thread: new input, a resume with its answers, or a fork."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import attrs

from stepgraph._effects import Steps
from stepgraph._run import recording
from stepgraph._run.locating import locate, starts_over
from stepgraph._run.opening import Planned, amend, command_task, input_writes, show, start_with
from stepgraph._run.restoring import check_resumable, lost_triggers, restore
from stepgraph._run.run import Run, without_ids
from stepgraph._storage.formats.records import ResumeRecord, TaskRecord
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._types.commands import Command
from stepgraph.errors import UnknownInterruptError, _AmbiguousResumeError

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


def enter(run: Run, value: Any) -> Steps[None]:
    """Load the run's checkpoint, apply its input, and store that before any task runs."""
    log, stored, latest = yield from locate(run)
    if stored and run.parent and stored.record.caller == run.parent.id and not starts_over(run):
        value = None  # this very call has been made before, so it goes on where it was
    adopt(run, log, stored, latest)
    journal = run.journal
    assert journal is not None
    if stored and (value is None or isinstance(value, Command)):
        yield from _resume(run, log, stored, value, past=stored.record.id != latest)
        return
    if isinstance(value, Command) and value.resume is not None:
        raise UnknownInterruptError(
            f"There is no thread {log.thread.id!r} to resume. Check the thread_id, or start it with an input.",
            reason="not_pending",
        )
    writes = input_writes(run, value)
    dropped = run.board.plan(Planned) if stored else []
    if stored:
        journal.drop(lost_triggers(run.program, stored))
    start_with(run, writes, dropped)
    for task in dropped:
        journal.note_seen(run.board, task.name)
    recording.stage(run, "input", (), run.board.plan(Planned), run.step - 1)
    if not run.at_exit:
        yield from journal.save()


def adopt(run: Run, log: CheckpointReader, stored: Stored | None, latest: str) -> None:
    """Give the run a journal and a board that go on from ``stored``."""
    journal = recording.new_journal(run, log.thread)
    journal.start(stored, latest)
    if stored:
        restore(run.program, log, stored, run.board, journal.note)
        run.step = run.first_step = stored.record.step + 1
        if run.watch:
            run.watch.restored()


def leave(run: Run, error: BaseException | None) -> Steps[None]:
    """The last save, after which a persistent subgraph is free for another call."""
    try:
        yield from recording.close(run, error)
    finally:
        if run.parent and run.program.checkpointer is True:
            run.root.visited[run.ns] = False


def _resume(run: Run, log: CheckpointReader, stored: Stored, command: Command[Any] | None, past: bool) -> Steps[None]:
    program, board, journal, root = run.program, run.board, run.journal, run.root
    assert journal is not None
    record, _, results = stored
    planned = board.plan(Planned)
    check_resumable(program, log, stored, planned)
    given = command_task(run, command) if command else None
    run.resume = results.resume
    known = results.resume.answers if results.resume else {}
    run.answers = {key: program._codec.decode(data, "the answer to an interrupt") for key, data in known.items()}
    if command and command.resume is not None:
        _bind(run, stored, command.resume, past, finished=not planned and not (given and given.writes))
        root.answering = True
    pinned = root.pins.pop(run.ns, None) is not None
    deeper = [ns for ns in root.pins if ns.startswith((f"{run.ns}|", f"{without_ids(run.ns)}|")) or not run.ns]
    same_tasks = root.answering or bool(deeper)
    untried = record.source in ("update", "fork") and not results.tasks
    replay = pinned and not (same_tasks or command or untried)
    tasks = _carried(root, results.tasks, deeper, past) if same_tasks or not (past or replay) else {}
    if past or replay:
        board.changed = {}
        seed = (record.seed or record.id) if same_tasks else None
        journal.stage(board, "fork", run.step, record.ran, [task.name for task in planned], seed)
        run.step += 1
        run.resume = None
        run.answers = run.answers if same_tasks else {}
        for key, task in tasks.items():
            journal.keep(key, task)
    if given and given.writes:
        stored_writes = recording.encode_writes(program, given.writes)
        if journal.record is not journal.saved:
            yield from journal.save()  # the fork must not take in writes that are stored beside it
        amend(board, given.writes)
        journal.note(board)
        run.resume = run.resume or ResumeRecord({}, [])
        run.resume.writes.append(stored_writes)
        journal.mark_amended()
        if run.watch:
            run.watch.committed(run.step - 1, [given])
    if run.answers or (given and given.writes):
        recording.keep_answers(run)
    run.resumed, run.results = True, tasks
    if planned or given or past or replay:
        yield from journal.save(claim=run.parent is None)
    show(run)


def _carried(root: Run, tasks: Mapping[str, TaskRecord], deeper: list[str], past: bool) -> dict[str, TaskRecord]:
    """The stored results that still hold. A task that is entered or answered anew must run again."""
    carried = {}
    for key, task in tasks.items():
        entered = any(ns in task.children for ns in deeper)
        answered = past and root.answering and task.interrupts is not None
        if answered:
            root.pins = {**task.paused_at, **root.pins}
        carried[key] = attrs.evolve(task, writes=None, error=None) if entered or answered else task
    return carried


def _bind(run: Run, stored: Stored, resume: Any, past: bool, finished: bool) -> None:
    """Match the answer, or map of answers, with the questions that the checkpoint records."""
    assert run.journal is not None
    thread, decode = run.journal.thread.id, run.program._codec.decode
    open_tasks = [task for task in stored.results.tasks.values() if task.interrupts and (past or task.writes is None)]
    asked = list(dict.fromkeys(one.id for task in open_tasks for one in decode(task.interrupts or b"", "an interrupt")))
    # An answer whose node then failed, or was killed, may be given again.
    pending = asked if past else [identity for identity in asked if identity not in run.answers] or asked
    if finished:
        raise UnknownInterruptError(
            f"Thread {thread!r} has finished, so there is nothing to resume. Give it new input.", reason="not_pending"
        )
    if isinstance(resume, dict) and resume and all(isinstance(k, str) and _INTERRUPT_ID.fullmatch(k) for k in resume):
        if unknown := [identity for identity in resume if identity not in asked]:
            raise UnknownInterruptError(
                f"Thread {thread!r} is not waiting on the interrupt {unknown[0]}. "
                f"It waits on: {', '.join(pending) or 'none'}.",
                reason="not_pending",
                interrupt_ids=unknown,
                pending_ids=pending,
            )
        answers = resume
    elif len(pending) > 1:
        raise _AmbiguousResumeError(
            f"Thread {thread!r} has multiple pending interrupts, so one bare answer is ambiguous. "
            f"Answer by id: Command(resume={{id: answer}}), with ids from {', '.join(pending)}.",
            reason="ambiguous",
            pending_ids=pending,
        )
    else:
        answers = dict.fromkeys(pending, resume)
        run.spare = None if pending else [resume]
    run.program._codec.encode(resume, "the answer to an interrupt")
    run.answers = {**run.answers, **answers}
    for identity in answers if run.resume else ():
        run.resume.answers.pop(identity, None)  # type: ignore[union-attr]
