"""A whole run, in phases: open; then plan, execute, commit, record and report each step; then close.

The kernel plans and commits. The rest is here, once, for sync and async runs and for subgraphs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from stepgraph._complaints import add_note
from stepgraph._effects import FLUSH, Steps, Stopped
from stepgraph._kernel.loop import supersteps
from stepgraph._lazy import LazyModule
from stepgraph._run.config import RECURSION_LIMIT
from stepgraph._run.endings import Ending, Gate, halted_by
from stepgraph._run.execution import reporting, storing
from stepgraph._run.execution.perform import perform
from stepgraph._run.execution.stepping import SideBySide, needs_a_waiter
from stepgraph._run.input import input_writes
from stepgraph._run.outcome import Done, Failed, Paused
from stepgraph._run.run import Run
from stepgraph._run.tasks.signals import unwrapped
from stepgraph._run.tasks.task import Task
from stepgraph._types.commands import Command
from stepgraph._types.ids import repeatable_ids
from stepgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand

if TYPE_CHECKING:
    from stepgraph._run import entering
    from stepgraph._run.tasks import creations
else:
    entering, creations = LazyModule("stepgraph._run.entering"), LazyModule("stepgraph._run.tasks.creations")


class Loop:
    """Takes one run from its input to its end."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._tasks: Sequence[Task] = ()
        """Those of the step that is under way, or that is being committed and recorded."""
        self._began = False

    def run(self) -> Steps[BaseException | None]:
        """Run to the end or to a pause. A failure is returned, so that it can be raised unchanged."""
        return self._phases() if self._run.nesting or self._run.options.lease is None else self._under_lease()

    def _under_lease(self) -> Steps[BaseException | None]:
        from stepgraph._run.persist.turns import end_turn

        lease = self._run.options.lease
        assert lease is not None
        lease.on_loss(self._abandon)
        try:
            return (yield from self._phases())
        finally:
            end_turn(lease)

    def _abandon(self) -> None:
        self._run.abandon()
        for task in self._tasks:
            task.cancel()

    def _phases(self) -> Steps[BaseException | None]:
        run = self._run
        run.start()
        stores_coroutines = run.asynchronous and run.options.saver is not None
        try:
            with creations.watching_creations() if stores_coroutines else nullcontext():
                yield from self._open()
                ending = yield from self._steps()
        except GeneratorExit:
            run.abandon()
            raise
        except BaseException as error:
            ending = Failed(self._explained(error))
        return (yield from self._close(ending))

    def _open(self) -> Steps[None]:
        """Leave the state ready for the first plan."""
        run, value = self._run, self._run.input
        if run.options.saver is not None:
            yield from entering.enter(run)
            self._began = True
        elif isinstance(value, Command) and value.resume is not None:
            raise RuntimeError("Command(resume=...) needs a checkpointer: compile(checkpointer=...), and a thread_id.")
        else:
            run.limit_steps(run.config.get("recursion_limit", RECURSION_LIMIT))
            run.take_input(input_writes(run.program, run.state, value, nested=run.nesting is not None))

    def _steps(self) -> Steps[Ending | None]:
        run = self._run
        recorder, sink, result = run.recorder, run.streams and run.streams.own, run.result
        gate, beside = Gate(run, run.config.get("recursion_limit", RECURSION_LIMIT)), needs_a_waiter(run)
        reported, lulls = bool(run.events or run.streams), recorder and recorder.lulls
        meets_graphs = run.nesting is not None or run.program.has_graph_nodes
        plans = supersteps(run.state, partial(Task, run))  # each commits the step before, and plans the next
        for planned in _resuming(plans, run.checkpoint_id) if recorder and recorder.results else plans:
            if ran := self._tasks:
                if lulls:
                    lulls.after(ran)
                if recorder and recorder.record_step(run.step, ran, planned):
                    # Whoever gets a chunk or an event may count on the steps before it being stored.
                    may_wait = meets_graphs and recorder.handovers.enter_step(planned) and not reported
                    yield from recorder.save(may_wait=may_wait)
                run.next_step()
                if run.events or result.follows_steps:
                    self._report_step(ran)
            self._tasks = ()
            todo = self._take_up(planned) if recorder and (reported or recorder.results) else planned
            if (ending := gate.check(ran, planned)) or not planned:
                return ending
            self._tasks = planned
            if reported:
                reporting.step_starts(run, planned)
                if sink and sink.chunks:
                    yield FLUSH
            elif lulls and not (lulls.go_on_through(todo) or meets_graphs):
                lulls = None  # with no subgraphs, each later one would spare no check
            if len(todo) == 1 and not beside:
                yield from perform(todo[0], alone=True)
                if type(todo[0].outcome) is Done:
                    continue
            elif todo:
                yield from SideBySide(run, todo, alone=len(todo) == 1).perform()
            if ending := halted_by(run, planned):
                return ending
        return None

    def _report_step(self, ran: Sequence[Task]) -> None:
        run = self._run
        if run.events:
            run.events.committed(run.step - 1, ran)
            for task in ran:
                task.retire()
        if run.result.follows_steps:
            run.result.after_step(ran)

    def _take_up(self, planned: list[Task]) -> list[Task]:
        """Give a stored step's tasks what an earlier run stored of them, and return those still to do."""
        run = self._run
        assert run.recorder is not None
        if results := run.recorder.results:
            for task in planned:
                if task.id in results:
                    storing.take_up(run.recorder, task, results[task.id])
        if run.streams and run.streams.show_checkpoints:
            from stepgraph._run.checkpoint_stream import emit_checkpoint

            emit_checkpoint(run, planned)
        return [task for task in planned if task.outcome is None] if results else planned

    def _explained(self, error: BaseException) -> BaseException:
        """If a channel refused the step's writes, say which, and take back the results that have them."""
        run, channel = self._run, self._run.state.blamed
        if run.recorder and self._tasks and (record := run.recorder.unapplied_result()):
            self._tasks[0].stored_as(record)
        if channel is None:
            return error
        error = unwrapped(error)
        writers = [task for task in self._tasks if any(name == channel for name, _ in task.writes)]
        by = f" by {', '.join(map(repr, sorted({task.name for task in writers})))}" if writers else ""
        add_note(error, f"While applying the writes to {channel!r}{by} at step {run.step}")
        for task in writers:
            if run.recorder and task.record:
                task.stored_as(run.recorder.refuse(task.id, task.record, error))
        return error

    def _close(self, ending: Ending | None) -> Steps[BaseException | None]:
        """Make the last save, work out the output, and tell the observers and the caller."""
        run, tasks, self._tasks = self._run, self._tasks, ()
        error = ending.error if isinstance(ending, Failed) else None
        if (lease := run.options.lease) and lease.lost and not run.nesting and isinstance(error, Exception | Stopped):
            error = lease.loss()
        try:
            if isinstance(ending, Paused):
                run.result.pause(ending.questions)
            if run.options.saver is not None:
                yield from entering.leave(run, error, tasks, began=self._began)
            if error is None:
                if ending and not run.nesting:
                    with repeatable_ids(run.checkpoint_id):
                        run.result.conclude_pause([write for task in tasks for write in task.writes])
                run.result.conclude(run.program)
        except GeneratorExit:
            raise
        except BaseException as raised:
            if error is None or isinstance(error, GraphBubbleUp):
                error = raised
            elif type(raised) is not type(error):
                add_note(error, f"Saving the run afterwards failed too: {raised!r}")
        finally:
            run.close()
        if run.events:
            run.events.run_end(run.result.value, run.result.interrupts or (), error)
            run.retire()
        if run.nesting and error is None and isinstance(ending, Paused):
            return GraphInterrupt(ending.questions)
        if run.nesting and error is not None and run.nesting.caller.run.is_savers_own(error):
            run.nesting.caller.doom(error)
        if not isinstance(error, ParentCommand):
            return error
        if run.nesting:  # a hand-off often passes the whole state up, with keys that the output does not have
            run.nesting.caller.allow(run.program.channels)
        return ParentCommand(replace(error.args[0], graph=None))


def _resuming(plans: Iterator[list[Task]], checkpoint: str) -> Iterator[list[Task]]:
    """The same plans. Readers may have been shown some of the first step's writes, whose ids must stay as they were."""
    yield next(plans)
    with repeatable_ids(checkpoint):
        second = [*islice(plans, 1)]
    yield from second
    yield from plans
