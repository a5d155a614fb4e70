"""Calls functions later, on threads that do nothing else, whatever the threads and event loops of runs are doing."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from threading import Condition, Thread
from time import monotonic

_PATIENCE = 0.02
"""Seconds between two additions of threads, while calls are waiting for one."""
_ROUNDS = 10
"""Their number doubles if the waiting calls would otherwise take so many such spans."""


class _Alarms:
    """One thread keeps time, for as long as any alarm is set."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """A forked child has none of its parent's alarms."""
        self._changed = Condition()
        self._due: dict[Callable[[], None], float] = {}
        self._next: float | None = None
        """When the thread looks again. None if there is no thread."""
        self._ready: dict[Callable[[], None], None] = {}
        """The calls that are due, and wait for a caller."""
        self._callers, self._last_hired, self._made = 0, 0.0, 0
        """How many threads make calls, when one was last added, and how many calls have ended since."""

    def set(self, call: Callable[[], None], seconds: float) -> None:
        """Call it once, that many seconds from now."""
        with self._changed:
            due = self._due[call] = monotonic() + seconds
            if self._next is None:
                Thread(target=self._keep_time, name="stepgraph-alarms", daemon=True).start()
            if self._next is None or due < self._next:
                self._next = due
                self._changed.notify()

    def cancel(self, call: Callable[[], None]) -> None:
        """Do not call it, unless that has begun."""
        with self._changed:
            self._due.pop(call, None)
            self._ready.pop(call, None)

    def _keep_time(self) -> None:
        with self._changed:
            while self._due or self._ready:
                self._ring(monotonic())
                now = monotonic()
                self._next = min([*self._due.values(), *([now + _PATIENCE] if self._ready else [])], default=now)
                self._changed.wait(max(0.0, self._next - now))
            self._next = None

    def _ring(self, now: float) -> None:
        """A few threads do for a thousand leases, unless the database is slow or dead."""
        for call in [call for call, due in self._due.items() if due <= now]:
            self._ready[call] = None
            del self._due[call]
        if self._ready and (not self._callers or now >= self._last_hired + _PATIENCE):
            is_behind = len(self._ready) > _ROUNDS * self._made
            with suppress(RuntimeError):  # out of threads
                for _ in range(max(1, min(self._callers, len(self._ready)) if is_behind else 0)):
                    Thread(target=self._make_calls, name="stepgraph-alarm", daemon=True).start()
                    self._callers += 1
            self._last_hired, self._made = monotonic(), 0

    def _make_calls(self) -> None:
        try:
            while call := self._take():
                call()
                self._made += 1
        finally:
            with self._changed:
                self._callers -= 1

    def _take(self) -> Callable[[], None] | None:
        with self._changed:
            if call := next(iter(self._ready), None):
                del self._ready[call]
            return call


ALARMS = _Alarms()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=ALARMS.reset)
