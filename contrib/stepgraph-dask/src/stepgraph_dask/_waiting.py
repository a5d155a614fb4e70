"""Waiting for work on a client's event loop, so that a cancellation reaches only the job it was meant for."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def start(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop, lost: Callable[[], Exception]) -> Future[T]:
    """Run ``work`` on the loop of another thread. Cancelling the future cancels it.

    If anything else cancels it, as a loop does when it stops, the future fails with ``lost()``.
    """
    outcome: Future[T] = Future()

    def begin() -> None:
        task = loop.create_task(work)
        task.add_done_callback(end)
        outcome.add_done_callback(lambda done: done.cancelled() and loop.call_soon_threadsafe(task.cancel))

    def end(task: asyncio.Task[T]) -> None:
        error = lost() if task.cancelled() else task.exception()
        if not outcome.set_running_or_notify_cancel():
            return
        if error is None:
            outcome.set_result(task.result())
        else:
            outcome.set_exception(error)

    loop.call_soon_threadsafe(begin)
    return outcome


async def shielded(work: Awaitable[T]) -> T:
    """Like ``asyncio.shield``, but an error that comes after the waiter has left is not logged."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([task])
    return task.result()
