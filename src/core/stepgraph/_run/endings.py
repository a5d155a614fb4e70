"""Why a run stops short of its end: a limit, a breakpoint, a request to drain, or a task without a result."""

from __future__ import annotations

from collections.abc import Sequence

from stepgraph._complaints import add_note
from stepgraph._effects import Stopped
from stepgraph._program.handoffs import as_one
from stepgraph._program.program import Breakpoints
from stepgraph._run.outcome import Done, Failed, Paused
from stepgraph._run.output.streams import as_listed
from stepgraph._run.run import Run
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._run.tasks.task import Task
from stepgraph.errors import GraphBubbleUp, GraphDrained, GraphRecursionError, ParentCommand

_REMEMBERED = 64
"""How many steps before the recursion limit are kept, to name the cycle."""
Ending = Paused | Failed


class Gate:
    """Decides, between two steps, whether a run goes on."""

    def __init__(self, run: Run, limit: int) -> None:
        self._run, self._limit = run, limit
        self._recent: list[list[str]] = []

    def check(self, ran: Sequence[Task], planned: Sequence[Task]) -> Ending | None:
        """How the run ends here, unless it goes on or has nothing left to do."""
        run, options = self._run, self._run.options
        if options.after and (hit := self._hit(options.after, [task.name for task in ran] or self._unheeded())):
            return self._noted(Paused(()), "breakpoint", f"after {hit}") if planned else Paused(())
        if run.step > run.stop - _REMEMBERED:
            self._recent.append([task.name for task in planned])
            if run.step > run.stop:
                error = _too_many_steps(self._limit, self._recent)
                return self._noted(Failed(error), "limit", str(error))
        if not planned:
            return None
        if run.nesting and run.stopped:
            return Failed(Stopped())
        if (control := options.control or run.drain.control) and control.drain_reason is not None:
            return self._noted(Failed(GraphDrained(control.drain_reason)), "drained", str(control.drain_reason))
        if options.before and (hit := self._hit(options.before, [task.name for task in planned])):
            return None if self._told_to_go_on() else self._noted(Paused(()), "breakpoint", f"before {hit}")
        return None

    def _noted(self, ending: Ending, cause: str, detail: str) -> Ending:
        if self._run.recorder:
            self._run.recorder.note_ending(cause, detail)
        return ending

    def _told_to_go_on(self) -> bool:
        """Whether somebody has resumed the run at this very step. A recovery does not stand in for them."""
        recorder, lease = self._run.recorder, self._run.options.lease
        if not (recorder and recorder.resumed):
            return False
        return not (lease and lease.recovering) or bool(recorder.results) or lease.was_resumed(recorder.checkpoint.id)

    def _unheeded(self) -> list[str]:
        """The nodes of the step before, if its run died before it could stop at a breakpoint after them."""
        recorder = self._run.recorder
        if not (recorder and recorder.resumed and recorder.checkpoint.source == "loop") or self._told_to_go_on():
            return []
        return [task.name for task in recorder.checkpoint.tasks()]

    def _hit(self, breakpoints: Breakpoints, names: list[str]) -> str | None:
        """The first of these nodes that has a breakpoint, quoted."""
        nodes = self._run.program.nodes
        if breakpoints == "*":
            return next((repr(name) for name in names if name not in nodes or not nodes[name].hidden), None)
        return next((repr(name) for name in names if name in breakpoints), None)


def halted_by(run: Run, tasks: Sequence[Task]) -> Ending | None:
    """How the run ends if a task has no result. Of several failures the first in write order counts.

    The saver's failure goes before a node's, that before a question, and a question before commands
    for the parent graph, which all count.
    """
    unfinished = [task for task in tasks if type(task.outcome) is not Done]
    if not unfinished:
        return None
    errors = [(task, task.outcome.error) for task in unfinished if isinstance(task.outcome, Failed)]
    errors.sort(key=lambda failure: (not run.is_savers_own(failure[1]), isinstance(failure[1], GraphBubbleUp)))
    for task, error in errors:
        if not isinstance(error, GraphBubbleUp):
            add_note(error, f"In node {(task.attempt or Attempt(task)).label!r} at step {run.step}")
        if not isinstance(error, ParentCommand):
            return Failed(error)
    if any(task.outcome is None for task in unfinished):
        return Failed(Stopped())
    if len(errors) == len(unfinished):
        return Failed(ParentCommand(as_one([error.args[0] for _, error in errors])))
    pauses = [task.outcome for task in as_listed(unfinished) if isinstance(task.outcome, Paused)]
    return Paused(tuple(question for pause in pauses for question in pause.questions))


def _too_many_steps(limit: int, recent: list[list[str]]) -> GraphRecursionError:
    steps = [" + ".join(dict.fromkeys(names)) for names in recent if names]
    for period in range(1, len(steps) // 2 + 1):
        span = min(len(steps) - period - 1, max(2 * period, len(steps) // 2))
        if span >= period and steps[-span:] == steps[-span - period : -period]:
            cycle = steps[-period:]
            first = min(range(period), key=lambda index: steps.index(cycle[index]))
            cycle = cycle[first:] + cycle[:first]
            cause = f"The cycle {' -> '.join([*cycle, cycle[0]])} kept firing. Give it a way to END, or"
            break
    else:
        cause = f"Its last steps were {' -> '.join(steps[-8:])}. If that is as it should be,"
    return GraphRecursionError(
        f"Recursion limit of {limit} reached before the run ended. {cause} raise config['recursion_limit']."
    )
