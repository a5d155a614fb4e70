"""Runs several generators side by side, under either driver."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from threading import Lock

from stepgraph._effects import Effect, Steps
from stepgraph._effects.executor import BaseExecutor
from stepgraph._effects.wakeup import Wakeup

Launch = Callable[[BaseExecutor, Steps[None]], None]


class WorkQueue:
    """A queue of generators, and up to ``limit`` workers that drive them in order.

    A worker calls up one more before it takes on a generator. Quick work is therefore done by a
    few workers, while work that waits soon has one each. ``wakeup`` is set when all is done.
    """

    def __init__(self, launch: Launch, executor: BaseExecutor, limit: int, wakeup: Wakeup) -> None:
        self._launch, self._executor, self._limit, self._wakeup = launch, executor, limit, wakeup
        self._queue: deque[Steps[None]] = deque()
        self._lock = Lock()
        self._workers = 0
        self._called = False
        self.open = 0
        """How many generators have not ended."""
        self.escaped: BaseException | None = None
        """The first exception that left a generator, such as SystemExit."""

    def add(self, work: Iterable[Steps[None]], *, start: bool = True) -> None:
        """Queue generators. With ``start=False`` the caller goes on to ``help``."""
        with self._lock:
            before = len(self._queue)
            self._queue.extend(work)
            self.open += len(self._queue) - before
        if start:
            self._call_up()

    def help(self, between: Effect | None = None) -> Steps[None]:
        """Work the queue as the caller, yielding ``between`` after each generator."""
        with self._lock:
            self._workers += 1
        return self._work(between, caller=True)

    def _call_up(self) -> None:
        with self._lock:
            if self._called or not self._queue or self._workers >= self._limit:
                return
            self._called = True
            self._workers += 1
        try:
            self._launch(self._executor, self._work(None, caller=False))
        except RuntimeError:  # out of threads: those at work carry on
            with self._lock:
                self._workers -= 1
                self._limit, self._called = max(self._workers, 1), False
            if not self._workers:
                raise

    def _work(self, between: Effect | None, caller: bool) -> Steps[None]:
        if not caller:
            self._called = False
        while True:
            with self._lock:
                if not self._queue:
                    self._workers -= 1
                    return
                steps = self._queue.popleft()
            try:
                if not self._called:
                    self._call_up()
                yield from steps
            except BaseException as error:
                if caller or isinstance(error, GeneratorExit):
                    raise
                self.escaped = self.escaped or error
                self.drop_queued()
                self._wakeup.set()
            finally:
                with self._lock:
                    self.open -= 1
                if not self.open:
                    self._wakeup.set()
            if between:
                yield between

    def drop_queued(self) -> None:
        """Forget the generators that have not started."""
        with self._lock:
            self.open -= len(self._queue)
            self._queue.clear()
