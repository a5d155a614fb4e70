"""Runs the tasks of one step side by side, and waits for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from time import monotonic

from stepgraph._effects import FLUSH, Steps, Stopped
from stepgraph._effects.executor import BaseExecutor
from stepgraph._effects.wakeup import Wakeup
from stepgraph._effects.workers import WorkQueue
from stepgraph._run.execution.perform import perform
from stepgraph._run.execution.timeouts import GRACE
from stepgraph._run.outcome import Failed
from stepgraph._run.run import Run
from stepgraph._run.tasks.open_calls import awaits, concurrency
from stepgraph._run.tasks.task import Task
from stepgraph.errors import ParentCommand

_LEVELS_PER_STACK = 16
"""A subgraph runs on its caller's stack, except at every so many levels, so that no nesting overflows one."""
_open, _escaped = attrgetter("open"), attrgetter("escaped")  # asked for each streamed token


def needs_a_waiter(run: Run) -> bool:
    """Whether even a lone task must run beside the run, which keeps time, passes on chunks, or is out of stack."""
    program, sink = run.program, run.streams and run.streams.own
    if program.step_timeout is not None or (sink and (sink.live or program.stream_eager)):
        return True
    return run.nesting is not None and run.nesting.depth % _LEVELS_PER_STACK == 0


def _in_waves(tasks: list[Task]) -> list[Task]:
    """A task that must wait for its node's ``max_concurrency`` holds a worker meanwhile, so it goes last."""
    counts, waves = Counter[object](), {}
    for task in tasks:
        if limiter := task.node.limiter:
            waves[task] = counts[limiter] // limiter.most
            counts[limiter] += 1
    return sorted(tasks, key=lambda task: waves.get(task, 0)) if waves else tasks


class SideBySide:
    """Performs tasks. After a failure, queued ones are let go and coroutines are cancelled."""

    def __init__(self, run: Run, tasks: Sequence[Task], *, alone: bool) -> None:
        self._run, self._tasks, self._alone = run, tasks, alone
        self._sink = run.streams.own if run.streams else None
        self._wakeup = Wakeup()
        """Is set for each chunk, each failure, and the end of a queue's work."""
        self._queues: list[WorkQueue] = []
        self._failed = False

    def perform(self) -> Steps[None]:
        """Returns once none of them is running."""
        timeout = self._run.program.step_timeout
        deadline = None if timeout is None else monotonic() + timeout
        try:
            if self._sink:
                self._sink.on_chunk(self._wakeup)
            yield from self._start()
            yield from self._wait(deadline)
        except BaseException as error:
            yield from self._stop(error)
            raise
        finally:
            if self._sink:
                self._sink.on_chunk(None)

    def _start(self) -> Steps[None]:
        run, sink = self._run, self._sink
        groups: dict[BaseExecutor, list[Task]] = {}
        shared = "max_concurrency" in run.config  # which counts all tasks together, whatever their executors
        for task in self._tasks:
            groups.setdefault((not shared and task.node.executor) or run.options.executor, []).append(task)
        for executor, group in groups.items():
            limit = concurrency(run, executor, run.asynchronous and all(map(awaits, group)))
            free = run.program.step_timeout is None and (not run.nesting or run.depth % _LEVELS_PER_STACK)
            # The caller works too, unless it must be free to keep time or to pass on chunks.
            helps = free and not run.asynchronous and len(groups) == 1
            helps = helps and (sink is None or (limit == 1 and not sink.live))
            self._queues.append(queue := WorkQueue(run.launch, executor, limit, self._wakeup))
            ordered = _in_waves(group) if len(group) > limit else group
            queue.add([self._one(task, place >= limit) for place, task in enumerate(ordered)], start=not helps)
            if helps:
                yield from queue.help(FLUSH if sink else None)

    def _one(self, task: Task, queued: bool) -> Steps[None]:
        if queued and self._failed:
            return
        yield from perform(task, alone=self._alone)
        # A command for the parent graph ends the run too, but its siblings may have commands of their own.
        if type(task.outcome) is Failed and not isinstance(task.outcome.error, ParentCommand):
            self._failed = True
            self._wakeup.set()

    def _busy(self) -> bool:
        return any(map(_open, self._queues))

    def _wait(self, deadline: float | None) -> Steps[None]:
        run, cut_short = self._run, False
        while self._busy() and not any(map(_escaped, self._queues)):
            if self._failed and not cut_short:
                cut_short = True
                for task in filter(awaits, self._tasks):
                    if task.outcome is None:
                        task.cancel()
            if deadline is not None and monotonic() >= deadline:
                late = ", ".join(sorted({task.name for task in self._tasks if task.outcome is None}))
                timeout = run.program.step_timeout
                raise TimeoutError(f"Step {run.step} passed its step_timeout of {timeout} s, waiting for {late}.")
            if self._sink and self._sink.chunks:
                yield FLUSH
            yield self._wakeup.wait(deadline)
        for queue in self._queues:
            if queue.escaped:
                raise queue.escaped

    def _stop(self, error: BaseException) -> Steps[None]:
        # A reader that left, or a cancelled coroutine, can afford to wait until nothing is running.
        patient = isinstance(error, Stopped) or type(error).__name__ == "CancelledError"
        for queue in self._queues:
            queue.drop_queued()
        # Those that wait in a cluster's queue go before those that hold its workers.
        unfinished = [task for task in reversed(self._tasks) if task.outcome is None]
        try:
            for task in unfinished:
                task.cancel() if patient else task.abandon()
            until = None if patient else monotonic() + GRACE
            while self._busy() and not isinstance(error, GeneratorExit) and (until is None or monotonic() < until):
                yield self._wakeup.wait(until)
        finally:
            for task in unfinished:
                task.close()
