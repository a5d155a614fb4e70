"""The two halves of the effect of calling users' code for an attempt."""

from __future__ import annotations

from inspect import iscoroutine
from threading import get_ident
from time import monotonic
from typing import Any
from weakref import ref

from stepgraph._effects import Stopped
from stepgraph._effects.wakeup import Wakeup
from stepgraph._program.actions import Action
from stepgraph._program.adapters import adapters_in_use
from stepgraph._run.tasks.attempt import Attempt


def _arguments(attempt: Attempt, action: Action) -> dict[str, Any]:
    return {name: attempt.provide(what) for name, what in action.wants}


def call(attempt: Attempt, action: Action, value: Any, whole: bool = True) -> Any:
    """Call the action on this thread and, if ``whole``, those that follow it."""
    if action.synchronous is None:
        raise TypeError(
            f"{attempt.label!r} uses the async function {getattr(action.target, '__name__', action.target)!r}, "
            "which invoke() and stream() cannot run. Use `await graph.ainvoke(...)` or astream()."
        )
    attempt.home = get_ident()
    if action.wants:
        value = attempt.context.run(action.synchronous, value, **_arguments(attempt, action))
    else:
        value = attempt.context.run(action.synchronous, value)
    return call(attempt, action.then, value) if action.then and whole else value


async def acall(attempt: Attempt, action: Action, value: Any) -> Any:
    """Await the action, or wait for it to finish on a thread."""
    pacer = attempt.run.pacer
    assert pacer is not None
    if pacer.cancelled() or monotonic() > pacer.due:
        await pacer.turn()
    if action.asynchronous is None:
        value = await _on_a_thread(attempt, action, value)
    elif action.wants:
        value = attempt.context.run(action.asynchronous, value, **_arguments(attempt, action))
    else:
        value = attempt.context.run(action.asynchronous, value)
    if action.asynchronous is not None or iscoroutine(value):
        task: Any = pacer.current_task()
        attempt.home = task and ref(task)
        value = await pacer.await_for(attempt, task, value)
    return value if action.then is None else await acall(attempt, action.then, value)


async def _on_a_thread(attempt: Attempt, action: Action, value: Any) -> Any:
    wakeup = Wakeup()
    ended: list[tuple[Any, BaseException | None]] = []

    def work() -> None:
        try:
            ended.append((call(attempt, action, value, whole=False), None))
        except BaseException as error:
            ended.append((None, error))
        wakeup.set()

    attempt.on_cancel(wakeup.set)
    if not attempt.cancelled:
        attempt.executor.spawn(work)
        await wakeup.listen()
    if not ended:
        raise Stopped
    result, error = ended[0]
    if error is not None:
        raise error
    return result


def keep_alive(attempt: Attempt) -> None:
    """Have the activity of other frameworks, such as a model's tokens, count as the attempt's progress."""
    for adapter in adapters_in_use(attempt.run.program.registry):
        attempt.context.run(adapter.plugin.keep_alive, attempt.progress)
