"""Runs the tasks of one step side by side, and waits for them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from time import monotonic

from stepgraph._effects import FLUSH, Steps, Stopped, sync
from stepgraph._effects.executor import BaseExecutor
from stepgraph._effects.workers import Wakeup, WorkQueue
from stepgraph._run.perform import perform
from stepgraph._run.policies import GRACE
from stepgraph._run.run import Run
from stepgraph._run.task import Task


def concurrency(run: Run, executor: BaseExecutor, threadless: bool) -> int:
    """How many tasks may overlap. Coroutines need no thread each, so only an explicit limit binds them."""
    limit = run.config.get("max_concurrency")
    if executor.concurrency == 1:
        return 1
    return limit or (sys.maxsize if threadless and not executor.remote else executor.concurrency)


def awaits(task: Task) -> bool:
    """Whether the task runs as a coroutine, with no thread of its own."""
    action = task.node.action
    return task.run.driver is not sync and (action is None or action.asynchronous is not None)


def _watched(task: Task, bell: Wakeup) -> Steps[None]:
    yield from perform(task)
    if task.error is not None:
        bell.ring()


def gather(run: Run, tasks: Sequence[Task]) -> Steps[None]:
    """Perform the tasks. After a failure, queued ones are let go and coroutines are cancelled."""
    bell, sink, timeout = Wakeup(), run.sink, run.program.step_timeout
    deadline = None if timeout is None else monotonic() + timeout
    groups: dict[BaseExecutor, list[Task]] = {}
    for task in tasks:
        # max_concurrency counts all tasks together, whatever their executors.
        groups.setdefault(run.executor if "max_concurrency" in run.config else task.executor, []).append(task)
    crews: list[WorkQueue] = []
    try:
        if sink:
            sink.bell = bell
        for executor, group in groups.items():
            limit = concurrency(run, executor, run.driver is not sync and all(map(awaits, group)))
            for task in group[limit:]:
                task.optional = True
            # The caller works too, unless it must be free to keep time or to pass on chunks.
            helps = run.driver is sync and deadline is None and len(groups) == 1
            helps = helps and (sink is None or (limit == 1 and not sink.live))
            crews.append(WorkQueue(run.driver.launch, executor, limit, bell))
            work = map(perform, group) if run.driver is sync else (_watched(task, bell) for task in group)
            crews[-1].add(work, start=not helps)
            if helps:
                yield from crews[-1].help(FLUSH if sink else None)
        yield from _wait(run, tasks, crews, bell, deadline)
    except BaseException as error:
        yield from _stop(run, tasks, crews, bell, error)
        raise
    finally:
        if sink:
            sink.bell = None


def _wait(run: Run, tasks: Sequence[Task], crews: list[WorkQueue], bell: Wakeup, deadline: float | None) -> Steps[None]:
    """The bell rings for each chunk, each failure, and the end of a crew's work."""
    cut_short = False
    while any(crew.open for crew in crews) and not any(crew.escaped for crew in crews):
        if run.failed and not cut_short:
            cut_short = True
            for task in filter(awaits, tasks):
                task.cancel()
        if deadline is not None and monotonic() >= deadline:
            late = sorted({task.name for task in tasks if not (task.done or task.error or task.interrupts)})
            raise TimeoutError(
                f"Step {run.step} passed its step_timeout of {run.program.step_timeout} s, "
                f"waiting for {', '.join(late)}."
            )
        if run.sink and run.sink.chunks:
            yield FLUSH
        yield bell.wait(deadline)
    for crew in crews:
        if crew.escaped:
            raise crew.escaped


def _stop(run: Run, tasks: Sequence[Task], crews: list[WorkQueue], bell: Wakeup, error: BaseException) -> Steps[None]:
    # A reader that left, or a cancelled coroutine, can afford to wait until nothing is running.
    patient = isinstance(error, Stopped) or type(error).__name__ == "CancelledError"
    run.closed = not patient
    for crew in crews:
        crew.drop_queued()
    for task in reversed(tasks):  # those that wait in a cluster's queue go before those that hold its workers
        task.cancel()
    until = None if patient else monotonic() + GRACE
    while any(crew.open for crew in crews) and not isinstance(error, GeneratorExit):
        if until is not None and monotonic() >= until:
            break
        yield bell.wait(until)
