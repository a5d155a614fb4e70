"""Whose connection a plugin uses: one that it was lent, or one that it opened."""

from __future__ import annotations

import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from stepgraph_plugins._sqlite._address import PATIENCE, Address

T = TypeVar("T")


class Holder(ABC):
    """Holds a connection. Its callers take turns."""

    path = ""
    """The file's real path, or "" for a database in memory."""
    owned = False
    """Whether the file and the connection are the plugin's to tune."""
    timeout = PATIENCE
    _conn: object = None

    def shares_with(self, other: Holder) -> bool:
        """Whether both hold one connection, as a saver and a store may."""
        return self._conn is other._conn is not None

    @abstractmethod
    def call(self, work: Callable[..., T], *args: Any) -> T:
        """``work(connection, *args)``, on a thread that may use the connection."""

    @abstractmethod
    def expose(self) -> Any:
        """The connection as the user knows it."""

    @abstractmethod
    def before_fork(self) -> bool:
        """Close what can be opened again. False if a child would inherit a transaction in progress."""

    def in_child(self) -> None:
        """Forget the parent's threads."""

    def close(self) -> None:
        """Close what was opened here."""


def plain_cursor(conn: sqlite3.Connection) -> sqlite3.Cursor:
    """A cursor that gives tuples, whatever the connection's row factory."""
    cursor = conn.cursor()
    cursor.row_factory = None
    return cursor


def path_of(conn: sqlite3.Connection) -> str:
    """The real path of the connection's file, or "" if it has none or will not say."""
    with suppress(sqlite3.Error):
        if path := plain_cursor(conn).execute("PRAGMA database_list").fetchall()[0][2]:
            return os.path.realpath(os.fsdecode(path))
    return ""


def is_mid_transaction(conn: sqlite3.Connection) -> bool:
    """Whether a transaction has read or written anything. With ``autocommit=False`` an empty one is always open."""
    try:
        if conn.in_transaction:
            conn.execute("PRAGMA main.wal_checkpoint(PASSIVE)").fetchall()  # refused as "locked" in just that case
    except sqlite3.OperationalError as error:
        return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_LOCKED
    except sqlite3.Error as error:
        return "closed" not in str(error)
    return False


class Lent(Holder):
    """The user's ``sqlite3`` connection, which stays open."""

    def __init__(self, conn: sqlite3.Connection) -> None:
        self._conn: sqlite3.Connection = conn
        self.path = path_of(conn)

    def call(self, work: Callable[..., T], *args: Any) -> T:
        return work(self._conn, *args)

    def expose(self) -> sqlite3.Connection:
        return self._conn

    def before_fork(self) -> bool:
        return not is_mid_transaction(self._conn)


class Opened(Holder):
    """The plugin's own connection. It is closed for a fork, and each process then opens another."""

    owned = True

    def __init__(self, address: Address, conn: sqlite3.Connection, exposed: bool) -> None:
        self._address, self.path, self.timeout = address, address.path, address.timeout
        self._conn: sqlite3.Connection | None = conn
        self._exposed, self._closed = exposed, False

    def _connection(self) -> sqlite3.Connection:
        if self._conn is None:
            if self._closed:
                raise sqlite3.ProgrammingError("it is closed")
            self._conn = self._address.connect()
        return self._conn

    def call(self, work: Callable[..., T], *args: Any) -> T:
        return work(self._connection(), *args)

    def expose(self) -> sqlite3.Connection:
        self._exposed = True  # the user may keep it, so only close() closes it from now on
        return self._connection()

    def before_fork(self) -> bool:
        if self._conn is not None and is_mid_transaction(self._conn):
            return False
        if self._conn is not None and self.path and not (self._exposed or self._closed):
            self._conn.close()
            self._conn = None
        return True

    def close(self) -> None:
        self._closed = True
        if self._conn is not None:
            self._conn.close()

    def __del__(self) -> None:
        if not self._exposed:
            self.close()
