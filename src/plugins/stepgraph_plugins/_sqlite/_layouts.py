"""The tables of a store or a cache: how they are recognised, and made."""

from __future__ import annotations

import os
import sqlite3
from sqlite3 import Cursor
from typing import NamedTuple

from stepgraph.errors import StorageError

_VERSION = 1


class Layout(NamedTuple):
    """Its version is kept in a table of its own, with a random name by which another process knows the file."""

    kind: str
    statements: tuple[str, ...]
    langgraphs: frozenset[str] = frozenset()
    """Tables that hold LangGraph's data of this kind, which would seem to have vanished."""

    def exist(self, cursor: Cursor, name: str, path: str) -> bool:
        tables = {table for (table,) in cursor.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if not tables and os.path.isfile(path) and os.path.getsize(path) == 1:
            raise sqlite3.DatabaseError("file is not a database")  # SQLite takes it for an empty one
        if f"stepgraph_{self.kind}_layout" not in tables:
            if self.langgraphs and self.langgraphs <= tables:
                raise StorageError(
                    f"{name} holds LangGraph's {self.kind}, which stepgraph does not read. "
                    "It is unchanged: give stepgraph a file of its own, and copy the items there."
                )
            return False
        [(version,)] = cursor.execute(f"SELECT max(version) FROM stepgraph_{self.kind}_layout").fetchall()
        if version != _VERSION:
            raise StorageError(
                f"The {self.kind} in {name} has layout {version}, but this stepgraph reads layout {_VERSION}. "
                "Upgrade stepgraph."
            )
        return True

    def create(self, cursor: Cursor) -> None:
        cursor.execute(f"CREATE TABLE stepgraph_{self.kind}_layout (version INTEGER NOT NULL, identity TEXT NOT NULL)")
        cursor.execute(f"INSERT INTO stepgraph_{self.kind}_layout VALUES (?, ?)", (_VERSION, os.urandom(16).hex()))
        for statement in self.statements:
            cursor.execute(statement)

    def identity(self, cursor: Cursor) -> str:
        return str(cursor.execute(f"SELECT identity FROM stepgraph_{self.kind}_layout").fetchall()[0][0])
