"""Moves a run's checkpoints and task results into its journal, and back out."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from time import time
from types import MethodType
from typing import TYPE_CHECKING, Any

from stepgraph._effects import Steps
from stepgraph._kernel.state import Write
from stepgraph._names import PRIVATE
from stepgraph._program.program import Program
from stepgraph._run.config import stored_metadata
from stepgraph._run.task import Task
from stepgraph._storage.formats.records import RESUME, ResumeRecord, StoredWrite, TaskRecord
from stepgraph._storage.recent import Recent
from stepgraph._storage.thread import StoredThread
from stepgraph._storage.values import failures
from stepgraph._storage.values.packing import pack
from stepgraph._storage.writer import CheckpointWriter
from stepgraph.errors import GraphBubbleUp, SerializationError, is_invalid_resume

if TYPE_CHECKING:
    from stepgraph._run.run import Run

_NONE = pack(None)
"""Every edge is a write of this."""


def encode(program: Program, channel: str, value: Any) -> bytes:
    """A channel's snapshot, or a write to it, in its stored form."""
    if value is None:
        return _NONE
    if type(value) is int and value.bit_length() < 64:
        return pack(value)
    if program._topology.untracked:
        value = program._storable(channel, value)
    try:
        return program._codec.encode(value, repr(channel))
    except SerializationError:
        if channel in (program.input_channels, PRIVATE) and type(value) is dict:
            for key, item in value.items():  # to name the key at fault
                program._codec.encode(item, f"the private state of {key!r}" if channel == PRIVATE else repr(key))
        raise


def encode_writes(program: Program, writes: Sequence[Write]) -> list[StoredWrite]:
    """Writes in their stored form, without those to untracked channels."""
    untracked, stored = program._topology.untracked, []
    for name, value in writes:
        if name not in untracked:
            stored.append([name, _NONE if value is None else encode(program, name, value)])
    return stored


def decode_writes(program: Program, writes: Sequence[StoredWrite], whose: str) -> list[Write]:
    """Reverse ``encode_writes``, for the channels that the graph has."""
    channels = program._topology.channels
    return [(name, program._codec.decode(data, f"{name!r} from {whose}")) for name, data in writes if name in channels]


def new_journal(run: Run, thread: StoredThread) -> CheckpointWriter:
    """Give the run its journal."""
    run.recording = sys.modules[__name__]
    caller = run.parent.id if run.parent else None
    encoder = MethodType(encode, run.program)  # unlike a partial, this adds no call
    run.journal = CheckpointWriter(thread, run.ns, encoder, stored_metadata(run.config), dict(run.parents), caller)
    return run.journal


def outcome(task: Task) -> TaskRecord:
    """What to store about a task."""
    program, earlier = task.run.program, task.earlier
    children, questions, paused_at = task.children or {}, None, {}
    if earlier:
        children, questions, paused_at = earlier.children | children, earlier.interrupts, earlier.paused_at
    if task.interrupts is not None:
        questions = program._codec.encode(list(task.interrupts), f"the interrupt of {task.name!r}")
        paused_at = children
    error = task.error or (task.failure.error if task.failure else None)
    return TaskRecord(
        task.name,
        encode_writes(program, task.writes) if task.done else None,
        task.routes or [],
        questions,
        paused_at,
        children,
        None if error is None or isinstance(error, GraphBubbleUp) or is_invalid_resume(error) else repr(error),
        failures.encode(program._codec, task.failure.error) if task.failure else None,
        task.started,
        time() - task.started,
        task.attempts,
    )


def take_up(task: Task, record: TaskRecord) -> None:
    """Give a task what an earlier run stored about it."""
    task.earlier = record
    if record.handled and task.node.handler:
        task.hand_over(failures.decode(task.run.program._codec, record.handled))
    if record.writes is not None:
        task.writes = decode_writes(task.run.program, record.writes, f"node {task.name!r}")
        task.routes, task.done = record.routes, True


def stage(
    run: Run, source: str, ran: Sequence[Task], planned: Sequence[Any], step: int, seed: str | None = None
) -> None:
    """Make the board, as ``step`` left it, the run's current checkpoint."""
    assert run.journal is not None
    summary, names = [], []  # plain loops, as each comprehension is a call before Python 3.12
    for task in ran:
        wrote = []
        for write in task.writes:
            wrote.append(write[0])
        summary.append([task.id, task.name, wrote, task.routes or []])
    for task in planned:
        names.append(task.name)
    run.journal.stage(run.board, source, step, summary, names, seed)


def keep_answers(run: Run, rejected: str | None = None) -> None:
    """Have the answers, and the writes of ``Command`` inputs, go out with the next save."""
    assert run.journal is not None
    record = run.resume = run.resume or ResumeRecord({}, [])
    answers = {
        key: run.program._codec.encode(value, "the answer to an interrupt")
        if key not in record.answers
        else record.answers[key]
        for key, value in run.answers.items()
        if key != rejected
    }
    record.answers = answers
    run.journal.keep(RESUME, record)


def close(run: Run, error: BaseException | None) -> Steps[None]:
    """The last save of a run, however it ended."""
    journal = run.journal
    if journal is None or journal.record is None or journal.torn or (run.parent and run.parent.run.abandoned):
        return
    if error is not None and run.board.blamed is not None:
        # Their results would fail the same way on every resume, so these tasks must run again.
        for task in run.tasks:
            if any(name == run.board.blamed for name, _ in task.writes):
                task.done, task.error, task.started = False, error, task.started or time()
                journal.keep(task.key, outcome(task))
    rejected = getattr(error, "_rejected_interrupt", None)
    # No later run knows where a persistent subgraph ended, so a record under its last checkpoint vouches for that.
    persistent = run.program.checkpointer is True
    if persistent or rejected in run.answers or run.answers.keys() - (run.resume.answers if run.resume else ()):
        keep_answers(run, rejected)
    yield from journal.save()
    if run.parent:
        if run.parent.children is None:
            run.parent.children = {}
        run.parent.children[run.ns] = journal.record.id
    else:
        Recent.of(run.saver).put(journal.thread.id, journal.record.id, journal.image)
