"""The life of a task: call the node, turn its result into writes, route, and store the outcome.

Whatever goes wrong in users' code ends up in ``task.error`` or ``task.interrupts``, as a value.
"""

from __future__ import annotations

from time import time

from stepgraph._effects import Steps, Stopped
from stepgraph._run import policies, streams
from stepgraph._run.edits import EditGuard
from stepgraph._run.task import CURRENT, Task
from stepgraph.errors import (
    GraphBubbleUp,
    GraphInterrupt,
    ParentCommand,
    SerializationError,
    StorageError,
    is_invalid_resume,
)


def perform(task: Task) -> Steps[None]:
    """Run a task to its end, on whichever thread or event loop drives this."""
    run = task.run
    if (run.parent or task.cancelled or task.caller) and task.stopped:
        return
    if run.failed and task.optional:
        return
    context = task.context = (task.context if task.caller else run.context).copy()
    context.run(CURRENT.set, task)
    task.started = time()
    if run.watch:
        run.watch.task_start(task)
    try:
        while True:
            node = task.node
            try:
                value = task.read()
                guard = None
                if action := node.action:
                    if run.program.strict and not task.caller:
                        guard = EditGuard(task)
                        value = guard.input
                    try:
                        if node.elaborate or run.elaborate or (task.send and task.send.timeout):
                            value = yield from policies.call(task, action, value)
                        else:
                            value = yield action.call, action.acall, (task, value)
                    except ParentCommand as escape:
                        value = escape.args[0]
                    if task._attempt and task._attempt.calls:
                        yield from task._attempt.calls.settle()
                for writer in node.writers:
                    writer(task, value)
                if guard:
                    guard.check()
                for router in node.routers:
                    action = router.action
                    router.follow(task, (yield action.call, action.acall, (task, router.reader.read(run, task.writes))))
                if task.to_cache:
                    yield task.to_cache
                task.done = True
                break
            except Exception as error:
                if not (yield from _recover(task, error)):
                    break
    except BaseException as error:
        task.cancel()
        if run.watch and not isinstance(error, GeneratorExit):
            run.watch.task_end(task, error)
        if not isinstance(error, Stopped):
            raise
        return
    if run.journal and not (run.closed or task.quiet or (run.parent and run.abandoned)):
        try:
            try:
                record = run.recording.outcome(task)
            except SerializationError as error:  # a task whose result or question cannot be stored has failed
                task.done, task.interrupts, task.error = False, None, error
                record = run.recording.outcome(task)
            if run.alone and not task.caller:  # it goes out with its step's checkpoint
                run.journal.keep(task.id, record)
            else:
                yield from run.journal.put(task.key, record)
        except Exception as error:
            task.done, task.interrupts, task.error = False, None, task.error or error
    if run.sinks or run.watch or run.parent or task.caller or not task.done:
        _announce(task)
    del task.context  # it refers back to the task, and a cycle would keep the input alive


def _recover(task: Task, error: Exception) -> Steps[bool]:
    """Decide what follows a failed attempt, and say whether that is another one."""
    paused = list(error.args[0]) if isinstance(error, GraphInterrupt) else None
    if task._attempt and task._attempt.calls:
        if paused is None:
            task._attempt.calls.cancel_waiting()
        try:
            yield from task._attempt.calls.settle()
        except GraphInterrupt as more:
            paused = paused and [*paused, *(one for one in more.args[0] if one.id not in {p.id for p in paused})]
    if paused is not None:
        task.interrupts = tuple(paused)
        return False
    # Control flow, a refused answer and a failing store are not the node's failures.
    if not (isinstance(error, (GraphBubbleUp, StorageError)) or is_invalid_resume(error) or task.stopped):
        if (yield from policies.wait_to_retry(task, error)):
            task.again()
            task.attempts += 1
            return True
        if task.node.handler:
            if task.run.sinks:
                streams.emit_end(task, error)
            task.hand_over(error)
            if task.run.journal and not (task.quiet or task.run.abandoned):
                # Stored at once, so that a resumed run goes on with the handler.
                yield from task.run.journal.put(task.key, task.run.recording.outcome(task))
            return True
    task.error = error
    return False


def _announce(task: Task) -> None:
    """Tell the run, its observers and its streams how the task ended."""
    run = task.run
    if not task.done and not task.caller:
        run.troubled = True
        run.failed = run.failed or task.error is not None
    if run.watch:
        run.watch.task_end(task, task.error)
    if run.sinks and not run.closed and not task.quiet:
        if task.done:
            streams.emit_update(task, cached=task.cached)
        if not task.cached and (task.interrupts or streams.wants_tasks(run)):
            streams.emit_end(task, task.error)
    if outer := task.outer:
        outer.progress()
