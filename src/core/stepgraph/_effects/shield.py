"""Calls that a cancellation waits for, so that none is cut in half or lands after its caller has left.

One ``asyncio.shield`` is not enough: a cancelled anyio scope cancels every later await in it too.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from stepgraph._effects import T

if TYPE_CHECKING:
    from asyncio import Future

PATIENCE = 2.0
"""Seconds that a coroutine may go on after its caller was cancelled, before it is cancelled too."""


async def on_a_thread(function: Callable[..., T], *args: Any) -> T:
    """Run a blocking call on a thread, to its end."""
    import asyncio

    work = asyncio.get_running_loop().run_in_executor(None, partial(copy_context().run, function, *args))
    return await _outlast_cancels(work, None)


async def in_a_task(function: Callable[..., Awaitable[T]], *args: Any, **options: Any) -> T:
    """Await a call in a task of its own, which is cancelled only if it outlasts ``PATIENCE``."""
    import asyncio

    return await _outlast_cancels(asyncio.ensure_future(function(*args, **options)), PATIENCE)


async def _outlast_cancels(work: Future[T], patience: float | None) -> T:
    import asyncio

    loop, cancelled, timer = work.get_loop(), None, None
    while not work.done():
        ended = loop.create_future()
        work.add_done_callback(tell := partial(_tell, ended))
        try:
            await ended
        except asyncio.CancelledError as error:
            work.remove_done_callback(tell)
            if cancelled is None and patience is not None:
                timer = loop.call_later(patience, work.cancel)
            cancelled = error
    if cancelled is None:
        return work.result()
    if timer:
        timer.cancel()
    if not work.cancelled() and work.exception() is None:
        vars(cancelled)["_outlasted"] = work
    raise cancelled


def outlasted(cancel: BaseException) -> Future[Any] | None:
    """The call that succeeded in spite of this cancel, if there is one. Only the first to ask is told."""
    return vars(cancel).pop("_outlasted", None)  # type: ignore[no-any-return]


def _tell(ended: Future[None], _: object) -> None:
    if not ended.done():
        ended.set_result(None)
