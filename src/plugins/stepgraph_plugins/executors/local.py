"""Executors that run tasks in the calling process."""

from __future__ import annotations

import os
from collections.abc import Callable
from queue import Empty, SimpleQueue
from threading import Lock, Thread

from stepgraph import hookimpl
from stepgraph.executors import BaseExecutor

Work = Callable[[], object]
_IDLE_SECONDS = 0.5


class _Pool:
    """Reuses idle threads and starts one whenever none is idle, so nested graphs cannot starve."""

    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)  # a child inherits no threads

    def reset(self) -> None:
        self._lock = Lock()
        self._idle: list[SimpleQueue[Work]] = []

    def spawn(self, work: Work) -> None:
        with self._lock:
            if self._idle:
                self._idle.pop().put(work)
                return
        inbox: SimpleQueue[Work] = SimpleQueue()
        inbox.put(work)
        # A daemon, so that a node abandoned by a timeout or Ctrl-C cannot keep the process alive.
        Thread(target=self._serve, args=(inbox,), name="stepgraph", daemon=True).start()

    def _serve(self, inbox: SimpleQueue[Work]) -> None:
        while True:
            try:
                work = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if inbox.empty():
                        self._idle.remove(inbox)
                        return
                continue
            work()
            del work  # an idle thread must not keep a run's state alive
            with self._lock:
                self._idle.append(inbox)


_POOL = _Pool()


class ThreadExecutor(BaseExecutor):
    """The default: up to ``concurrency`` tasks of a step overlap, on reused threads."""

    def __init__(self, concurrency: int = 64) -> None:
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}.")
        self.concurrency = concurrency

    def spawn(self, work: Work) -> None:
        _POOL.spawn(work)


class InlineExecutor(BaseExecutor):
    """One task at a time, in order, on the calling thread unless a timeout or a live stream needs another."""

    concurrency = 1


@hookimpl
def stepgraph_executors() -> dict[str, type]:
    return {"threads": ThreadExecutor, "inline": InlineExecutor}
