"""Calls that waited together. Their writes share one transaction, and so one sync, but not their fate."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from itertools import groupby
from operator import attrgetter
from typing import Any

from stepgraph.errors import StorageError, ThreadConflictError
from stepgraph_plugins._sqlite._database import Database, code_of
from stepgraph_plugins.checkpointers.sqlite import _tables


class Call:
    """``work(cursor, thread, *args)``, and in time its outcome."""

    __slots__ = ("args", "database", "error", "loop", "result", "thread", "waiter", "work", "writes")

    def __init__(self, database: Database, writes: bool, work: Callable[..., Any], thread: str, *args: Any) -> None:
        self.database, self.writes, self.work, self.thread, self.args = database, writes, work, thread, args
        self.result: Any = None
        self.error: BaseException | None = None
        self.waiter: Any = None
        """A thread's latch, or a coroutine's ``Waiter``."""
        self.loop: Any = None
        """A coroutine's event loop."""

    def run(self) -> Any:
        """Make the call by itself."""
        if self.writes:
            return self.database.change(self.thread, self.work, self.thread, *self.args)
        return self.database.read(self.thread, self.work, *self.args)

    def outcome(self) -> Any:
        """Return the result or raise the error."""
        if self.error is not None:
            raise self.error
        return self.result


def _run_each(calls: Sequence[Call]) -> None:
    """Give each call its outcome, one after another."""
    for call in calls:
        try:
            call.result, call.error = call.run(), None
        except BaseException as error:
            call.error = error


def read_together(calls: Sequence[Call]) -> None:
    """Give each read its outcome. Those of one saver take one turn at its connection.

    They open no transaction: the owner of a lent connection might join it unawares, and be committed with it.
    """
    for database, neighbours in groupby(calls, attrgetter("database")):
        if len(alike := list(neighbours)) > 1:
            with suppress(BaseException):  # one by one, only the read that is at fault will fail
                database.read(None, _answer, alike)
                continue
        _run_each(alike)


def _answer(cursor: sqlite3.Cursor, _: None, reads: Sequence[Call]) -> None:
    for call in reads:
        call.result = call.work(cursor, call.thread, *call.args)


def write_together(calls: Sequence[Call]) -> None:
    """Give each write the outcome that it would have had if they had been made one after another."""
    if len(calls) > 1:
        try:
            return calls[0].database.change(None, _apply, calls)
        except BaseException as error:
            if code_of(error.__cause__) == sqlite3.SQLITE_BUSY:  # they have all waited long enough
                for call in calls:
                    call.error = StorageError(f"Thread {call.thread!r} was not written. {error}")
                    call.error.__cause__ = error.__cause__
                return
    _run_each(calls)  # nothing was stored, and now only the write that is at fault will fail


def _apply(cursor: sqlite3.Cursor, calls: Sequence[Call]) -> None:
    for _, neighbours in groupby(calls, _kept_token):
        first, *rest = alike = list(neighbours)
        try:
            first.work(cursor, first.thread, *(_as_one(alike) if rest else first.args))
        except ThreadConflictError as error:
            for call in alike:
                call.error = copy(error)


def _kept_token(call: Call) -> object:
    """Equal for writes that expect one thread's token and leave it as it is, as those of parallel tasks do."""
    is_kept = call.work is _tables.write and call.args[1] == call.args[2]
    return (call.thread, call.args[1]) if is_kept else call


def _as_one(writes: Sequence[Call]) -> tuple[Any, ...]:
    """The arguments of one write that does what these do in turn."""
    logs: dict[str, dict[str, bytes | None]] = {}
    for write in writes:
        for ns, records in write.args[0].items():
            logs.setdefault(ns, {}).update(records)
    return logs, *writes[0].args[1:]
