"""A checkpointer in one SQLite file, which threads and processes can share."""

from __future__ import annotations

import os
import sqlite3
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from threading import Lock
from typing import Any, Self, TypeVar

from stepgraph import hookimpl
from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.errors import StorageError, ThreadConflictError

T = TypeVar("T")

_LAYOUT = 1
_PATIENCE = 60.0
"""Seconds to wait for another process's write."""
_TABLES = {
    "stepgraph_layout": "(version INTEGER NOT NULL)",
    "stepgraph_heads": "(thread BLOB PRIMARY KEY, token TEXT NOT NULL) WITHOUT ROWID",
    "stepgraph_records": "(thread BLOB NOT NULL, ns BLOB NOT NULL, key TEXT NOT NULL, data BLOB NOT NULL,"
    " PRIMARY KEY (thread, ns, key))",
}


def _blob(text: str) -> bytes:
    """SQLite's TEXT cannot hold every Python string."""
    return text.encode("utf-8", "surrogatepass")


def _text(blob: bytes) -> str:
    if not isinstance(blob, bytes):
        raise sqlite3.DatabaseError("the name of a thread or namespace is damaged")
    return blob.decode("utf-8", "surrogatepass")


def _connect(path: str | os.PathLike[str]) -> sqlite3.Connection:
    try:
        return sqlite3.connect(path, timeout=_PATIENCE, check_same_thread=False, isolation_level=None)
    except sqlite3.Error as error:
        raise StorageError(f"Cannot open {os.fspath(path)!r}: {error}. Does its folder exist?") from error


class SqliteSaver(BaseCheckpointSaver):
    """Every write is synced to disk before it returns.

    A connection of your own needs ``check_same_thread=False``, and stays yours to close.
    """

    def __init__(self, conn: sqlite3.Connection) -> None:
        if not isinstance(conn, sqlite3.Connection):
            raise TypeError(f"SqliteSaver takes an sqlite3.Connection, not {conn!r}. For a path, use from_conn_string.")
        self.conn: Any = conn
        self._db = conn
        self._lock = Lock()
        self._ready = self._owned = False
        self._name = "the SQLite database"

    @classmethod
    def _open(cls, path: str | os.PathLike[str]) -> Self:
        saver = cls(_connect(path))
        saver._owned, saver._name = True, repr(os.fspath(path))
        return saver

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        """``sqlite:///relative.db``, ``sqlite:////absolute.db`` or ``sqlite:///:memory:``."""
        _, found, path = url.partition(":///")
        if not (found and path) or options:
            raise ValueError("A SQLite URL is sqlite:///relative.db or sqlite:////absolute.db, and takes no options.")
        return cls._open(path)

    @classmethod
    @contextmanager
    def from_conn_string(cls, conn_string: str | os.PathLike[str]) -> Iterator[Self]:
        """Open a file, or ``":memory:"``, for the length of a ``with`` block."""
        with cls._open(conn_string) as saver:
            yield saver

    def setup(self) -> Any:
        self._use(None, lambda cursor: None, writing=True)

    def close(self) -> None:
        if self._owned:
            with self._lock:
                self._db.close()

    def _use(self, thread: str | None, work: Callable[[sqlite3.Cursor], T], *, writing: bool = False) -> T | None:
        """Reading changes nothing in a file that does not have our tables yet, and gives None."""
        with self._lock:
            try:
                cursor = self._db.cursor()
                cursor.row_factory = None
                if not (self._ready or writing or self._inspect(cursor)):
                    return None
                if self._db.in_transaction and (writing or not self._ready):
                    self._db.commit()  # the connection's owner left one open
                if not self._ready:
                    self._prepare(cursor)
                return self._transact(cursor, work) if writing else work(cursor)
            except (sqlite3.Error, UnicodeDecodeError) as error:
                what = "" if thread is None else f" for thread {thread!r}"
                hint = " Connect with check_same_thread=False." if "same thread" in str(error) else ""
                raise StorageError(f"Cannot use {self._name}{what}: {error}.{hint}") from error

    def _transact(self, cursor: sqlite3.Cursor, work: Callable[[sqlite3.Cursor], T]) -> T:
        try:
            cursor.execute("BEGIN IMMEDIATE")
            result = work(cursor)
            cursor.execute("COMMIT")
        except BaseException:
            if self._db.in_transaction:
                cursor.execute("ROLLBACK")
            raise
        return result

    def _prepare(self, cursor: sqlite3.Cursor) -> None:
        """Look before anything is changed: a file that is not ours must be left as it is."""
        exists = self._inspect(cursor)
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                cursor.execute("PRAGMA journal_mode=WAL").fetchall()
                break
            except sqlite3.OperationalError as error:
                # SQLite does not wait here when several processes switch a new file at once.
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        cursor.execute("PRAGMA synchronous=FULL")
        if not exists:
            self._transact(cursor, self._create)
        self._ready = True

    def _inspect(self, cursor: sqlite3.Cursor) -> bool:
        tables = {name for (name,) in cursor.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        path = not tables and cursor.execute("PRAGMA database_list").fetchall()[0][2]
        if path and os.path.getsize(path) == 1:  # SQLite takes such a file for an empty one, and overwrites it
            raise sqlite3.DatabaseError("file is not a database")
        if tables.isdisjoint(_TABLES):
            if {"checkpoints", "writes"} <= tables:
                raise StorageError(
                    f"{self._name} holds LangGraph's checkpoints, which stepgraph does not read. "
                    "It is unchanged: give stepgraph a file of its own."
                )
            return False
        layout = "stepgraph_layout" in tables and cursor.execute("SELECT version FROM stepgraph_layout").fetchone()
        if layout and isinstance(layout[0], int) and layout[0] > _LAYOUT:
            raise StorageError(
                f"{self._name} has layout {layout[0]}, newer than layout {_LAYOUT} that this stepgraph reads. "
                "Upgrade stepgraph."
            )
        if layout != (_LAYOUT,) or not tables.issuperset(_TABLES):
            raise StorageError(f"{self._name} is damaged: some of stepgraph's tables are missing or unreadable.")
        return True

    def _create(self, cursor: sqlite3.Cursor) -> None:
        if not self._inspect(cursor):  # another process may have got here first
            for name, columns in _TABLES.items():
                cursor.execute(f"CREATE TABLE {name} {columns}")
            cursor.execute("INSERT INTO stepgraph_layout VALUES (?)", (_LAYOUT,))

    def _rows(self, thread: str | None, query: str, *values: Any) -> list[Any]:
        return self._use(thread, lambda cursor: cursor.execute(query, values).fetchall()) or []

    def head(self, thread: str) -> str | None:
        rows = self._rows(thread, "SELECT token FROM stepgraph_heads WHERE thread = ?", _blob(thread))
        return str(rows[0][0]) if rows else None

    def read(self, thread: str, ns: str, start: str, stop: str, limit: int | None) -> Sequence[tuple[str, bytes]]:
        query = (
            "SELECT key, data FROM stepgraph_records WHERE thread = ? AND ns = ? AND key >= ? AND key < ?"
            " ORDER BY key DESC LIMIT ?"
        )
        return self._rows(
            thread, query, _blob(thread), _blob(ns), start, stop, -1 if limit is None else min(limit, sys.maxsize)
        )

    def write(self, thread: str, ns: str, records: Mapping[str, bytes | None], expect: str | None, head: str) -> None:
        name, space = _blob(thread), _blob(ns)

        def work(cursor: sqlite3.Cursor) -> None:
            if expect is None:
                cursor.execute("INSERT OR IGNORE INTO stepgraph_heads VALUES (?, ?)", (name, head))
            else:
                cursor.execute(
                    "UPDATE stepgraph_heads SET token = ? WHERE thread = ? AND token = ?", (head, name, expect)
                )
            if not cursor.rowcount:
                raise ThreadConflictError(f"Another run changed thread {thread!r} first. Read its state and try again.")
            for key, data in records.items():
                if data is None:
                    cursor.execute(
                        "DELETE FROM stepgraph_records WHERE thread = ? AND ns = ? AND key = ?", (name, space, key)
                    )
                else:
                    cursor.execute(
                        "INSERT OR REPLACE INTO stepgraph_records VALUES (?, ?, ?, ?)", (name, space, key, data)
                    )

        self._use(thread, work, writing=True)

    def logs(self, thread: str | None = None) -> Sequence[tuple[str, str]]:
        query = "SELECT DISTINCT thread, ns FROM stepgraph_records"
        asked = (query, ()) if thread is None else (f"{query} WHERE thread = ?", (_blob(thread),))

        def work(cursor: sqlite3.Cursor) -> list[tuple[str, str]]:
            return [(_text(name), _text(ns)) for name, ns in cursor.execute(*asked).fetchall()]

        return self._use(thread, work) or []

    def delete(self, thread: str) -> None:
        def work(cursor: sqlite3.Cursor) -> None:
            cursor.execute("DELETE FROM stepgraph_records WHERE thread = ?", (_blob(thread),))
            cursor.execute("DELETE FROM stepgraph_heads WHERE thread = ?", (_blob(thread),))

        self._use(thread, work, writing=True)


class _Done:
    """The result of work that is already done, for callers that await it."""

    def __await__(self) -> Iterator[None]:
        return iter(())


class AsyncSqliteSaver(SqliteSaver):
    """``SqliteSaver`` as async programs build it. Either class serves sync and async graphs.

    Given an aiosqlite connection, it opens that connection's file a second time for itself.
    """

    def __init__(self, conn: Any) -> None:
        if isinstance(conn, sqlite3.Connection):
            super().__init__(conn)
            return
        super().__init__(_connect(_file_of(conn)))
        self.conn, self._owned = conn, True

    def __del__(self) -> None:
        if getattr(self, "_owned", False):
            self._db.close()

    @classmethod
    @asynccontextmanager
    async def from_conn_string(cls, conn_string: str | os.PathLike[str]) -> AsyncIterator[Self]:  # type: ignore[override]
        """Open a file, or ``":memory:"``, for the length of an ``async with`` block."""
        async with cls._open(conn_string) as saver:
            yield saver

    def setup(self) -> Any:
        super().setup()
        return _Done()


def _file_of(conn: Any) -> str:
    """The path behind an aiosqlite connection, which only its connector knows without an await."""
    if not hasattr(conn, "_connector"):
        raise TypeError(f"AsyncSqliteSaver takes an aiosqlite or sqlite3 connection, not {conn!r}.")
    probe = conn._connector()
    try:
        return str(probe.execute("PRAGMA database_list").fetchone()[2] or ":memory:")
    finally:
        probe.close()


@hookimpl
def stepgraph_checkpointers() -> dict[str, type]:
    return {"sqlite": SqliteSaver, "aiosqlite": AsyncSqliteSaver}
