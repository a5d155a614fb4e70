"""Turns a run's input into writes."""

from __future__ import annotations

from typing import Any, NamedTuple

from stepgraph._kernel.state import GraphState, Write
from stepgraph._program.drafts import Draft
from stepgraph._program.program import Program
from stepgraph._types.commands import Command
from stepgraph._types.ids import repeatable_ids
from stepgraph.constants import TASKS
from stepgraph.errors import EmptyInputError, InvalidUpdateError

INPUT = "__input__"


class Planned(NamedTuple):
    """A task that is only looked at, or thrown away. Its node need not exist any longer."""

    name: str
    triggers: tuple[str, ...]
    place: int
    send: Any

    @property
    def writes(self) -> list[Write]:
        """It has none."""
        return []


def input_writes(
    program: Program, state: GraphState, value: Any, *, nested: bool = False, thread_id: str | None = None
) -> list[Write]:
    """What an input writes."""
    if isinstance(value, Command):
        writes = command_draft(program, state, value).writes
        if isinstance(program.input_channels, str):  # with nothing to amend, the first node carries it out
            writes = [(program.input_channels, value)]
    else:
        writes = [] if value is None else program.dialect.accept(value, nested=nested, strict=program.strict)
    if not writes:
        cause = "there is no checkpointer" if thread_id is None else f"thread {thread_id!r} does not exist"
        raise EmptyInputError(f"The run has no input, and nothing to resume: {cause}. Pass an input, such as {{}}.")
    return writes


def command_draft(program: Program, state: GraphState, command: Command[Any]) -> Draft:
    """The writes and routes of a ``Command`` given as input."""
    if command.graph is not None:
        raise InvalidUpdateError("A Command given as input cannot name a graph: there is no parent to address.")
    if command.update is None and command.resume is None and not command.goto:
        raise EmptyInputError("The Command is empty. Give it update, goto or resume; resume=None means no answer.")
    draft = Draft(INPUT, INPUT, program.nodes, program.strict, state)
    program.dialect.obey(draft, command)
    return draft


def amend(state: GraphState, writes: list[Write], checkpoint: str, batch: int) -> None:
    """Apply the writes of a ``Command``, which are that batch beside a checkpoint. The tasks that are due stay so."""
    if any(name == TASKS for name, _ in writes):
        writes = [*((TASKS, send) for send in state.read((TASKS,)).get(TASKS, ())), *writes]
    with repeatable_ids(checkpoint, batch):
        state.commit((), writes, step=False)
    state.plan_afresh()
