"""Layout 1: the tables, and the statements that use them. Nothing here begins or ends a transaction."""

from __future__ import annotations

import os
import sqlite3
import sys
from collections.abc import Mapping
from itertools import chain
from sqlite3 import Cursor

from stepgraph.errors import StorageError, ThreadConflictError

_LAYOUT = 1
_ROWS_AT_ONCE = 32
# Records keep their rowid. Without one, the data would sit in the index, where a record of over a
# quarter of a page takes a page of its own, and finding a key reads the large records beside it.
_TABLES = {
    "stepgraph_layout": "(version INTEGER NOT NULL)",
    "stepgraph_heads": "(thread BLOB PRIMARY KEY, token TEXT NOT NULL) WITHOUT ROWID",
    "stepgraph_records": "(thread BLOB NOT NULL, ns BLOB NOT NULL, key TEXT NOT NULL, data BLOB NOT NULL,"
    " PRIMARY KEY (thread, ns, key))",
}
_MARK = "substr(token, instr(token || '!', '!') + 1, 1)"
INDEXES = [f"CREATE INDEX IF NOT EXISTS stepgraph_marks ON stepgraph_heads ({_MARK}, token)"]


def _blob(text: str) -> bytearray:
    """SQLite's TEXT cannot hold every Python string.

    ``sqlite3`` binds a bytearray at once. For bytes it first looks for an adapter, which costs more than the copy.
    """
    return bytearray(text, "utf-8", "surrogatepass")


def _text(blob: bytes) -> str:
    if not isinstance(blob, bytes):
        raise sqlite3.DatabaseError("the name of a thread or namespace is damaged")
    return blob.decode("utf-8", "surrogatepass")


def exist(cursor: Cursor, name: str, path: str) -> bool:
    """Whether the tables are there. A database that must be left as it is raises, under this ``name``."""
    tables = {table for (table,) in cursor.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    if not tables and os.path.isfile(path) and os.path.getsize(path) == 1:
        raise sqlite3.DatabaseError("file is not a database")  # SQLite takes it for an empty one, and overwrites it
    if tables.isdisjoint(_TABLES):
        if {"checkpoints", "writes"} <= tables:
            raise StorageError(
                f"{name} holds LangGraph's checkpoints, which stepgraph does not read. "
                "It is unchanged: give stepgraph a file of its own. `stepgraph import` brings its threads there."
            )
        return False
    rows = cursor.execute("SELECT version FROM stepgraph_layout").fetchall() if "stepgraph_layout" in tables else []
    layout = rows[0][0] if rows else None
    if isinstance(layout, int) and layout > _LAYOUT:
        raise StorageError(
            f"{name} has layout {layout}, newer than layout {_LAYOUT} that this stepgraph reads. Upgrade stepgraph."
        )
    if layout != _LAYOUT or not tables.issuperset(_TABLES):
        raise StorageError(f"{name} is damaged: some of stepgraph's tables are missing or unreadable.")
    return True


def create(cursor: Cursor) -> None:
    for table, columns in _TABLES.items():
        cursor.execute(f"CREATE TABLE {table} {columns}")
    cursor.execute("INSERT INTO stepgraph_layout VALUES (?)", (_LAYOUT,))


def head(cursor: Cursor, thread: str) -> str | None:
    rows = cursor.execute("SELECT token FROM stepgraph_heads WHERE thread = ?", (_blob(thread),)).fetchall()
    return str(rows[0][0]) if rows else None


def read(cursor: Cursor, thread: str, ns: str, start: str, stop: str, limit: int | None) -> list[tuple[str, bytes]]:
    return cursor.execute(
        "SELECT key, data FROM stepgraph_records WHERE thread = ? AND ns = ? AND key >= ? AND key < ?"
        " ORDER BY key DESC LIMIT ?",
        (_blob(thread), _blob(ns), start, stop, -1 if limit is None else min(limit, sys.maxsize)),
    ).fetchall()


def logs(cursor: Cursor, thread: str | None) -> list[tuple[str, str]]:
    query = "SELECT DISTINCT thread, ns FROM stepgraph_records"
    asked = (query, ()) if thread is None else (f"{query} WHERE thread = ?", (_blob(thread),))
    return [(_text(name), _text(ns)) for name, ns in cursor.execute(*asked).fetchall()]


def tokens_by_mark(cursor: Cursor, _: None, mark: str, before: str, limit: int) -> list[tuple[str, str]]:
    query = f"SELECT thread, token FROM stepgraph_heads WHERE {_MARK} = ? AND token < ? ORDER BY token DESC LIMIT ?"
    return [(_text(name), token) for name, token in cursor.execute(query, (mark, before, limit)).fetchall()]


def write(
    cursor: Cursor, thread: str, logs: Mapping[str, Mapping[str, bytes | None]], expect: str | None, token: str
) -> None:
    """A conflict is raised before anything has changed, so the transaction can go on with other writes."""
    name = _blob(thread)
    if expect is None:
        cursor.execute("INSERT OR IGNORE INTO stepgraph_heads VALUES (?, ?)", (name, token))
    else:
        cursor.execute("UPDATE stepgraph_heads SET token = ? WHERE thread = ? AND token = ?", (token, name, expect))
    if not cursor.rowcount:
        raise ThreadConflictError(f"Another run changed thread {thread!r} first. Read its state and try again.")
    for ns, records in logs.items():
        space = _blob(ns)
        kept = [
            (name, space, key, bytearray(data) if type(data) is bytes else data)
            for key, data in records.items()
            if data is not None
        ]
        if len(kept) < len(records):
            dropped = [(name, space, key) for key, data in records.items() if data is None]
            cursor.executemany("DELETE FROM stepgraph_records WHERE thread = ? AND ns = ? AND key = ?", dropped)
        # One statement for many rows. Each gives up the GIL, which a busy process is slow to give back.
        for at in range(0, len(kept), _ROWS_AT_ONCE):
            rows = kept[at : at + _ROWS_AT_ONCE]
            query = f"INSERT OR REPLACE INTO stepgraph_records VALUES {','.join(['(?, ?, ?, ?)'] * len(rows))}"
            cursor.execute(query, [*chain.from_iterable(rows)])


def delete(cursor: Cursor, thread: str) -> None:
    cursor.execute("DELETE FROM stepgraph_records WHERE thread = ?", (_blob(thread),))
    cursor.execute("DELETE FROM stepgraph_heads WHERE thread = ?", (_blob(thread),))
