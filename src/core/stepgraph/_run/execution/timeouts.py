"""Runs an attempt beside a waiter that keeps time, and that can leave it behind."""

from __future__ import annotations

from time import monotonic
from typing import Any

from stepgraph._effects import Steps, Stopped
from stepgraph._effects.wakeup import Wakeup
from stepgraph._run.scope import Heartbeat
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._run.tasks.calling import keep_alive
from stepgraph.errors import NodeTimeoutError

GRACE = 0.02
"""Seconds that cancelled work gets to unwind before it is left behind."""


def timed(attempt: Attempt, steps: Steps[Any], policy: Any, *, queued: bool) -> Steps[Any]:
    """The result of the steps, under a ``TimeoutPolicy`` in seconds. With ``queued``, time starts on the worker."""
    wakeup = Wakeup()
    heartbeat = Heartbeat(policy.refresh_on == "auto", policy.idle_timeout, wakeup.set if queued else None)
    attempt.watch(heartbeat)
    if policy.idle_timeout and heartbeat.automatic:
        keep_alive(attempt)
    ended: list[tuple[Any, BaseException | None]] = []

    def work() -> Steps[None]:
        try:
            ended.append(((yield from steps), None))
        except BaseException as error:
            ended.append((None, error))
        wakeup.set()

    attempt.task.on_cancel(wakeup.set)
    attempt.run.launch(attempt.executor, work())
    try:
        while not ended:
            if attempt.cancelled:
                raise Stopped
            yield wakeup.wait(_deadline(attempt.label, heartbeat, policy))
    except BaseException as error:
        attempt.abandon()
        if not ended and not isinstance(error, GeneratorExit):
            yield wakeup.wait(monotonic() + GRACE)
        raise
    result, failure = ended[0]
    if failure is not None:
        raise failure
    return result


def _deadline(label: str, heartbeat: Heartbeat, policy: Any) -> float | None:
    """When to look again. Raises if a limit has passed."""
    if (began := heartbeat.began) is None:
        return None
    whole, idle = policy.run_timeout, policy.idle_timeout
    now = monotonic()  # before the heartbeat is read, or a beat in between would be missed
    limits: list[Any] = [(began + whole, "run")] if whole else []
    kind: Any
    deadline, kind = min([*limits, (heartbeat.last + idle, "idle")] if idle else limits)
    if now >= deadline:
        raise NodeTimeoutError(label, now - began, kind=kind, idle_timeout=idle, run_timeout=whole)
    return deadline  # type: ignore[no-any-return]
