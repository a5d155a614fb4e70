"""The asynchronous driver. Importing this module imports asyncio, so it is done on first use."""

from __future__ import annotations

import asyncio
import types
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from stepgraph._effects import FLUSH, Steps, Stopped, T
from stepgraph._effects.executor import BaseExecutor
from stepgraph.errors import NodeCancelledError

if TYPE_CHECKING:
    from stepgraph._effects.workers import Wakeup
    from stepgraph._run.task import Task

_TURN = 0.002
"""How long nodes that never suspend may keep the event loop to themselves, in seconds."""
_launched: set[asyncio.Task[None]] = set()  # the loop holds only weak references


async def drive(steps: Steps[T], thrown: BaseException | None = None) -> T:
    """Carry out effects until the generator ends or yields FLUSH, which is then the result."""
    resume: Callable[[Any], Any] = steps.send if thrown is None else steps.throw
    value: Any = thrown
    while True:
        try:
            call, twin, args = resume(value)
            if call is None:
                return FLUSH  # type: ignore[return-value]
            value, resume = await (twin(*args) if twin else _to_the_end(call, args)), steps.send
        except BaseException as error:
            if steps.gi_suspended and not isinstance(error, GeneratorExit):  # type: ignore[attr-defined]
                value, resume = error, steps.throw
            elif isinstance(error, StopIteration):
                return error.value  # type: ignore[no-any-return]
            else:
                raise


async def _to_the_end(call: Callable[..., T], args: tuple[Any, ...]) -> T:
    """Run a blocking call in a thread. Cancellation waits for it, so no write lands afterwards."""
    future = asyncio.get_running_loop().run_in_executor(None, partial(copy_context().run, call, *args))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        with suppress(Exception):
            await future
        raise


async def finish(steps: Steps[T]) -> T:
    """Drive a generator to its end, for a caller that iterates over nothing."""
    outcome = await drive(steps)
    while outcome is FLUSH:
        outcome = await drive(steps)
    return outcome


async def iterate(steps: Steps[BaseException | None], items: deque[T]) -> AsyncGenerator[T, None]:
    """Yield what the generator puts in ``items``, then raise the error that it returns, if any."""
    outcome: Any = FLUSH
    try:
        while outcome is FLUSH:
            outcome = await drive(steps)
            while items and not isinstance(outcome, asyncio.CancelledError):
                yield items.popleft()
    finally:
        if steps.gi_suspended:  # type: ignore[attr-defined]
            with suppress(Stopped):
                if await drive(steps, Stopped()) is FLUSH:  # type: ignore[comparison-overlap]
                    await finish(steps)
    if outcome is not None:
        raise outcome


def launch(executor: BaseExecutor, steps: Steps[None]) -> None:
    """Drive a generator beside the caller, as a task on the running loop."""
    task = asyncio.create_task(drive(steps))
    _launched.add(task)
    task.add_done_callback(_launched.discard)


async def listen(bell: Wakeup, timeout: float | None) -> None:
    """``Wakeup.wait`` for an event loop."""
    loop = asyncio.get_running_loop()
    rung = loop.create_future()

    def wake() -> None:
        if not rung.done():
            rung.set_result(None)

    def wake_from_anywhere() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(wake)

    bell.wake = wake_from_anywhere
    timer = None if timeout is None else loop.call_later(timeout, wake)
    try:
        if not bell.clear():
            await rung
            bell.clear()
    finally:
        bell.wake = None
        if timer:
            timer.cancel()


class Pacer:
    """A run's event loop. It gets a turn between nodes that never suspend, and at once if a cancel is due."""

    __slots__ = ("cancels", "due", "loop", "task")

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.task = asyncio.current_task()
        self.cancels = self.task.cancelling() if self.task else 0
        self.due = monotonic() + _TURN

    def cancelled(self) -> bool:
        """Whether the task that made this pacer has been asked to stop since."""
        return self.task is not None and self.task.cancelling() > self.cancels

    def launch(self, executor: BaseExecutor, steps: Steps[None]) -> None:
        """``launch`` on this loop, from any thread."""
        self.loop.call_soon_threadsafe(launch, executor, steps)

    def future(self) -> Any:
        """A future that the calling code can wait for: by awaiting it on the loop, else by blocking."""
        with suppress(RuntimeError):
            if asyncio.get_running_loop() is self.loop:
                return self.loop.create_future()
        return Future()

    async def turn(self) -> None:
        """Let the loop run."""
        await asyncio.sleep(0)
        self.due = monotonic() + _TURN


class _Flight:
    """An await in progress, which ``request`` cancels from any thread."""

    __slots__ = ("aborted", "task")

    def __init__(self, task: Any) -> None:
        self.task, self.aborted = task, False

    def request(self) -> None:
        if task := self.task:
            with suppress(RuntimeError):  # the loop has closed
                task.get_loop().call_soon_threadsafe(self._abort)

    def _abort(self) -> None:
        if self.task and not self.aborted:
            self.aborted = True
            self.task.cancel()


@types.coroutine
def await_for(owner: Task, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
    """Await in the owner's context, without the cost of an ``asyncio.Task``. ``owner.abort()`` cancels it.

    That cancellation comes out as Stopped, and one that nobody asked for as NodeCancelledError. One
    from outside passes through.
    """
    steps, run_in_context = awaitable.__await__(), owner.context.run
    task: Any = asyncio.current_task()
    owner.home, cancels, flight = task, task.cancelling(), None
    resume: Callable[[Any], Any] = steps.send
    value = None
    try:
        while True:
            signal = run_in_context(resume, value)
            if flight is None:  # only code that suspends can be aborted
                flight = _Flight(task)
                owner.abort = flight.request
                if owner.cancelled:
                    flight.request()
            try:
                value, resume = (yield signal), steps.send
            except BaseException as error:
                value, resume = error, steps.throw
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    except asyncio.CancelledError:
        aborted = flight is not None and flight.aborted
        if task.cancelling() > cancels + aborted:
            raise
        raise Stopped if aborted else NodeCancelledError(owner.label) from None
    finally:
        if flight:
            flight.task = owner.abort = None
            if flight.aborted:
                task.uncancel()
