"""Limits how many calls run at once, over all threads and event loops of the process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import Context, ContextVar
from itertools import islice
from threading import Lock
from typing import Any, Protocol

from stepgraph._effects import Steps, Stopped
from stepgraph._effects.wakeup import Wakeup

_INSIDE: ContextVar[tuple[Limiter, ...]] = ContextVar("stepgraph_limiters", default=())


class Caller(Protocol):
    """Whoever asks for a place."""

    context: Context

    @property
    def stopped(self) -> bool: ...
    def on_cancel(self, abort: Callable[[], object] | None) -> None: ...


class Limiter:
    """Places are given out in the order in which they are asked for."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._start()

    def _start(self) -> None:
        self._lock, self._process = Lock(), os.getpid()
        self._inside = 0
        self._waiting: dict[Wakeup, None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Limiter, (self.most,)  # another process has its own places

    def enter(self, caller: Caller) -> Steps[AbstractContextManager[None]]:
        """Wait for a place, which is held until the result is left. A call inside one that has a place shares that."""
        if self._process != os.getpid():
            self._start()
        if self in (held := caller.context.get(_INSIDE, ())):
            return nullcontext()
        wakeup = Wakeup()
        with self._lock:
            self._waiting[wakeup] = None
            self._admit()
        try:
            caller.on_cancel(wakeup.set)
            while wakeup in self._waiting and not caller.stopped:
                yield wakeup.wait()
            caller.on_cancel(None)
            if caller.stopped:
                raise Stopped
        except BaseException:
            self._leave(wakeup)
            raise
        caller.context.run(_INSIDE.set, (*held, self))
        return self._holding(wakeup)

    @contextmanager
    def _holding(self, wakeup: Wakeup) -> Iterator[None]:
        try:
            yield
        finally:
            self._leave(wakeup)

    def _leave(self, wakeup: Wakeup) -> None:
        with self._lock:
            if wakeup in self._waiting:
                del self._waiting[wakeup]
            else:
                self._inside -= 1
                self._admit()

    def _admit(self) -> None:
        for wakeup in list(islice(self._waiting, max(0, self.most - self._inside))):
            del self._waiting[wakeup]
            self._inside += 1
            wakeup.set()
