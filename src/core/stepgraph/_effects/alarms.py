"""Calls functions later, each on a thread of its own, whatever the threads and event loops of runs are doing."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from threading import Condition, Thread
from time import monotonic

_RETRY = 0.1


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

    def _keep_time(self) -> None:
        with self._changed:
            while self._due:
                self._ring(monotonic())
                if self._due:
                    self._next = min(self._due.values())
                    self._changed.wait(max(0.0, self._next - monotonic()))
            self._next = None

    def _ring(self, now: float) -> None:
        for call in [call for call, due in self._due.items() if due <= now]:
            self._due[call] = now + _RETRY
            with suppress(RuntimeError):  # out of threads
                Thread(target=call, name="stepgraph-alarm", daemon=True).start()
                del self._due[call]


ALARMS = _Alarms()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=ALARMS.reset)
