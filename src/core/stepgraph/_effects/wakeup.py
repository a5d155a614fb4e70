"""Lets one generator wait for news from any thread, under either driver."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from time import monotonic

from stepgraph._effects import Effect

_LONGEST_WAIT = 1e6
"""Locks refuse an endless timeout. Whoever waits for a deadline looks at the clock afterwards."""


class Wakeup:
    """Any thread can set it, and one generator waits for it. Setting it before the wait counts."""

    __slots__ = ("_unset", "_wake_loop")

    def __init__(self) -> None:
        # Not a SimpleQueue, whose timed wait never ends if a signal interrupts it just as its time is up.
        self._unset = Lock()
        self._unset.acquire()
        self._wake_loop: Callable[[], None] | None = None

    def set(self, *_: object) -> None:
        """End the current or the next wait."""
        if self._unset.locked():
            with suppress(RuntimeError):  # another thread has just set it
                self._unset.release()
        if wake := self._wake_loop:
            wake()

    def wait(self, deadline: float | None = None) -> Effect:
        """The effect of waiting until it is set, or until ``monotonic()`` reaches the deadline."""
        timeout = None if deadline is None else min(max(0.0, deadline - monotonic()), _LONGEST_WAIT)
        return self._block, self.listen, (timeout,)

    def _clear(self) -> bool:
        return self._unset.acquire(blocking=False)

    def _block(self, timeout: float | None) -> None:
        self._unset.acquire(timeout=-1 if timeout is None else timeout)

    async def listen(self, timeout: float | None = None) -> None:
        """Wait on an event loop."""
        import asyncio

        loop = asyncio.get_running_loop()
        woken = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        def wake_from_anywhere() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(wake)

        self._wake_loop = wake_from_anywhere
        timer = None if timeout is None else loop.call_later(timeout, wake)
        try:
            if not self._clear():
                await woken
                self._clear()
        finally:
            self._wake_loop = None
            if timer:
                timer.cancel()
