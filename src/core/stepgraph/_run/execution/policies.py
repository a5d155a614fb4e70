"""What can stand around the call of a node: its cache, limit and timeout, the run's lease, and a remote executor."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from typing import Any

from stepgraph._effects import Steps
from stepgraph._names import PREVIOUS
from stepgraph._program.actions import Action
from stepgraph._program.caching import CachePolicy, cache_namespace, input_key
from stepgraph._program.drafts import complain
from stepgraph._run.execution.timeouts import timed
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._run.tasks.calling import acall, call
from stepgraph._types.ids import digest
from stepgraph._types.plugins import BaseCache
from stepgraph.errors import SerializationError


class CacheEntry:
    """The place of one call's result in the graph's cache."""

    def __init__(
        self, attempt: Attempt, action: Action, value: Any, cache: BaseCache[Any], policy: CachePolicy[Any]
    ) -> None:
        run, name = attempt.run, attempt.name
        self._cache, self._codec, self._ttl = cache, run.program.codec, policy.ttl
        self._what = f"the cached result of {name!r}"
        given = input_key(policy, self._codec, name, *(value if attempt.task.is_call else ([value], {})))
        if PREVIOUS in run.program.channels and not attempt.task.is_call and _can_read_previous(action):
            given += self._codec.encode(attempt.provide("previous"), "previous", canonical=True).hex()
        # Subgraphs from one factory share their functions' names, and must not share results.
        where = run.ns.without_ids().text if run.program.cache is None else ""
        self._key = cache_namespace(name, action.target), digest(f"{where}{action.captured}:{given}")
        self._data: bytes | None = None
        self.hit = False

    def look_up(self) -> Steps[Any]:
        """The cached result, if ``hit`` says that there is one."""
        found = yield self._cache.get, self._cache.aget, ([self._key],)
        if self._key in found:
            with suppress(SerializationError):  # its class has changed since: run the node again
                result, self.hit = self._codec.decode(found[self._key], self._what), True
                return result
        return None

    def offer(self, result: Any) -> None:
        """Encode the node's result at once, before anything can edit it."""
        self._data = self._codec.encode(result, self._what)

    def fill(self, attempt: Attempt) -> Steps[None]:
        """Cache the result, now that it has proved to be a valid update."""
        if self._data is not None and attempt.may_write and not attempt.wrote_aside:
            yield self._cache.set, self._cache.aset, ({self._key: (self._data, self._ttl)},)


def _can_read_previous(action: Action) -> bool:
    """It is then part of an entrypoint's input."""
    return any(what in ("previous", "runtime") for _, what in action.wants)


def call_with_policies(attempt: Attempt, action: Action, value: Any) -> Steps[tuple[Any, CacheEntry | None]]:
    """The node's result, and its entry in the cache if it has one."""
    task, program, cache, entry = attempt.task, attempt.run.program, attempt.run.options.cache, None
    own_code = not (task.is_call or attempt.failure)
    if policy := attempt.node.cache_policy or (program.cache_policy if own_code else None):
        if cache is None:
            complain(
                f"{task.name!r} has a cache_policy, but the graph has no cache. Use compile(cache=...).", program.strict
            )
        else:
            entry = CacheEntry(attempt, action, value, cache, policy)
            result = yield from entry.look_up()
            if entry.hit:
                yield from _confirm_lease(attempt)
                return result, entry
    # A subgraph stays with the caller, which plans and commits it. Its own nodes travel.
    travels = attempt.executor.remote and own_code and not action.is_graph
    steps = _call(attempt, action, value, travels)
    if timeout := (own_code and task.send and task.send.timeout) or attempt.node.timeout:
        steps = timed(attempt, steps, timeout, queued=travels)
    limiter = attempt.node.limiter
    with (yield from limiter.enter(attempt)) if limiter else nullcontext():
        yield from _confirm_lease(attempt)
        result = yield from steps
    if entry:
        entry.offer(result)
    return result, entry


def _confirm_lease(attempt: Attempt) -> Steps[None]:
    if lease := attempt.run.options.lease:
        try:
            yield from lease.confirm()
        except Exception as error:
            attempt.doom(error)  # it is not the node's failure
            raise


def _call(attempt: Attempt, action: Action, value: Any, travels: bool) -> Steps[Any]:
    if travels:
        from stepgraph._run.remote.caller import call_remotely

        return (yield from call_remotely(attempt, action, value))
    return (yield call, acall, (attempt, action, value))
