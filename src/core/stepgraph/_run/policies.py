"""What stands around the call of a node: its cache, its timeout and its retries."""

from __future__ import annotations

from contextlib import suppress
from copy import copy
from functools import partial
from time import monotonic
from typing import Any

from stepgraph._effects import Steps, Stopped
from stepgraph._effects.workers import Wakeup
from stepgraph._program.actions import Action, is_graph
from stepgraph._run.attempts import Pulse
from stepgraph._run.run import without_ids
from stepgraph._run.task import CURRENT, Task
from stepgraph._types.commands import digest
from stepgraph._types.plugins import Namespace
from stepgraph._types.policies import RetryPolicy, TimeoutPolicy
from stepgraph.errors import NodeTimeoutError, SerializationError

GRACE = 0.02
"""Seconds that cancelled work gets to unwind before it is left behind."""


def cache_namespace(name: str, target: Any) -> Namespace:
    """Where a node's results are cached: by its code as well as its name."""
    while isinstance(target, partial):
        target = target.func
    owner = target if hasattr(target, "__qualname__") else type(target)
    line = f":{owner.__code__.co_firstlineno}" if owner.__name__ == "<lambda>" else ""
    return ("__pregel_ns_writes", f"{owner.__module__}.{owner.__qualname__}{line}", name)


def call(task: Task, action: Action, value: Any) -> Steps[Any]:
    """The node's result, from the cache if it is there."""
    run = task.run
    cache, policy = (
        run.cache,
        task.node.cache_policy or (None if task.caller or task.failure else run.program.cache_policy),
    )
    if policy and cache is None:
        run.program._complain(f"{task.name!r} has a cache_policy, but the graph has no cache. Use compile(cache=...).")
    elif policy and cache is not None:
        raw = policy.key_func(*value[0], **value[1]) if task.caller else policy.key_func(value)
        if not isinstance(raw, (str, bytes)):
            raise TypeError(f"The key_func of {task.name!r} must return str or bytes, not {type(raw).__name__}.")
        # Subgraphs from one factory share their functions' names, and must not share results.
        where = without_ids(run.ns) if run.program.cache is None else ""
        key = (
            cache_namespace(task.name, action.target),
            digest(f"{where}:{raw if isinstance(raw, str) else raw.hex()}"),
        )
        what = f"the cached result of {task.name!r}"
        found = yield cache.get, cache.aget, ([key],)
        if key in found:
            with suppress(SerializationError):  # its class has changed since: run the node again
                result = run.program._codec.decode(found[key], what)
                task.cached = True
                return result
    if timeout := (task.send and not task.failure and task.send.timeout) or task.node.timeout:
        result = yield from _timed(task, action, value, timeout)
    elif task.executor.remote:
        result = yield from _call(task, action, value)
    else:
        result = yield action.call, action.acall, (task, value)
    if policy and cache is not None:
        task.to_cache = cache.set, cache.aset, ({key: (run.program._codec.encode(result, what), policy.ttl)},)
    return result


def _travels(task: Task, action: Action) -> bool:
    """A subgraph stays with the caller, which plans and commits it. Its own nodes travel."""
    return task.executor.remote and not (is_graph(action.target) or task.failure or task.caller)


def _call(task: Task, action: Action, value: Any) -> Steps[Any]:
    if _travels(task, action):
        from stepgraph._run.remote import call_remotely

        return (yield from call_remotely(task, action, value))
    return (yield action.call, action.acall, (task, value))


def _timed(task: Task, action: Action, value: Any, policy: TimeoutPolicy) -> Steps[Any]:
    """Call beside the waiter, through a twin of the task that can be cancelled and left behind."""
    task.pulse = pulse = Pulse(policy.refresh_on == "auto")
    task.children = task.children or {}
    _ = task.attempt  # shared with the twin, so that its subgraphs and calls count as the task's
    twin, bell = copy(task), Wakeup()
    if _travels(task, action):  # time in a cluster's queue is not the node's
        pulse.began, pulse.wake = None, bell.ring
    twin.context = task.context.copy()
    twin.context.run(CURRENT.set, twin)
    if policy.idle_timeout and pulse.automatic:
        from stepgraph._run.watch import keep_alive

        keep_alive(twin)
    outcome: list[tuple[Any, BaseException | None]] = []

    def work() -> Steps[None]:
        try:
            outcome.append(((yield from _call(twin, action, value)), None))
        except BaseException as error:
            outcome.append((None, error))
        bell.ring()

    task.abort = bell.ring
    task.run.driver.launch(task.executor, work())
    whole: Any = policy.run_timeout
    idle: Any = policy.idle_timeout
    try:
        while not outcome:
            if task.cancelled:
                raise Stopped
            if (began := pulse.began) is None:
                yield bell.wait()
                continue
            now = monotonic()  # before the pulse is read, or a beat in between would be missed
            limits = [(began + whole, "run")] if whole else []
            deadline, kind = min([*limits, (pulse.last + idle, "idle")] if idle else limits)
            if now >= deadline:
                raise NodeTimeoutError(task.label, now - began, kind=kind, idle_timeout=idle, run_timeout=whole)  # type: ignore[arg-type]
            yield bell.wait(deadline)
    except BaseException as error:
        twin.cancel()
        if not outcome and not isinstance(error, GeneratorExit):
            yield bell.wait(monotonic() + GRACE)
        task.attempt.calls = None
        raise
    result, failure = outcome[0]
    if failure is not None:
        raise failure
    return result


def _matches(policy: RetryPolicy, error: Exception) -> bool:
    rule = policy.retry_on
    if isinstance(rule, type):
        return isinstance(error, rule)
    return bool(rule(error)) if callable(rule) else isinstance(error, tuple(rule))


def wait_to_retry(task: Task, error: Exception) -> Steps[bool]:
    """If the first policy that matches allows another attempt, wait for it."""
    policies = task.node.retry_policy or task.run.program.retry_policy
    policy = next((policy for policy in policies if _matches(policy, error)), None)
    if policy is None or task.attempts >= policy.max_attempts:
        return False
    try:
        delay = min(policy.initial_interval * policy.backoff_factor ** (task.attempts - 1), policy.max_interval)
    except OverflowError:
        delay = policy.max_interval
    if policy.jitter:
        from random import SystemRandom  # leaves a seeded global generator alone

        spread = min(delay, 1.0)
        top = min(delay + spread, policy.max_interval)
        delay = SystemRandom().uniform(top - spread, top)
    if task.run.watch:
        task.run.watch.task_retry(task, error, delay)
    bell = Wakeup()
    task.abort = bell.ring
    if not task.stopped:
        yield bell.wait(monotonic() + delay)
    if task.stopped:
        raise Stopped
    return True
