"""What a caller does when it finds a thread leased to another run: give up, wait, or go ahead."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Collection
from threading import Lock
from time import monotonic
from typing import Any

from stepgraph._effects import Steps, T
from stepgraph._effects.wakeup import Wakeup
from stepgraph._run.persist.answering import ids_in
from stepgraph._run.persist.lease import HOLDERS, Key, Lease, key_of
from stepgraph._storage.standing import is_running, standing_of
from stepgraph._storage.thread import StoredThread
from stepgraph._types.policies import IfBusy
from stepgraph._types.runtime import RunControl
from stepgraph.errors import GraphDrained, ThreadBusyError, ThreadConflictError, UnknownInterruptError

_SHORTEST_WAIT, _LONGEST_WAIT = 0.005, 0.2
"""Seconds between two looks at a thread that another process holds."""


class _Lines:
    """The callers of this process that wait for each thread, in order. Only the first of a line asks the store."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._lines = Lock(), dict[Key, deque[Wakeup]]()

    def join(self, key: Key, waiter: Wakeup) -> None:
        with self._lock:
            self._lines.setdefault(key, deque()).append(waiter)

    def first(self, key: Key) -> Wakeup | None:
        with self._lock:
            return self._lines[key][0] if key in self._lines else None

    def leave(self, key: Key, waiter: Wakeup) -> None:
        with self._lock:
            if waiter in self._lines.get(key, ()):
                self._lines[key].remove(waiter)
                if not self._lines[key]:
                    del self._lines[key]
        self.call_next(key)

    def call_next(self, key: Key) -> None:
        if waiter := self.first(key):
            waiter.set()


_LINES = _Lines()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LINES.reset)


def end_turn(lease: Lease) -> None:
    """The lease's run is over."""
    lease.drop()
    if lease.thread:
        _LINES.call_next(key_of(lease.thread.saver, lease.thread.id))


def in_turn(
    saver: Any,
    thread_id: str,
    if_busy: IfBusy,
    act: Callable[[StoredThread], Steps[T]],
    *,
    inside: Lease | None = None,
    answer: Any = None,
    control: RunControl | None = None,
) -> Steps[T]:
    """Open the thread and ``act`` on it, as soon as ``if_busy`` allows, and again if another caller is quicker.

    ``inside`` is the lease of the run whose node is calling, and ``answer`` what the caller means to resume with.
    """
    key, waiter, pause = key_of(saver, thread_id), Wakeup(), _SHORTEST_WAIT
    if inside and HOLDERS.get(key) is inside:
        raise ThreadBusyError(f"Thread {thread_id!r} is busy with the very run that is calling. Return an update.")
    if if_busy == "wait":
        if (holder := HOLDERS.get(key)) and holder.is_callers_own():
            raise ThreadBusyError(
                f"Thread {thread_id!r} is busy with a stream that the caller itself has open, so it would wait for "
                "ever. Read that stream to its end, or close it."
            )
        _LINES.join(key, waiter)
    try:
        on_arrival: Collection[str] | None = None
        while True:
            thread = StoredThread(saver, thread_id)
            yield from thread.open()
            busy = yield from is_running(thread)
            if busy and if_busy == "reject":
                raise ThreadBusyError(
                    f"Thread {thread_id!r} is busy with another run. Try again later, or pass if_busy='wait'."
                )
            behind = if_busy == "wait" and (busy or _LINES.first(key) is not waiter)
            if answer is not None and not (behind and on_arrival is not None):
                on_arrival = yield from _open_questions(thread, answer, on_arrival, contested=busy or behind)
            if behind:
                pause = min(2 * pause, _LONGEST_WAIT)
                yield from _wait(key, waiter, pause, control)
                continue
            try:
                return (yield from act(thread))
            except ThreadConflictError:
                if thread.claimed:
                    raise
    finally:
        _LINES.leave(key, waiter)


def _wait(key: Key, waiter: Wakeup, pause: float, control: RunControl | None) -> Steps[None]:
    while True:
        yield waiter.wait(monotonic() + pause)
        if control and control.drain_reason is not None:
            raise GraphDrained(control.drain_reason)
        if _LINES.first(key) is waiter:
            return
        pause = _LONGEST_WAIT


def _open_questions(
    thread: StoredThread, answer: Any, on_arrival: Collection[str] | None, *, contested: bool
) -> Steps[Collection[str]]:
    """Their ids. An answer that meets another run is for what was open when it came: a second click answers nothing."""
    step = (yield from standing_of(thread)).step
    now, named = list(step.questions) if step else [], ids_in(answer)
    if contested or on_arrival is not None:
        unchanged = bool(now) and (on_arrival is None or {*now} == {*on_arrival})
        if not ({*named} <= {*now} if named else unchanged):
            raise UnknownInterruptError(
                f"Thread {thread.id!r} does not wait for this answer: another run has gone on with it.",
                reason="not_pending",
                interrupt_ids=[identity for identity in named if identity not in now],
                pending_ids=now,
            )
    return now if on_arrival is None else on_arrival
