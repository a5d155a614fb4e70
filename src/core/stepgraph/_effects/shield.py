"""Calls that a cancellation waits for, so that none is cut in half or lands after its caller has left.

One ``asyncio.shield`` is not enough: a cancelled anyio scope cancels every later await in it too.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from types import coroutine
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


async def in_a_task_if_cancelled(function: Callable[..., Coroutine[Any, Any, T]], *args: Any, **options: Any) -> T:
    """``in_a_task``, at a third of the cost, for a call that awaits only futures and does not mind changing tasks."""
    call = function(*args, **options)
    while True:
        try:
            awaited = call.send(None)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        if cancelled := await _cancel_before(awaited):
            rest: Future[T] = awaited.get_loop().create_task(_rest_of(call, awaited))
            return await _outlast_cancels(rest, PATIENCE, cancelled)


async def _rest_of(call: Coroutine[Any, Any, Any], awaited: Future[Any]) -> Any:
    """Go on with a call that is suspended on this future. A task takes only a native coroutine."""
    return await _resumed(call, awaited)


@coroutine
def _resumed(call: Any, awaited: Future[Any]) -> Generator[Any, Any, Any]:
    with suppress(BaseException):  # the call gets it from the future
        yield awaited
    return (yield from call)


async def _cancel_before(work: Future[Any]) -> BaseException | None:
    """Wait until the work ends or the caller is cancelled, which leaves the work alone."""
    import asyncio

    ended = work.get_loop().create_future()
    work.add_done_callback(tell := partial(_tell, ended))
    try:
        await ended
    except asyncio.CancelledError as error:
        work.remove_done_callback(tell)
        return error
    return None


async def _outlast_cancels(work: Future[T], patience: float | None, cancelled: BaseException | None = None) -> T:
    if cancelled is None and (work.done() or (cancelled := await _cancel_before(work)) is None):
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
