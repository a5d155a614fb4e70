"""The asynchronous driver. Importing this module imports asyncio, so it is done on first use."""

from __future__ import annotations

import asyncio
import types
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import Any, Protocol
from weakref import ref

from stepgraph._effects import FLUSH, Steps, Stopped, T
from stepgraph._effects.executor import BaseExecutor
from stepgraph._effects.shield import on_a_thread, outlasted
from stepgraph.errors import NodeCancelledError

_TURN = 0.002
"""How long nodes that never suspend may keep the event loop to themselves, in seconds."""
_launched: set[asyncio.Task[None]] = set()  # the loop holds only weak references


async def drive(steps: Steps[T], thrown: BaseException | None = None) -> T:
    """Carry out effects until the generator ends or yields FLUSH, which is then the result.

    Once it has been told to stop, a further cancel cannot fail a call that was carried out all the same.
    That cancel is raised when the generator ends, so a last save of several writes is made whole.
    """
    resume: Callable[[Any], Any] = steps.send if thrown is None else steps.throw
    value: Any = thrown
    stopping = thrown is not None
    put_off: BaseException | None = None
    while True:
        try:
            call, twin, args = resume(value)
            if call is None:
                return FLUSH  # type: ignore[return-value]
            value, resume = await (twin(*args) if twin else on_a_thread(call, *args)), steps.send
        except BaseException as error:
            if steps.gi_suspended and not isinstance(error, GeneratorExit):  # type: ignore[attr-defined]
                value, resume = error, steps.throw
                if isinstance(error, asyncio.CancelledError):
                    if (work := outlasted(error)) and stopping:
                        value, resume, put_off = work.result(), steps.send, error
                    stopping = True
            elif put_off:
                raise put_off from None
            elif isinstance(error, StopIteration):
                return error.value  # type: ignore[no-any-return]
            else:
                raise


async def finish(steps: Steps[T]) -> T:
    """Drive a generator to its end, for a caller that iterates over nothing."""
    outcome = await drive(steps)
    while outcome is FLUSH:
        outcome = await drive(steps)
    return outcome


async def iterate(
    steps: Steps[BaseException | None], items: deque[T], leaving: Callable[[], None] = lambda: None
) -> AsyncGenerator[T, None]:
    """Yield what the generator puts in ``items``, then raise the error that it returns, if any.

    ``leaving`` is called before the generator is stopped, if it is left early.
    """
    outcome: Any = FLUSH
    try:
        while outcome is FLUSH:
            outcome = await drive(steps)
            while items and not isinstance(outcome, asyncio.CancelledError):
                yield items.popleft()
    finally:
        if steps.gi_suspended:  # type: ignore[attr-defined]
            leaving()
            with suppress(Stopped):
                if await drive(steps, Stopped()) is FLUSH:  # type: ignore[comparison-overlap]
                    await finish(steps)
    if outcome is not None:
        raise outcome


def launch(executor: BaseExecutor, steps: Steps[None]) -> None:
    """Drive a generator beside the caller, as a task on the running loop."""
    # Not create_task: under an eager task factory each worker would start the next one on its own stack.
    task = asyncio.Task(drive(steps), loop=asyncio.get_running_loop())
    _launched.add(task)
    task.add_done_callback(_launched.discard)


class _Flight:
    """An await in progress, which ``request`` cancels from any thread, and the cancels that reached it."""

    __slots__ = ("aborted", "before", "delivered", "foreign", "task", "unseen_abort")

    def __init__(self, task: Any, before: int) -> None:
        self.task = task
        self.before = before
        """The task's cancel count to go back to."""
        self.delivered = before
        """Its count when a cancel was last thrown in."""
        self.foreign = 0
        """How many of the requests behind that cancel were somebody else's."""
        self.aborted = self.unseen_abort = False

    def request(self) -> None:
        if task := self.task:
            with suppress(RuntimeError):  # the loop has closed
                task.get_loop().call_soon_threadsafe(self._abort)

    def _abort(self) -> None:
        if self.task and not self.aborted:
            self.aborted = self.unseen_abort = True
            self.task.cancel()

    def note(self, error: BaseException) -> None:
        """Count an exception that is about to be thrown into the code."""
        if isinstance(error, asyncio.CancelledError):
            count = self.task.cancelling()
            self.foreign = max(0, count - self.delivered - self.unseen_abort)
            self.delivered, self.unseen_abort = count, False

    def pass_on(self) -> bool:
        """Whether the cancel that ended the code came from outside. If so, it stays counted."""
        outside = min(self.foreign, self.task.cancelling() - self.before)
        self.before += max(0, outside)
        return outside > 0

    def land(self) -> None:
        """The code has ended. Uncount the cancels that it caught, but none that is still on its way."""
        task, self.task = self.task, None
        for _ in range(min(self.delivered, task.cancelling()) - self.before):
            task.uncancel()


class Awaiting(Protocol):
    """Whoever ``await_for`` awaits for."""

    @property
    def context(self) -> Context: ...
    @property
    def label(self) -> str: ...

    def on_cancel(self, abort: Callable[[], object] | None) -> None:
        """Have ``abort`` called when the owner is cancelled, or at once if it has been."""


@types.coroutine
def await_for(owner: Awaiting, task: asyncio.Task[Any], awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
    """Await in the owner's context, without the cost of an ``asyncio.Task``. Cancelling the owner cancels it.

    That cancellation comes out as Stopped, and one that nobody asked for as NodeCancelledError. One
    from outside passes through. The code shares its caller's task, so any cancel that it catches is
    taken off that task's count, on which ``asyncio.timeout`` and ``TaskGroup`` rely.
    """
    steps, run_in_context = awaitable.__await__(), owner.context.run
    resume: Callable[[Any], Any] = steps.send
    value, flight, cancels = None, None, task.cancelling()
    try:
        while True:
            signal = run_in_context(resume, value)
            if flight is None:  # only code that suspends can be cancelled
                flight = _Flight(task, cancels)
                owner.on_cancel(flight.request)
            elif flight.delivered:  # the code may have taken a cancel off the count, as asyncio.timeout does
                flight.delivered = min(flight.delivered, task.cancelling())
            try:
                value, resume = (yield signal), steps.send
            except BaseException as error:
                value, resume = error, steps.throw
                flight.note(error)
    except StopIteration as done:
        if flight and flight.aborted:
            raise Stopped from None  # what cancelled code returns may be half of a result
        return done.value  # type: ignore[no-any-return]
    except asyncio.CancelledError:
        if flight and flight.pass_on():
            raise
        raise Stopped if flight and flight.aborted else NodeCancelledError(owner.label) from None
    finally:
        if flight:
            owner.on_cancel(None)
            flight.land()


class Pacer:
    """A run's event loop. It gets a turn between nodes that never suspend, and at once if a cancel is due."""

    __slots__ = ("_task", "cancels", "due", "loop")

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        task = asyncio.current_task()
        self._task = ref(task) if task else None  # it may hold the run's stream, which its reader must be able to drop
        self.cancels = task.cancelling() if task else 0
        self.due = monotonic() + _TURN

    def cancelled(self) -> bool:
        """Whether the task that made this pacer has been asked to stop since."""
        task = self._task() if self._task else None
        return task is not None and task.cancelling() > self.cancels

    def launch(self, executor: BaseExecutor, steps: Steps[None]) -> None:
        """``launch`` on this loop, from any thread."""
        if self.is_current():
            launch(executor, steps)
        else:
            self.loop.call_soon_threadsafe(launch, executor, steps)

    def is_current(self) -> bool:
        """Whether the calling code runs on this loop."""
        try:
            return asyncio.get_running_loop() is self.loop
        except RuntimeError:
            return False

    def future(self) -> Any:
        """A future that the calling code can wait for: by awaiting it on the loop, else by blocking."""
        return self.loop.create_future() if self.is_current() else Future()

    current_task = staticmethod(asyncio.current_task)
    await_for = staticmethod(await_for)

    async def turn(self) -> None:
        """Let the loop run."""
        await asyncio.sleep(0)
        self.due = monotonic() + _TURN
