"""A whole run: open it, take it through the kernel's supersteps, and close it however it ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from stepgraph._effects import FLUSH, Steps, Stopped
from stepgraph._kernel.channel import waiting_for
from stepgraph._kernel.loop import supersteps
from stepgraph._names import INTERRUPT, add_note
from stepgraph._program.program import Breakpoints
from stepgraph._run import streams
from stepgraph._run.config import RECURSION_LIMIT
from stepgraph._run.opening import open_run, show
from stepgraph._run.perform import perform
from stepgraph._run.run import Run
from stepgraph._run.stepping import gather
from stepgraph._run.task import Task
from stepgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt, GraphRecursionError, ParentCommand

_REMEMBERED = 64
"""How many steps before the recursion limit are kept, to name the cycle."""


def execute(run: Run, value: Any) -> Steps[BaseException | None]:
    """Run to the end or to a pause. A failure is returned, so that it can be raised unchanged."""
    run.start()
    if run.watch:
        run.watch.run_start(value)
    error: BaseException | None = None
    try:
        yield from open_run(run, value)
        error = yield from _steps(run)
    except GeneratorExit:
        run.closed = True
        raise
    except BaseException as raised:
        error = raised
        if run.board.blamed is not None:
            if isinstance(raised, RuntimeError) and isinstance(raised.__cause__, StopIteration):
                error = raised.__cause__  # a reducer's, which the kernel's generator could not let through
            writers = sorted({task.name for task in run.tasks if any(w[0] == run.board.blamed for w in task.writes)})
            by = f" by {', '.join(map(repr, writers))}" if writers else ""
            add_note(error, f"While applying the writes to {run.board.blamed!r}{by} at step {run.step}")
    try:
        if run.journal:
            from stepgraph._run.resuming import leave

            yield from leave(run, error)
        if error is None:
            _conclude(run)
    except GeneratorExit:
        raise
    except BaseException as raised:
        if error is None or isinstance(error, GraphBubbleUp):
            error = raised
        else:
            add_note(error, f"Saving the run afterwards failed too: {raised!r}")
    if run.watch:
        run.watch.run_end(error)
    run.tasks = ()
    if run.parent and error is None and run.interrupts is not None:
        return GraphInterrupt(run.interrupts)
    if isinstance(error, ParentCommand):
        return ParentCommand(replace(error.args[0], graph=None))
    return error


def _steps(run: Run) -> Steps[BaseException | None]:
    board, program, sink, watch, journal = run.board, run.program, run.sink, run.watch, run.journal
    limit = run.config.get("recursion_limit", RECURSION_LIMIT)
    run.stop = stop = run.first_step + limit + 1
    direct = program.step_timeout is None and not (sink and (sink.live or program.stream_eager))
    eager = run.view.volatile or "values" in run.modes
    reported = bool(run.results or run.sinks or watch)
    every = 0 if run.at_exit else program.checkpoint_every
    checkpoints_shown = journal and not run.modes.isdisjoint(("checkpoints", "debug"))
    guarded = bool(run.parent or run.before or run.after)
    recent: list[list[str]] = []
    if journal:
        from stepgraph._run import recording, snapshots

    for tasks in supersteps(board, partial(Task, run)):
        ran = run.tasks
        if ran:
            if journal:
                recording.stage(run, "loop", ran, tasks, run.step)
            run.step += 1
            if run.resumed:
                run.resumed, run.results, run.answers, run.resume, run.spare = False, {}, {}, None, None
            if journal and every and (every == 1 or (run.step - 1) % every == 0):
                yield from journal.save()
            if watch:
                watch.committed(run.step - 1, ran)
            if (eager or not run.shown) and _wrote_a_key(run, ran):
                show(run)
        run.tasks = tasks
        if run.results:
            for task in tasks:
                if task.id in run.results:
                    recording.take_up(task, run.results[task.id])
        if checkpoints_shown:
            snapshots.emit_checkpoint(run, tasks)
        if guarded and _hits(run.after, ran):
            run.interrupts, run.tasks = (), ()
            break
        if run.step > stop - _REMEMBERED:
            if run.step > stop:
                return _too_many_steps(limit, recent, tasks)
            recent.append([task.name for task in tasks])
        if not tasks:
            break
        if guarded or run.control:
            if run.parent and run.parent.stopped:
                raise Stopped
            if (control := run.control or run.root.control) and control.drain_reason is not None:
                return GraphDrained(control.drain_reason)
            if not run.resumed and _hits(run.before, tasks):
                run.interrupts, run.tasks = (), ()
                break
        todo = _announce(run, tasks) if reported else tasks
        if sink and sink.chunks:
            yield FLUSH
        run.alone = len(todo) == 1
        if run.alone and direct:
            yield from perform(todo[0])
        elif todo:
            yield from gather(run, todo)
        if run.troubled or run.parent or not run.alone:
            if unfinished := [task for task in tasks if not task.done]:
                return _halt(run, unfinished)
        elif not todo[0].done:
            raise Stopped
    return None


def _announce(run: Run, tasks: list[Task]) -> list[Task]:
    """Report a step that is about to run, and return the tasks that have no result yet."""
    if run.watch:
        run.watch.step_start(tasks)
    if run.sinks and streams.wants_tasks(run):
        for task in streams.as_listed(tasks):
            streams.emit_start(task)
    if not run.results:
        return tasks
    for task in streams.as_listed(tasks):
        if task.done:
            streams.emit_update(task, cached=True)
    return [task for task in tasks if not task.done]


def _wrote_a_key(run: Run, ran: Sequence[Task]) -> bool:
    view = run.view
    if view.names.isdisjoint(run.board.updated or ()):
        return False
    return not view.volatile or any(name in view.names for task in ran for name, _ in task.writes)


def _hits(breakpoints: Breakpoints, tasks: Sequence[Task]) -> bool:
    if breakpoints == "*":
        return any(not task.node.hidden for task in tasks)
    return any(task.name in breakpoints for task in tasks)


def _halt(run: Run, unfinished: Sequence[Task]) -> BaseException | None:
    """End at a step that cannot be applied. Of several failures the first in write order counts."""
    failures = [task for task in unfinished if task.error is not None]
    for task in sorted(failures, key=lambda task: isinstance(task.error, GraphBubbleUp)):
        assert task.error is not None
        if not isinstance(task.error, GraphBubbleUp):
            add_note(task.error, f"In node {task.label!r} at step {run.step}")
        return task.error
    if any(task.interrupts is None for task in unfinished):
        return Stopped()
    run.interrupts = tuple(interrupt for task in streams.as_listed(unfinished) for interrupt in task.interrupts or ())
    return None


def _conclude(run: Run) -> None:
    """Work out the output of a run that finished or paused. Everything has been saved by now."""
    board, program, view = run.board, run.program, run.view
    if run.interrupts is None:
        for name in program._joins:
            if name in board.versions and (lacking := waiting_for(board.channels[name])):
                program._complain(
                    f"The run ended while {name} was still waiting for {', '.join(lacking)}, so "
                    f"{', '.join(program.trigger_to_nodes.get(name, ())) or 'what follows'} did not run. "
                    "If a source can be skipped, use plain edges and defer=True."
                )
    elif run.parent is None:
        if run.interrupts:
            run.shown, run.output = True, view.of(board.read(view.names))
        finished = [write for task in run.tasks if task.done for write in task.writes]
        if any(name in view.names for name, _ in finished):
            board.commit((), finished)
            show(run)
        if not run.interrupts:
            run.emit("updates", {INTERRUPT: ()})
    if run.shown and not view.volatile:
        run.output = view.of(board.read(view.names))
    if program._result and run.interrupts is None:
        run.output = program._result(run)


def _too_many_steps(limit: int, recent: list[list[str]], tasks: Sequence[Task]) -> GraphRecursionError:
    steps = [" + ".join(dict.fromkeys(names)) for names in (*recent, [task.name for task in tasks]) if names]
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
