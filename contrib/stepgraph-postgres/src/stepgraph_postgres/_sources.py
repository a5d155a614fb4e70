"""Where connections come from: one that the user lent, the user's pool, or an address."""

from __future__ import annotations

import asyncio
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from stepgraph.errors import StorageError
from stepgraph_postgres._address import Address
from stepgraph_postgres._steps import Steps


class Source(ABC):
    """Lends connections of one flavour, each to one caller at a time."""

    reconnects = True
    """Whether a lost connection is replaced."""
    stands_in = False
    """Whether these connections stand in for the user's, without that session's settings."""
    exclusive = False
    """Whether nobody else can use a connection while it is taken."""
    kept = 0
    """How many times ``discard`` may be needed before a new connection is made."""

    def __init__(self, asynchronous: bool) -> None:
        self.asynchronous = asynchronous
        self.sleep = asyncio.sleep if asynchronous else time.sleep
        self.cursor: Any = psycopg.AsyncCursor if asynchronous else psycopg.Cursor

    @abstractmethod
    def take(self) -> Steps[Any]:
        """Wait for a connection."""

    @abstractmethod
    def give(self, conn: Any) -> Any:
        """Take a connection back, in whatever state. The result is to be yielded."""

    def discard(self, conn: Any) -> None:
        """See that a connection, once it is given back, is replaced."""
        conn.pgconn.finish()

    def serves_this_loop(self) -> bool:
        """Whether the running event loop may await these connections. psycopg refuses Windows' default one."""
        return self.asynchronous and not isinstance(
            asyncio.get_running_loop(), getattr(asyncio, "ProactorEventLoop", ())
        )

    def close(self) -> None:
        """Close the connections that were opened here."""


class _Handed(Source):
    """Something of the user's. If it is async it belongs to the first loop to use it, until that loop closes."""

    def __init__(self, handle: Any, asynchronous: bool) -> None:
        super().__init__(asynchronous)
        self._handle = handle
        self._loop: asyncio.AbstractEventLoop | None = None
        self._claiming = threading.Lock()
        self._turn: Any = threading.Lock()

    def serves_this_loop(self) -> bool:
        loop = asyncio.get_running_loop()
        with self._claiming:
            if self.asynchronous and (self._loop is None or self._loop.is_closed()):
                self._loop, self._turn = loop, asyncio.Lock()
            return self._loop is loop


class Lent(_Handed):
    """The user's one connection."""

    reconnects = False

    def take(self) -> Steps[Any]:
        yield self._turn.acquire()
        return self._handle

    def give(self, conn: Any) -> None:
        self._turn.release()

    def discard(self, conn: Any) -> None:
        """There is no other."""


_lent: weakref.WeakValueDictionary[int, Lent] = weakref.WeakValueDictionary()


def lent(handle: Any, asynchronous: bool) -> Lent:
    """One source for a connection, so that a saver and a store that are given the same one take turns."""
    return _lent.setdefault(id(handle), Lent(handle, asynchronous))


class Pooled(_Handed):
    """The user's pool."""

    exclusive = True

    def __init__(self, handle: Any, asynchronous: bool) -> None:
        super().__init__(handle, asynchronous)
        self.kept = handle.max_size

    def take(self) -> Steps[Any]:
        return (yield self._handle.getconn())

    def give(self, conn: Any) -> Any:
        return self._handle.putconn(conn)


class Dialled(Source):
    """Up to ``most`` connections, opened when they are needed and then kept.

    psycopg's pool does not fit here. It connects in the background, which turns a wrong password
    into a timeout with no cause, and its workers survive neither a fork nor their event loop.
    """

    exclusive = True
    kept = 1

    def __init__(self, address: Address, most: int, asynchronous: bool, *, stands_in: bool = False) -> None:
        super().__init__(asynchronous)
        self._address, self._most, self.stands_in = address, most, stands_in
        self._flavour: Any = psycopg.AsyncConnection if asynchronous else psycopg.Connection
        self._closed = False
        self._pid = os.getpid()
        self._idle: deque[Any] = deque()
        self._threads = threading.Semaphore(self._most)
        self._local = threading.local()
        weakref.finalize(self, _hang_up, self._idle, self._pid)

    def _permits(self) -> Any:
        if not self.asynchronous:
            return self._threads
        loop = asyncio.get_running_loop()
        if getattr(self._local, "loop", None) is not loop:  # a semaphore serves one loop only
            self._local.loop, self._local.permits = loop, asyncio.Semaphore(self._most)
        return self._local.permits

    def take(self) -> Steps[Any]:
        if self._closed:
            raise StorageError("This PostgreSQL saver, store or cache is closed. Use it inside its `with` block.")
        permits = self._permits()
        yield permits.acquire()
        try:
            with suppress(IndexError):
                return self._idle.pop()
            return (yield self._flavour.connect(**self._address(), autocommit=True))
        except BaseException:
            permits.release()
            raise

    def give(self, conn: Any) -> None:
        fit = conn.pgconn.transaction_status == TransactionStatus.IDLE
        if fit:
            self._idle.append(conn)
        else:
            conn.pgconn.finish()
        if self._closed or not fit:  # whatever broke this one has most likely broken the others
            _hang_up(self._idle, self._pid)
        self._permits().release()

    def close(self) -> None:
        self._closed = True
        _hang_up(self._idle, self._pid)


def _hang_up(idle: deque[Any], owner: int) -> None:
    """Close connections of either flavour, with no event loop. A forked child leaves its parent's alone."""
    with suppress(IndexError):
        while os.getpid() == owner:
            conn = idle.pop()  # held until it is closed, or psycopg warns of a leak
            conn.pgconn.finish()
