"""Decides whether ``stepgraph run`` starts, continues or answers, and says how to go on after a pause."""

from __future__ import annotations

import argparse
import shlex
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from stepgraph._cli.errors import UsageError
from stepgraph._cli.output import as_json
from stepgraph._cli.terminal import clipped, counted, say
from stepgraph._effects import sync
from stepgraph._graph.pregel import Pregel
from stepgraph._kernel.state import GraphState
from stepgraph._program.compiled import program_of
from stepgraph._run.input import input_writes
from stepgraph._storage.reader import CheckpointReader
from stepgraph._storage.views import open_thread
from stepgraph.constants import START
from stepgraph.errors import AlreadyAnsweredError, GraphChangedError, UnknownInterruptError
from stepgraph.observers import RunInfo
from stepgraph.types import Command, Interrupt, StateSnapshot

_Questions = Sequence[Interrupt[Any]]


class Ending:
    """An observer that learns whether the run paused, which not every stream mode says."""

    questions: _Questions | None = None
    """None unless it paused, and empty at a breakpoint."""

    def stepgraph_run_end(self, run: RunInfo, interrupts: _Questions) -> None:
        if not run.namespace:
            self.questions = interrupts if run.paused else None


def opening_value(graph: Pregel, config: Mapping[str, Any], thread: str | None, given: Any, answer: Any) -> Any:
    """What to call the graph with. ``given`` and ``answer`` are None where their option is left out."""
    if thread is None:
        return {} if given is None else given
    try:
        state = graph.get_state(config)
    except GraphChangedError:
        if given is None or answer is not None or _began_with(graph, config, given):
            raise
        return given
    if state.metadata is None:
        if answer is not None:
            raise UsageError(f"There is no thread {thread!r} to resume. `stepgraph threads` lists those that exist.")
        return {} if given is None else given
    if not state.next:
        if answer is not None:
            raise UsageError(f"Thread {thread!r} has finished, so it needs no answer. Leave out --resume.")
        if given is None:
            say(f"Thread {thread!r} has finished, and this is its state. --input starts another run on it.")
        return given
    if given is not None and not _began_with(graph, config, given):
        if answer is not None:
            raise UsageError(f"Thread {thread!r} did not begin with this input. Give --input or --resume, not both.")
        dropped = counted(name for name in state.next if name != START)
        say(f"This input is new, so thread {thread!r} starts over from its state{dropped and f' without {dropped}'}.")
        return given
    return _continue(graph, thread, state, answer)


def _continue(graph: Pregel, thread: str, state: StateSnapshot, answer: Any) -> Command[Any] | None:
    if answer is not None and (state.interrupts or _stopped_after_an_answer(graph, state)):
        return Command(resume=answer)
    # An answer that is typed again after a crash must not settle a question that nobody has seen.
    unused = "" if answer is None else " It waits for no answer, so --resume is not used."
    say(f"Continuing thread {thread!r} at {counted(state.next)}.{unused}")
    return None


def _stopped_after_an_answer(graph: Pregel, state: StateSnapshot) -> bool:
    """Whether a task that was answered has not finished. A checkpoint named by id still shows its questions."""
    return any(task.interrupts and task.result is None for task in graph.get_state(state.config).tasks)


def as_usage_error(error: BaseException, thread: str | None) -> UsageError | None:
    """A refusal of ``--resume``, in the command line's own terms."""
    if isinstance(error, AlreadyAnsweredError):
        return UsageError(
            f"Thread {thread!r} has had another answer, which stored work has acted on. "
            "Leave out --resume to go on with that one."
        )
    if isinstance(error, UnknownInterruptError) and error.reason == "ambiguous":
        ids = error.pending_ids
        return UsageError(f"Thread {thread!r} waits for {len(ids)} answers. Give them by id: {_answers(ids)}")
    return None


def _began_with(graph: Pregel, config: Mapping[str, Any], given: Any) -> bool:
    """Whether the thread's latest run had this input, as far as inputs are stored."""
    stored: dict[str, bytes] = {}
    reader = CheckpointReader(sync.drive(open_thread(graph.checkpointer, config)), "")
    sync.finish(reader.walk(lambda found: stored.update(found.state.values), matching={"source": "input"}, limit=1))
    if not stored:
        raise UsageError(
            f"Thread {reader.thread.id!r} is unfinished, and the input that it began with is no longer stored. "
            "Leave out --input to continue it, or use another --thread."
        )
    program = program_of(graph)
    with warnings.catch_warnings(action="ignore"):
        writes = input_writes(program, GraphState(program.topology), given)
    return all(
        name in stored and program.codec.decode(stored[name], "the input") == program.storable(name, value)
        for name, value in writes
        if name not in program.topology.untracked
    )


def _answers(ids: Sequence[str]) -> str:
    if len(ids) == 1:
        return "--resume ANSWER"
    return "--resume '{" + ", ".join(f'"{identity}": ANSWER' for identity in ids) + "}'"


def how_to_resume(args: argparse.Namespace, questions: _Questions) -> str:
    """What to tell the user of a run that paused."""
    lines = [f"Paused: {clipped(as_json(question.value), 300)}" for question in questions] or [
        "Paused at a breakpoint."
    ]
    if args.thread is None:
        return "\n".join([*lines, "Nothing was stored. To be able to continue, run it with --thread ID."])
    words = ["stepgraph", "run", args.target]
    for option in ("thread", "checkpointer", "store", "cache", "context", "config"):
        if (value := getattr(args, option)) is not None:
            words += [f"--{option}={value}"] if value.startswith("-") else [f"--{option}", value]
    command = shlex.join([*words, "--async"] if args.on_loop else words)
    if not questions:
        return "\n".join([*lines, f"To continue: {command}"])
    return "\n".join([*lines, f"To answer, in JSON: {command} {_answers([question.id for question in questions])}"])
