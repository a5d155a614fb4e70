"""How the saver's coroutines wait: in a way that lets the core's shield ignore a cancel.

They yield a future only to be woken by it. Unlike ``await``, they do not ask how it ended, but look again whether
their work is done. So a cancel reaches them only if it is thrown in.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import suppress
from contextvars import copy_context
from types import coroutine
from typing import Any

from stepgraph_plugins._sqlite._connections import T


class Waiter:
    """One coroutine's wait for work on another thread. Used only on its event loop."""

    __slots__ = ("_is_set", "_wakeup", "loop")

    def __init__(self, loop: Any) -> None:
        self.loop, self._is_set = loop, False
        self._wakeup: Any = None

    def set(self, *_: object) -> None:
        """The work has ended."""
        self._is_set = True
        if self._wakeup is not None and not self._wakeup.done():
            self._wakeup.set_result(None)

    @coroutine
    def wait(self) -> Generator[Any, None, None]:
        """Until the work has ended."""
        while not self._is_set:
            self._wakeup = self.loop.create_future()
            yield next(iter(self._wakeup))

    async def outwait(self) -> None:
        """``wait``, however often the caller is cancelled."""
        import asyncio

        while not self._is_set:
            with suppress(asyncio.CancelledError):
                await self.wait()


async def in_thread(call: Callable[..., T], *args: Any) -> T:
    """A cancellation waits for the call, so that nothing lands afterwards."""
    import asyncio  # sync programs are spared this import

    waiter = Waiter(asyncio.get_running_loop())
    running: asyncio.Future[T] = waiter.loop.run_in_executor(None, copy_context().run, call, *args)
    running.add_done_callback(waiter.set)
    try:
        await waiter.wait()
    except asyncio.CancelledError:
        await waiter.outwait()
        running.exception()  # or asyncio logs that nobody has asked
        raise
    return running.result()
