"""The life of a task: try it until it has an outcome, then store that and report it.

Whatever goes wrong in users' code ends up in the outcome, as a value. A task that is stopped has none.
"""

from __future__ import annotations

from typing import Any

from stepgraph._effects import Steps, Stopped
from stepgraph._run.execution import reporting, retries, storing
from stepgraph._run.execution.edits import EditGuard
from stepgraph._run.execution.policies import call_with_policies
from stepgraph._run.outcome import Done, Failed, Outcome, Paused
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._run.tasks.calling import acall, call
from stepgraph._run.tasks.signals import unwrapped
from stepgraph._run.tasks.task import Task
from stepgraph.errors import GraphInterrupt, ParentCommand


def perform(task: Task, *, alone: bool = False) -> Steps[None]:
    """Run a task to its end, on whichever thread or event loop drives this. ``alone`` says that it has no siblings."""
    run = task.run
    if (run.nesting or not alone) and task.stopped:
        return
    attempt: Attempt = task.attempt or Attempt(task)
    task.start()
    try:
        while True:
            attempt.begin()
            try:
                outcome: Outcome = yield from _try(attempt, alone and run.direct)
                attempt.succeed()
                break
            except (Exception, BaseExceptionGroup) as error:
                following = yield from _after_failure(attempt, unwrapped(error))
                if not isinstance(following, Attempt):
                    outcome = following
                    break
                attempt = following
        if (recorder := run.recorder) and not (
            alone and type(outcome) is Done and storing.store_if_plain(recorder, attempt, outcome)
        ):
            outcome = yield from storing.store(recorder, attempt, outcome, alone)
    except BaseException as error:
        task.abandon()
        if run.events and not isinstance(error, GeneratorExit):
            reporting.tell_observers(task, Failed(error))
        if isinstance(error, Stopped):
            return
        raise
    task.end(outcome)
    if run.streams or run.events or run.nesting or task.is_call:
        reporting.task_ended(attempt, outcome)
    if task.info is None and type(outcome) is Done:
        task.retire()


def _try(attempt: Attempt, direct: bool) -> Steps[Done]:
    """Call the node, turn its result into writes, and ask its routers."""
    run, node, value = attempt.run, attempt.node, attempt.read()
    guard = cache = None
    if action := node.action:
        if attempt.strict and not attempt.task.is_call:
            guard = EditGuard(attempt)
            value = guard.input
        try:
            send, options = attempt.task.send, run.options
            elaborate = node.elaborate or options.lease or options.executor.remote or run.program.cache_policy
            if elaborate or (send and send.timeout):
                value, cache = yield from call_with_policies(attempt, action, value)
            else:
                value = call(attempt, action, value) if direct else (yield call, acall, (attempt, action, value))
        except (ParentCommand, BaseExceptionGroup) as error:
            value = _command_in(error)
        if attempt.calls and (pause := (yield from attempt.calls.settle(None))):
            raise pause
    yield from write_result(attempt, value, guard, direct)
    if attempt.fatal:
        raise attempt.fatal
    if cache:
        yield from cache.fill(attempt)
        return Done(attempt.writes, attempt.routes, cache.hit)
    return Done(attempt.writes, attempt.routes)


def write_result(attempt: Attempt, result: Any, guard: EditGuard | None = None, direct: bool = False) -> Steps[None]:
    """Turn a node's result into writes, and add those of its edges and routers."""
    attempt.result = result
    for writer in attempt.node.writers:
        writer(attempt, result)
    if guard:
        guard.check()
    for router in attempt.node.routers:
        seen = router.reader.read(attempt.run, attempt.writes)
        arguments = attempt, router.action, seen
        router.follow(attempt, call(*arguments) if direct else (yield call, acall, arguments))


def _command_in(error: BaseException) -> Any:
    """A subgraph's command for this graph is the node's result."""
    signal = unwrapped(error)
    if not isinstance(signal, ParentCommand):
        raise error
    return signal.args[0]


def _after_failure(attempt: Attempt, error: BaseException) -> Steps[Attempt | Outcome]:
    """End an attempt that has raised. Returns the next one, or else the task's outcome."""
    if not isinstance(error, Exception):
        raise error
    if attempt.calls and not attempt.closed:
        error = (yield from attempt.calls.settle(error)) or error
    attempt.abandon()
    if recorder := attempt.run.recorder:
        yield from recorder.visit.thread.outwait_stale_writes()
    if attempt.fatal:
        return Failed(attempt.fatal)
    if isinstance(error, GraphInterrupt):
        return Paused(tuple(error.args[0]))
    return (yield from retries.next_attempt(attempt, error))
