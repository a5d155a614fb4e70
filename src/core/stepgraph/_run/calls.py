"""Calls of ``@task`` functions: tasks that start inside another task and end before it does."""

from __future__ import annotations

from concurrent.futures import Future
from contextvars import copy_context
from typing import Any

from stepgraph._effects import Steps, Stopped, sync
from stepgraph._effects.workers import Launch, Wakeup, WorkQueue
from stepgraph._names import RETURN
from stepgraph._program.nodes import PregelNode
from stepgraph._run import streams
from stepgraph._run.context import current
from stepgraph._run.perform import perform
from stepgraph._run.stepping import awaits, concurrency
from stepgraph._run.task import Task, as_uuid
from stepgraph.errors import GraphInterrupt


class Calls:
    """The calls that one attempt has made."""

    def __init__(self, caller: Task, launch: Launch) -> None:
        self._run, self._executor, self._launch, self._bell = caller.run, caller.executor, launch, Wakeup()
        self._crews: dict[bool, WorkQueue] = {}
        self.made: list[Task] = []

    def start(self, task: Task, steps: Steps[None]) -> None:
        """Coroutines have a crew of their own, which only ``max_concurrency`` limits."""
        threadless = awaits(task) and "max_concurrency" not in self._run.config
        if threadless not in self._crews:
            limit = concurrency(self._run, self._executor, threadless)
            self._crews.setdefault(threadless, WorkQueue(self._launch, self._executor, limit, self._bell))
        self.made.append(task)
        self._crews[threadless].add([steps])

    def cancel(self) -> None:
        """Stop every call where that is possible."""
        for task in list(self.made):
            task.cancel()

    def cancel_waiting(self) -> None:
        """The caller has failed: let the calls that have not started go."""
        for task in list(self.made):
            task.cancelled = task.cancelled or not task.started

    def settle(self) -> Steps[None]:
        """Wait for them all, and pause the caller if any has paused."""
        while any(crew.open for crew in list(self._crews.values())):
            yield self._bell.wait()
        paused = [task for task in self.made if task.interrupts is not None]
        if paused:
            raise GraphInterrupt([interrupt for task in paused for interrupt in task.interrupts or ()])


def call(name: str, node: PregelNode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Start a call and return its future: an asyncio one on an event loop, else a concurrent one."""
    caller = current(f"The @task function {name}()")
    if caller.stopped:
        raise Stopped
    run, attempt = caller.run, caller.attempt
    calls = attempt.calls = attempt.calls or Calls(caller, sync.launch if run.driver is sync else run.pacer.launch)
    task = Task.aside(run, name, node)
    strand, task.place = caller.place_of("call")
    task.caller, task.input, task.context = caller, (args, kwargs), copy_context()
    task._id = as_uuid(f"{caller.shown_id}:{name}:{strand}{task.place}")
    future: Any = Future() if run.driver is sync else run.pacer.future()
    caller.progress()
    if streams.wants_tasks(run):
        streams.emit_start(task)
    task.earlier = run.results.get(task.key)
    if task.earlier and task.earlier.writes is not None:
        future.set_result(run.program._codec.decode(task.earlier.writes[0][1], f"the result of {name!r}"))
    else:
        future.add_done_callback(lambda done: task.cancel() if done.cancelled() else done.exception())
        calls.start(task, _resolve(task, future))
    return future


def _resolve(task: Task, future: Any) -> Steps[None]:
    error: BaseException | None = None
    try:
        yield from perform(task)
    except GeneratorExit:
        raise
    except BaseException as escaped:
        error = escaped
    if future.cancelled():
        return
    if task.done:
        future.set_result(task.writes[0][1])
    elif task.interrupts is not None:
        future.set_exception(GraphInterrupt(task.interrupts))
    else:
        error = error or task.error or Stopped()
        # An asyncio future refuses StopIteration, and its waiter would hang.
        future.set_exception(
            RuntimeError(f"{task.name} raised {error!r}") if isinstance(error, StopIteration) else error
        )


def write_return(task: Task, value: Any) -> None:
    """The writer of a call."""
    task.writes.append((RETURN, value))
