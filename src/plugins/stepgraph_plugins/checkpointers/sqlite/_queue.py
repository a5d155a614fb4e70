"""The line of callers at one file.

A thread that finds nobody there makes its own write. Other threads, and all coroutines, leave their
calls for a helper thread, which takes all that have gathered and answers them together. Only the helper
acts for others, so a caller's Ctrl-C or cancellation touches no call but its own. A caller that gives
up withdraws its call or, if that has begun, waits for it: no write lands after its caller has left.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from contextlib import suppress
from threading import Condition, Lock, Thread
from typing import Any
from weakref import WeakValueDictionary

from stepgraph_plugins.checkpointers.sqlite._batches import Call, read_together, write_together
from stepgraph_plugins.checkpointers.sqlite._waiting import Waiter

_IDLE = 1.0
"""Seconds after which a helper with nothing to do ends."""


class _Latch:
    """An ``Event`` that one thread waits for, at a fifth of the cost."""

    __slots__ = ("_is_set", "_lock")

    def __init__(self) -> None:
        self._is_set, self._lock = False, Lock()
        self._lock.acquire()

    def set(self) -> None:
        self._is_set = True
        self._lock.release()

    def wait(self) -> None:
        if not self._is_set:
            self._lock.acquire()


class Queue:
    """Get one from ``queue_for``."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start with no callers and no helper, as a forked child must."""
        self._writing = Lock()
        self._guard = Lock()  # of the rest, and never held during a call
        self._changed = Condition(self._guard)
        self._waiting: list[Call] = []
        self._has_helper = self._dismissed = self._roused = False

    def run(self, call: Call) -> Any:
        """Make a call, and block until it has ended."""
        if not (self._waiting or self._writing.locked()):
            with self._writing:
                return call.run()
        call.waiter = _Latch()
        self._join(call)
        try:
            self._rouse_helper()
            call.waiter.wait()
        except BaseException:
            if not self._withdraw(call):
                call.waiter.wait()
            raise
        return call.outcome()

    async def arun(self, call: Call) -> Any:
        """Make a call without blocking the event loop."""
        import asyncio  # sync programs are spared this import

        loop = call.loop = asyncio.get_running_loop()
        call.waiter = Waiter(loop)
        ahead = self._join(call)
        if ahead is None or ahead.loop is not loop:
            # Not yet: the other coroutines that are ready join first, and need not fight the helper for the GIL.
            loop.call_soon(self._rouse_helper)
        try:
            await call.waiter.wait()
        except asyncio.CancelledError:
            if not self._withdraw(call) and call.writes:
                await call.waiter.outwait()
            raise
        return call.outcome()

    def dismiss(self) -> None:
        """Let the helper end as soon as it has nothing to do."""
        with self._guard:
            self._dismissed = True
            self._changed.notify()

    def _join(self, call: Call) -> Call | None:
        """Returns the call that waits just ahead of it."""
        with self._guard:
            if not self._has_helper:
                Thread(target=self._serve, name="stepgraph-sqlite", daemon=True).start()
                self._has_helper, self._dismissed = True, False
            self._waiting.append(call)
            return self._waiting[-2] if len(self._waiting) > 1 else None

    def _rouse_helper(self) -> None:
        with self._guard:
            if self._waiting and not self._roused:
                self._roused = True
                self._changed.notify()

    def _withdraw(self, call: Call) -> bool:
        with self._guard, suppress(ValueError):
            self._waiting.remove(call)
            return True
        return False

    def _serve(self) -> None:
        while self._await_callers():
            self._answer_all()

    def _await_callers(self) -> bool:
        with self._guard:
            self._changed.wait_for(lambda: self._roused or self._dismissed, _IDLE)
            self._has_helper = self._roused = bool(self._waiting)
            return self._has_helper

    def _answer_all(self) -> None:
        with self._writing:
            with self._guard:
                calls, self._waiting, self._roused = self._waiting, [], False
            reads, writes = [call for call in calls if not call.writes], [call for call in calls if call.writes]
            read_together(reads)
            if writes:  # readers need not wait for the sync
                _wake(reads)
                write_together(writes)
        _wake(writes or reads)


def _wake(calls: Sequence[Call]) -> None:
    """Wake each thread, and each event loop once."""
    loops: dict[Any, list[Call]] = {}
    for call in calls:
        if call.loop is None:
            call.waiter.set()
        else:
            loops.setdefault(call.loop, []).append(call)
    for loop, answered in loops.items():
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_wake_coroutines, answered)


def _wake_coroutines(calls: Sequence[Call]) -> None:
    for call in calls:
        call.waiter.set()


_queues: WeakValueDictionary[Hashable, Queue] = WeakValueDictionary()


def queue_for(key: Hashable) -> Queue:
    """The queue of all savers that give this key. Any one's connection may make the others' writes."""
    return _queues.setdefault(key, Queue())


def _reset_all() -> None:
    for queue in list(_queues.values()):
        queue.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
