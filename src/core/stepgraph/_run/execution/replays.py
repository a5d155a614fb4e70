"""Gives a ``@task`` call the result that an earlier run has stored, and in the order of the calls.

A sync run reads a result as its call comes up. An async run must not block its event loop, so it reads the first few
MiB of them when it begins. A call whose result is not among those waits for it, and later calls wait their turn behind.
"""

from __future__ import annotations

from typing import Any

from stepgraph._effects import Steps, Stopped, sync
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._run.tasks.task import Task


def replay(caller: Attempt, call: Task, stored: bytes, future: Any) -> None:
    """Resolve the call's future with the result for what its record holds."""
    recorder, pacer = caller.run.recorder, caller.run.pacer
    assert recorder is not None
    if pacer and ((caller.calls and caller.calls.catching_up) or recorder.must_read(stored)):
        future.add_done_callback(lambda done: done.cancelled() or done.exception())  # or asyncio logs an unread one
        caller.open_calls().in_turn(_resolve(caller, call, stored, future))
        return
    result = sync.drive(_result(caller, call, stored))
    if pacer and caller.strands.imported and pacer.is_current():
        # Imported calls are found by order alone, so coroutines must take turns as they did when they waited.
        future.get_loop().call_soon_threadsafe(lambda: future.done() or future.set_result(result))
    else:
        future.set_result(result)


def _result(caller: Attempt, call: Task, stored: bytes) -> Steps[Any]:
    run = caller.run
    assert run.recorder is not None
    try:
        data = yield from run.recorder.result_of_call(stored)
    except Exception as error:
        if run.is_savers_own(error):
            caller.doom(error)
        raise
    return run.program.codec.decode(data, f"the result of {call.name!r}")


def _resolve(caller: Attempt, call: Task, stored: bytes, future: Any) -> Steps[None]:
    try:
        if caller.stopped or future.cancelled():
            raise Stopped
        if caller.fatal:
            raise caller.fatal
        settle, outcome = future.set_result, (yield from _result(caller, call, stored))
    except GeneratorExit:
        raise
    except BaseException as error:
        settle, outcome = future.set_exception, error
    if not future.cancelled():
        settle(outcome)
