"""Runs reads and transactions on one connection, and explains SQLite's errors.

Reading changes nothing: not the file, its journal mode, or a transaction that the connection's owner has open.
"""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from sqlite3 import Connection, Cursor
from typing import Any, Protocol

from stepgraph.errors import StorageError
from stepgraph_plugins._sqlite import _forks
from stepgraph_plugins._sqlite._address import Address
from stepgraph_plugins._sqlite._connections import Holder, T, is_mid_transaction, plain_cursor

_LOG_PAGES = 200
"""The log is reused after this many pages. Syncing a file that has grown costs more than syncing one that has not."""
_LOG_BYTES_KEPT = 4 << 20

_ADVICE = {
    sqlite3.SQLITE_READONLY: "To write, open it again without mode=ro or immutable, as a user who may write to the "
    "file, its folder, and any -wal and -shm files beside it.",
    sqlite3.SQLITE_BUSY: "Another connection is holding it: end that one's transaction, or raise the timeout.",
}


def code_of(error: BaseException | None) -> int:
    """SQLite's primary result code, or 0."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class Tables(Protocol):
    """One plugin's tables, which may share a file with those of others."""

    def exist(self, cursor: Cursor, name: str, path: str) -> bool:
        """Whether they are there. A database that must be left as it is raises, under this ``name``."""

    def create(self, cursor: Cursor) -> None:
        """Make them, in the transaction that is open."""


class Database:
    """One plugin's way to its tables. Any thread may call it."""

    def __init__(self, holder: Holder, name: str, tables: Tables, indexes: Sequence[str] = ()) -> None:
        """``indexes`` are statements that make those which a file from an earlier release may lack."""
        self._indexes = indexes
        self.holder, self._name, self._tables = holder, name, tables
        self.turn = _forks.guard(holder)
        self._has_tables = False
        self._tuned: Connection | None = None
        self._writable: Connection | None = None

    def read(self, thread: str | None, query: Callable[..., T], *args: Any) -> T | None:
        """``query(cursor, thread, *args)``, or None if there are no tables yet."""
        return self._use(thread, self._read, query, (thread, *args))

    def look(self, query: Callable[..., T], *args: Any) -> T | None:
        """``query(cursor, *args)``, whose statements all see one moment, or None if there are no tables yet."""
        return self._use(None, self._read, _at_one_moment, (query, *args))

    def change(self, thread: str | None, work: Callable[..., T], *args: Any) -> T:
        """``work(cursor, *args)`` as one transaction, which is on disk when this returns."""
        result: T = self._use(thread, self._alone, _transact, work, *args)
        return result

    def set_up(self) -> None:
        """Get ready for writing. A read-only file that has its tables needs nothing."""
        try:
            self._use(None, self._alone, lambda cursor: None)
        except StorageError as error:
            if code_of(error.__cause__) != sqlite3.SQLITE_READONLY or not self.read(None, lambda *_: True):
                raise

    def vacuum(self) -> None:
        """Rewrite the file without its free pages, and empty the log."""
        if not self._use(None, self._alone, _vacuum):
            raise StorageError(
                f"{self._name} cannot shrink while another connection has a transaction open. End it, and vacuum again."
            )

    def _use(self, thread: str | None, action: Callable[..., T], *args: Any) -> T:
        if self.holder.path in _forks.refused:
            raise StorageError(
                f"Cannot use {self._name}: this process was forked while a connection to it was in a transaction, "
                "so its writes could be lost. Commit before the fork, or start processes with the 'spawn' method."
            )
        with self.turn:
            try:
                result: T = self.holder.call(self._with_defaults, action, args)
                return result
            except (sqlite3.Error, UnicodeDecodeError) as error:
                what = "" if thread is None else f" for thread {thread!r}"
                same_thread = "Connect with check_same_thread=False." if "same thread" in str(error) else ""
                advice = _ADVICE.get(code_of(error), same_thread)
                problem = str(error).rstrip(".")
                raise StorageError(f"Cannot use {self._name}{what}: {problem}. {advice}".rstrip()) from error

    def _with_defaults(self, conn: Connection, action: Callable[..., T], args: tuple[Any, ...]) -> T:
        if self._tuned is not conn:
            conn.execute("PRAGMA fullfsync=ON")  # on macOS a plain sync stops at the drive's cache
            self._tuned = conn
        factory, conn.text_factory = conn.text_factory, str
        try:
            return action(conn, *args)
        finally:
            conn.text_factory = factory

    def _read(self, conn: Connection, query: Callable[..., T], args: tuple[Any, ...]) -> T | None:
        # Left open, the transaction that this read starts would hide every later write of other connections.
        must_end = _always_in_transaction(conn) and not is_mid_transaction(conn)
        try:
            return self._query(conn, query, args)
        except sqlite3.OperationalError as error:
            if code_of(error) not in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
                raise
            # WAL mode needs files beside the database, which a read-only folder forbids. But where there
            # is no log, nobody is writing, and the file can be read alone provided that this stays so.
            while before := _state_at_rest(self.holder.path):
                with closing(Address(self._name, self.holder.path, (("immutable", "1"),)).connect()) as alone:
                    found = self._query(alone, query, args)
                if _state_at_rest(self.holder.path) == before:
                    return found
            return self._query(conn, query, args)
        finally:
            if must_end and conn.in_transaction:
                conn.commit()

    def _query(self, conn: Connection, query: Callable[..., T], args: tuple[Any, ...]) -> T | None:
        cursor = plain_cursor(conn)
        return query(cursor, *args) if self._find_tables(cursor) else None

    def _find_tables(self, cursor: Cursor) -> bool:
        self._has_tables = self._has_tables or self._tables.exist(cursor, self._name, self.holder.path)
        return self._has_tables

    def _alone(self, conn: Connection, action: Callable[..., T], *args: Any) -> T:
        """Act outside any transaction of the owner's, on a file that is ready for writing."""
        cursor = plain_cursor(conn)
        if conn.in_transaction:
            cursor.execute("COMMIT")  # commit() would do nothing, or begin another, depending on `autocommit`
        try:
            if self._writable is not conn:
                self._prepare(cursor)
                self._writable = conn
            return action(cursor, *args)
        finally:
            if _always_in_transaction(conn) and not conn.in_transaction:
                cursor.execute("BEGIN")

    def _prepare(self, cursor: Cursor) -> None:
        """Look before anything is changed: a file that is not ours must be left as it is."""
        exists = self._find_tables(cursor)
        if self.holder.owned:
            cursor.execute(f"PRAGMA wal_autocheckpoint={_LOG_PAGES}").fetchall()
            cursor.execute(f"PRAGMA journal_size_limit={_LOG_BYTES_KEPT}").fetchall()
        _switch_to_wal(cursor, time.monotonic() + self.holder.timeout)
        cursor.execute("PRAGMA synchronous=FULL")
        if not exists:
            _transact(cursor, self._create)
            self._has_tables = True
        for statement in self._indexes:
            cursor.execute(statement)

    def _create(self, cursor: Cursor) -> None:
        if not self._find_tables(cursor):  # another process may have got here first
            self._tables.create(cursor)


def _always_in_transaction(conn: Connection) -> bool:
    return getattr(conn, "autocommit", None) is False


def _state_at_rest(path: str) -> tuple[int, int] | None:
    """What would change if a file were written, or None if it may be in use."""
    if not os.path.isfile(path) or os.path.exists(f"{path}-wal") or os.path.exists(f"{path}-journal"):
        return None
    status = os.stat(path)
    return status.st_mtime_ns, status.st_size


def _switch_to_wal(cursor: Cursor, deadline: float) -> None:
    while True:
        try:
            cursor.execute("PRAGMA journal_mode=WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            # SQLite does not wait here when several processes switch a new file at once.
            if code_of(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _at_one_moment(cursor: Cursor, query: Callable[..., T], *args: Any) -> T:
    """A connection keeps its view for as long as any statement is unfinished.

    A transaction would do too, but the connection's owner might join that unawares, and be committed with it.
    """
    with closing(plain_cursor(cursor.connection).execute("SELECT 1 FROM sqlite_master")):
        return query(cursor, *args)


def _transact(cursor: Cursor, work: Callable[..., T], *args: Any) -> T:
    try:
        cursor.execute("BEGIN IMMEDIATE")
        result = work(cursor, *args)
        cursor.execute("COMMIT")
    except BaseException:
        if cursor.connection.in_transaction:
            cursor.execute("ROLLBACK")
        raise
    return result


def _vacuum(cursor: Cursor) -> bool:
    """Whether the space is back. The new copy goes to the log, and the file shrinks only as that is emptied."""
    cursor.execute("VACUUM")
    [(blocked, _, _)] = cursor.execute("PRAGMA main.wal_checkpoint(TRUNCATE)").fetchall()
    return not blocked
