"""Calls that a cancellation waits for, so that none is cut in half or lands after its caller has left.

One ``asyncio.shield`` is not enough: a cancelled anyio scope cancels every later await in it too.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import copy_context
from functools import partial
from types import coroutine
from typing import TYPE_CHECKING, Any

from stepgraph._effects import T
from stepgraph._lazy import LazyModule

if TYPE_CHECKING:
    import asyncio
    from asyncio import Future
else:
    asyncio = LazyModule("asyncio")

PATIENCE = 2.0
"""Seconds that a coroutine may go on after its caller was cancelled, before it is cancelled too."""


async def on_a_thread(function: Callable[..., T], *args: Any) -> T:
    """Run a blocking call on a thread, to its end."""
    work = asyncio.get_running_loop().run_in_executor(None, partial(copy_context().run, function, *args))
    return await _outlast_cancels(work, None)


async def in_a_task(function: Callable[..., Awaitable[T]], *args: Any, **options: Any) -> T:
    """Await a call in a task of its own, which is cancelled only if it outlasts ``PATIENCE``."""
    return await _outlast_cancels(asyncio.ensure_future(function(*args, **options)), PATIENCE)


@coroutine
def in_place(function: Callable[..., Coroutine[Any, Any, T]], *args: Any, **options: Any) -> Generator[Any, None, T]:
    """``in_a_task`` without the cost of a task, for a call that only waits to be woken.

    Such a call yields a future, and whenever it is resumed it looks again whether it is done. So a cancel of the
    caller is to it just an early wakeup. One is thrown into it only when ``PATIENCE`` has run out.
    """
    call, cancelled, timer = function(*args, **options), None, None
    overdue: list[BaseException] = []

    def give_up() -> None:
        if wakeup.cancelled() or wakeup.cancel():  # or else the call has just ended
            overdue.append(asyncio.CancelledError())

    try:
        while True:
            wakeup = call.throw(overdue.pop()) if overdue else call.send(None)
            try:
                yield wakeup
            except asyncio.CancelledError as error:
                cancelled = cancelled if overdue else error
                timer = timer or wakeup.get_loop().call_later(PATIENCE, give_up)
    except StopIteration as done:
        if cancelled is None:
            return done.value  # type: ignore[no-any-return]
        work = vars(cancelled)["_outlasted"] = wakeup.get_loop().create_future()
        work.set_result(done.value)
    except BaseException as error:
        if cancelled is None or isinstance(error, GeneratorExit | KeyboardInterrupt | SystemExit):
            raise
    finally:
        if timer:
            timer.cancel()
    raise cancelled


async def _cancel_before(work: Future[Any]) -> BaseException | None:
    """Wait until the work ends or the caller is cancelled, which leaves the work alone."""
    ended = work.get_loop().create_future()
    work.add_done_callback(tell := partial(_tell, ended))
    try:
        await ended
    except asyncio.CancelledError as error:
        work.remove_done_callback(tell)
        return error
    return None


async def _outlast_cancels(work: Future[T], patience: float | None) -> T:
    if work.done() or (cancelled := await _cancel_before(work)) is None:
        return work.result()
    timer = None if patience is None else work.get_loop().call_later(patience, work.cancel)
    while not work.done():
        cancelled = await _cancel_before(work) or cancelled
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
