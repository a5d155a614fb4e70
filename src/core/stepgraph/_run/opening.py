"""The start of a run: its input becomes writes, on a new board or on a stored one."""

from __future__ import annotations

from typing import Any, NamedTuple

from stepgraph._effects import Steps
from stepgraph._kernel.state import GraphState, Write
from stepgraph._program.nodes import PregelNode
from stepgraph._run.run import Run
from stepgraph._run.task import Task
from stepgraph._types.commands import Command
from stepgraph.constants import TASKS
from stepgraph.errors import EmptyInputError, InvalidUpdateError

INPUT = "__input__"
_NO_NODE = PregelNode(channels=(), triggers=())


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


def open_run(run: Run, value: Any) -> Steps[None]:
    """Leave the board ready for the run's first plan."""
    if run.saver is not None:
        from stepgraph._run.resuming import enter

        yield from enter(run, value)
        return
    if isinstance(value, Command) and value.resume is not None:
        raise RuntimeError("Command(resume=...) needs a checkpointer: compile(checkpointer=...), and a thread_id.")
    start_with(run, input_writes(run, value))


def input_writes(run: Run, value: Any) -> list[Write]:
    """What a run's input writes."""
    if isinstance(value, Command):
        writes = command_task(run, value).writes
        if isinstance(run.program.input_channels, str):  # with nothing to amend, the first node carries it out
            writes = [(run.program.input_channels, value)]
    else:
        writes = [] if value is None else run.program._accept(run, value)
    if not writes:
        thread = f"thread {run.journal.thread.id!r} does not exist" if run.journal else "there is no checkpointer"
        raise EmptyInputError(f"The run has no input, and nothing to resume: {thread}. Pass an input, such as {{}}.")
    return writes


def command_task(run: Run, command: Command[Any]) -> Task:
    """A stand-in that holds the writes and routes of a ``Command`` given as input."""
    if command.graph is not None:
        raise InvalidUpdateError("A Command given as input cannot name a graph: there is no parent to address.")
    if command.update is None and command.resume is None and not command.goto:
        raise EmptyInputError("The Command is empty. Give it update, goto or resume; resume=None means no answer.")
    task = Task.aside(run, INPUT, _NO_NODE)
    run.program._obey(task, command)
    return task


def start_with(run: Run, writes: list[Write], dropped: list[Planned] | None = None) -> None:
    """Apply new input, in place of the tasks that were ``dropped``. That counts as a step."""
    run.board.commit(dropped or (), writes, step=bool(dropped))
    if run.watch:
        run.watch.committed(run.step, ())
    run.step += 1


def amend(board: GraphState, writes: list[Write]) -> None:
    """Apply the writes of a ``Command`` between two steps, keeping the tasks that are due."""
    if any(name == TASKS for name, _ in writes):
        writes = [*((TASKS, send) for send in board.read((TASKS,)).get(TASKS, ())), *writes]
    board.commit((), writes, step=False)
    board.updated = None


def show(run: Run) -> None:
    """The state is due in the ``values`` stream, and is the run's output unless more follows."""
    run.shown = True
    if run.view.volatile or "values" in run.modes:
        run.output = run.view.of(run.board.read(run.view.names))
        run.emit("values", run.output)
