"""Calls of ``@task`` functions: tasks that start inside an attempt, and end before it does."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Future
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from stepgraph._effects import Steps, Stopped, sync
from stepgraph._names import PUSH, RETURN
from stepgraph._program.drafts import Draft
from stepgraph._program.nodes import Node
from stepgraph._run.execution import reporting
from stepgraph._run.execution.perform import perform
from stepgraph._run.outcome import Done, Failed, Paused
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._run.tasks.context import current
from stepgraph._run.tasks.task import Task
from stepgraph._types.ids import call_id
from stepgraph._types.namespace import Namespace
from stepgraph.errors import GraphInterrupt

if TYPE_CHECKING:
    from stepgraph._run.output.info import TaskInfo
    from stepgraph._run.persist.history import AttemptHistory
    from stepgraph._storage.formats.records import NoteRecord


class Call(Task):
    """Takes from the attempt that made it what a planned task takes from its run."""

    is_call = True

    def __init__(self, caller: Attempt, name: str, node: Node, arguments: tuple[Any, Any]) -> None:
        self._depth = caller.deeper(f"The @task function {name}()")
        place = caller.strands.place("call", [name, arguments])
        super().__init__(caller.run, name, (), place.number, None, node)
        self.outer = self.caller = caller
        self._arguments, self._notes, self._heard = arguments, place.notes, caller.heard
        self.outer_context, self._outer_ns, self._owner_id = copy_context(), caller.ns, caller.task.owner_id
        self._path = (PUSH, caller.task.path, place.number, True)
        self.identify(call_id(caller.shown_id, name, place.strand, place.number))

    @property
    def owner_id(self) -> str:
        return self._owner_id

    @property
    def key(self) -> str:
        return f"{self._owner_id}/{self.id}"

    @property
    def path(self) -> tuple[Any, ...]:
        return self._path

    @property
    def depth(self) -> int:
        return self._depth

    @property
    def outer_ns(self) -> Namespace:
        return self._outer_ns

    @property
    def outer_config(self) -> Mapping[str, Any]:
        return self.caller.config

    @property
    def outer_history(self) -> AttemptHistory | None:
        return self.caller.history

    @property
    def caller_info(self) -> TaskInfo | None:
        return self.caller.info

    def heard_before(self) -> frozenset[str]:
        return self._heard

    def notes(self) -> list[NoteRecord]:
        return [*self.caller.task.notes(), *self._notes]

    def read(self, node: Node) -> Any:
        return self._arguments


def call(name: str, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Start a call and return its future: an asyncio one on an event loop, else a concurrent one."""
    caller = current(f"The @task function {name}()")
    run, task = caller.run, Call(caller, name, node, (args, kwargs))
    future: Any = run.pacer.future() if run.pacer else Future()
    caller.progress()
    if history := caller.history:
        task.stored_as(history.call_record(task.id, name))
    attempt = Attempt(task)
    reporting.emit_start(attempt)
    if history and task.record and task.record.writes is not None:
        result = run.program.codec.decode(_read(task, history, task.record.writes[0][1]), f"the result of {name!r}")
        if run.pacer and caller.strands.imported and run.pacer.is_current():
            # Imported calls are found by order alone, so coroutines must take turns as they did when they waited.
            future.get_loop().call_soon_threadsafe(lambda: future.done() or future.set_result(result))
        else:
            future.set_result(result)
    else:
        future.add_done_callback(lambda done: task.cancel() if done.cancelled() else done.exception())
        caller.open_calls().start(task, _resolve(task, future))
    return future


def _read(task: Call, history: AttemptHistory, stored: bytes) -> bytes:
    """An earlier run's result, at once. Were its future done later, a race could end otherwise than it did.

    So that this never blocks an event loop, an async run has read all results when it began.
    """
    try:
        return sync.drive(history.recorder.result_of_call(stored))
    except Exception as error:
        if task.run.is_savers_own(error):
            task.caller.doom(error)
        raise


def _resolve(task: Call, future: Any) -> Steps[None]:
    attempt, caller, blank = task.attempt, task.caller, task.record
    error: BaseException = Stopped()
    try:
        yield from perform(task)
    except GeneratorExit:
        raise
    except BaseException as escaped:
        error = escaped
    outcome = task.outcome
    if caller.history and task.record and task.record is not blank:
        caller.history.called(task.id, task.record)
    if isinstance(outcome, Failed):
        error = outcome.error
        if task.run.is_savers_own(error):
            caller.doom(error)
    caller.open_calls().ended(task)
    if future.cancelled():
        return
    if isinstance(outcome, Done):
        caller.hear(attempt.heard)
        task.retire()
        future.set_result(outcome.writes[0][1])
    elif isinstance(outcome, Paused):
        future.set_exception(GraphInterrupt(outcome.questions))
    elif isinstance(error, StopIteration):  # an asyncio future refuses it, and its waiter would hang
        future.set_exception(RuntimeError(f"{task.name} raised {error!r}"))
    else:
        future.set_exception(error)


def write_return(draft: Draft, value: Any) -> None:
    """The writer of a call."""
    draft.writes.append((RETURN, value))
