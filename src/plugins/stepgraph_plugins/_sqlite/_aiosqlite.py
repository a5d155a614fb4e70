"""The user's aiosqlite connection, made to serve blocking calls from any thread.

aiosqlite offers no public way to run a whole transaction without other coroutines' statements in
between, or to connect again as it did. So this file, alone, uses three of its private names.
"""

from __future__ import annotations

import asyncio
import sqlite3
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from stepgraph.errors import StorageError
from stepgraph_plugins._sqlite._connections import Holder, T, path_of


class _Worker:
    """One thread, started by the first call. A ``ThreadPoolExecutor`` takes no work while the process forks."""

    def __init__(self) -> None:
        self.spare: list[sqlite3.Connection] = []
        """At most one connection, which may be tied to this thread. It is closed when the thread ends."""
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, name="stepgraph-aiosqlite", daemon=True)

    def run(self, call: Callable[[], T]) -> T:
        if self._thread.ident is None:
            self._thread.start()
        outcome: Future[T] = Future()
        self._calls.put((outcome, call))
        try:
            return outcome.result()
        finally:
            outcome.exception()  # after Ctrl-C too, so that no write lands once its caller has left

    def stop(self) -> None:
        self._calls.put(None)

    def join(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def _serve(self) -> None:
        while job := self._calls.get():
            try:
                job[0].set_result(job[1]())
            except BaseException as error:
                job[0].set_exception(error)
            del job  # it refers to the saver, whose end is what stops this thread
        while self.spare:
            self.spare.pop().close()


class LentAsync(Holder):
    """While the connection is open, work runs on it, in aiosqlite's thread.

    If it was never awaited, has been closed, or lost its thread in a fork, a spare connection with
    the same arguments takes over. Starting aiosqlite's thread here would keep the process from exiting.
    """

    def __init__(self, conn: Any) -> None:
        if not hasattr(conn, "_connector"):
            raise TypeError(f"Pass an aiosqlite or sqlite3 connection, not {conn!r}.")
        self._conn: Any = conn
        self._inherited = self._was_used = self._closed = False
        self._renew_worker()
        try:
            with closing(conn._connector()) as probe:
                self.path = path_of(probe)
        except sqlite3.Error as error:
            raise StorageError(f"Cannot open the aiosqlite connection's file: {error}. Check its path.") from error

    def _renew_worker(self) -> None:
        self._worker = _Worker()
        self._stop_worker = weakref.finalize(self, self._worker.stop)

    def call(self, work: Callable[..., T], *args: Any) -> T:
        if self._closed:
            raise sqlite3.ProgrammingError("it is closed")
        return self._worker.run(lambda: self._call(work, args))  # the caller's own thread may be running a loop

    def _call(self, work: Callable[..., T], args: tuple[Any, ...]) -> T:
        spare = self._worker.spare
        if not spare and not self._inherited and (live := self._conn._connection):
            self._was_used = True
            return asyncio.run(self._on_its_thread(work, live, *args))
        if self._was_used and not self.path:
            raise sqlite3.ProgrammingError("it was in memory, and has been closed or left behind in a fork")
        if not spare:
            spare.append(self._conn._connector())
        return work(spare[0], *args)

    async def _on_its_thread(self, work: Callable[..., T], *args: Any) -> T:
        call: asyncio.Future[T] = asyncio.ensure_future(self._conn._execute(work, *args))
        # aiosqlite never answers a call that is queued just as its thread stops.
        while not call.done() and self._conn._connection:
            await asyncio.wait([call], timeout=1)
        if not call.done() or (isinstance(call.exception(), ValueError) and not self._conn._connection):
            raise sqlite3.ProgrammingError("its aiosqlite connection was closed")
        return call.result()

    def expose(self) -> Any:
        return self._conn

    def before_fork(self) -> bool:
        if self.path:
            self._end_worker()
        with suppress(sqlite3.Error):
            return not (self._conn._connection and self._conn._connection.in_transaction)
        return True

    def in_child(self) -> None:
        self._inherited = self._conn._connection is not None
        self._was_used = self._was_used or self._inherited or bool(self._worker.spare)
        self._stop_worker.detach()
        self._renew_worker()

    def _end_worker(self) -> None:
        self._stop_worker.detach()
        self._worker.stop()
        self._worker.join()
        self._renew_worker()

    def close(self) -> None:
        self._closed = True
        self._end_worker()
