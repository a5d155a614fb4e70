"""What follows a failed attempt: a retry, the node's error handler, or the task's failure."""

from __future__ import annotations

from time import monotonic

from stepgraph._effects import Steps, Stopped
from stepgraph._effects.wakeup import Wakeup
from stepgraph._run.execution import reporting, storing
from stepgraph._run.outcome import Failed
from stepgraph._run.tasks.attempt import CURRENT, Attempt
from stepgraph._types.policies import RetryPolicy
from stepgraph.errors import GraphBubbleUp, StorageError, is_invalid_resume


def next_attempt(failed: Attempt, error: Exception) -> Steps[Attempt | Failed]:
    """Wait for the next attempt and return it, if there is to be one."""
    task, run = failed.task, failed.run
    # Control flow, a refused answer and a failing store are not the node's failures.
    if isinstance(error, (GraphBubbleUp, StorageError)) or is_invalid_resume(error):
        return Failed(error)
    policies = task.node.retry_policy or run.program.retry_policy
    policy = next((policy for policy in policies if _matches(policy, error)), None)
    retried = policy is not None and task.attempts < policy.max_attempts
    if not retried and task.node.handler is None:
        return Failed(error)
    if task.stopped:  # this error is not final, and must not hide the one that has stopped the task
        raise Stopped
    if not retried:
        reporting.emit_end(failed, Failed(error))
        task.hand_over(error)
    if run.recorder:
        task.log_failure(error)
    try:
        yield from storing.supersede(failed)
    except Exception as outage:
        return Failed(outage)
    attempt = Attempt(task, failed)
    if task.context is not None:
        task.context.run(CURRENT.set, attempt)
    if policy and retried:
        yield from _back_off(attempt, error, _delay(policy, task.attempts))
        task.count_retry()
    return attempt


def _matches(policy: RetryPolicy, error: Exception) -> bool:
    rule = policy.retry_on
    if isinstance(rule, type):
        return isinstance(error, rule)
    return bool(rule(error)) if callable(rule) else isinstance(error, tuple(rule))


def _delay(policy: RetryPolicy, attempts: int) -> float:
    try:
        delay = min(policy.initial_interval * policy.backoff_factor ** (attempts - 1), policy.max_interval)
    except OverflowError:
        delay = policy.max_interval
    if not policy.jitter:
        return delay
    from random import SystemRandom  # leaves a seeded global generator alone

    spread = min(delay, 1.0)
    top = min(delay + spread, policy.max_interval)
    return SystemRandom().uniform(top - spread, top)


def _back_off(attempt: Attempt, error: Exception, delay: float) -> Steps[None]:
    task, wakeup = attempt.task, Wakeup()
    if (events := task.run.events) and task.context is not None:
        events.task_retry(task.observe(), task.context, error, delay)
    task.on_cancel(wakeup.set)
    if not task.stopped:
        yield wakeup.wait(monotonic() + delay)
    if task.stopped:
        raise Stopped
