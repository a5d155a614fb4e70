"""The ``@task`` calls of one attempt that have not ended. The attempt does not end before they do."""

from __future__ import annotations

import sys
from itertools import count

from stepgraph._effects import Steps
from stepgraph._effects.executor import BaseExecutor
from stepgraph._effects.wakeup import Wakeup
from stepgraph._effects.workers import WorkQueue
from stepgraph._run.outcome import Paused
from stepgraph._run.run import Run
from stepgraph._run.tasks.task import Task
from stepgraph.errors import GraphInterrupt, ParentCommand


def concurrency(run: Run, executor: BaseExecutor, threadless: bool) -> int:
    """How many tasks may overlap. Coroutines need no thread each, so only an explicit limit binds them."""
    limit = run.config.get("max_concurrency")
    if executor.concurrency == 1:
        return 1
    return limit or (sys.maxsize if threadless and not executor.remote else executor.concurrency)


def awaits(task: Task) -> bool:
    """Whether the task runs as a coroutine, with no thread of its own."""
    action = task.node.action
    return task.run.asynchronous and (action is None or action.asynchronous is not None)


class OpenCalls:
    """A call that has ended is forgotten, so that a long workflow does not hold every result."""

    def __init__(self, run: Run, executor: BaseExecutor) -> None:
        self._run, self._executor, self._wakeup = run, executor, Wakeup()
        self._queues: dict[bool, WorkQueue] = {}
        self._order = count()
        self._running: dict[Task, int] = {}
        self._pauses: dict[int, Paused] = {}

    def start(self, call: Task, steps: Steps[None]) -> None:
        """Coroutines have a queue of their own, which only ``max_concurrency`` limits."""
        threadless = awaits(call) and "max_concurrency" not in self._run.config
        if threadless not in self._queues:
            limit = concurrency(self._run, self._executor, threadless)
            self._queues.setdefault(threadless, WorkQueue(self._run.launch, self._executor, limit, self._wakeup))
        self._running[call] = next(self._order)
        self._queues[threadless].add([steps])

    def ended(self, call: Task) -> None:
        """Keep nothing of it but its questions."""
        place = self._running.pop(call)
        if isinstance(call.outcome, Paused):
            self._pauses[place] = call.outcome

    def running(self) -> list[Task]:
        """Those that have not ended."""
        return list(self._running)

    def settle(self, error: Exception | None) -> Steps[Exception | None]:
        """Wait for them all, once the caller's code has returned or has raised ``error``. Returns what it ends with.

        After a failure, calls that have not started are let go. Otherwise a call that has paused pauses the caller.
        """
        failed = not (error is None or isinstance(error, (GraphInterrupt, ParentCommand)))
        for call in self.running() if failed else ():
            if not call.started:
                call.cancel()
        while any(queue.open for queue in list(self._queues.values())):
            yield self._wakeup.wait()
        if failed or not self._pauses:
            return error
        # The error may be that of whichever call paused first, which must not decide the order of the questions.
        of_calls = {question.id: question for _, pause in sorted(self._pauses.items()) for question in pause.questions}
        raised = error.args[0] if isinstance(error, GraphInterrupt) else ()
        own = {question.id: question for question in raised if question.id not in of_calls}
        return GraphInterrupt([*own.values(), *of_calls.values()])
