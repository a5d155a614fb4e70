"""The store's tables, and the statements that change them. Times are microseconds since 1970."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from sqlite3 import Cursor
from time import time_ns
from typing import Any

from stepgraph.store.base import PutOp
from stepgraph_plugins._sqlite._file import packed
from stepgraph_plugins._sqlite._layouts import Layout
from stepgraph_plugins.stores.sqlite._vectors import as_bytes

NEVER = 2**63 - 1
"""When an item with no time to live expires."""

LAYOUT = Layout(
    "store",
    (
        "CREATE TABLE stepgraph_store_items (id INTEGER PRIMARY KEY, namespace BLOB NOT NULL, key BLOB NOT NULL,"
        " created INTEGER NOT NULL, updated INTEGER NOT NULL, life INTEGER, expires INTEGER NOT NULL,"
        " value TEXT NOT NULL, UNIQUE (namespace, key))",
        # A search is ordered and paged from this alone, without reading the items that it passes over.
        "CREATE INDEX stepgraph_store_order ON stepgraph_store_items (namespace, updated, expires)",
        "CREATE INDEX stepgraph_store_expiry ON stepgraph_store_items (expires) WHERE life IS NOT NULL",
        "CREATE TABLE stepgraph_store_vectors (item INTEGER PRIMARY KEY, dims INTEGER NOT NULL, data BLOB NOT NULL)",
        "CREATE TRIGGER stepgraph_store_deleted AFTER DELETE ON stepgraph_store_items"
        " BEGIN DELETE FROM stepgraph_store_vectors WHERE item = old.id; END",
    ),
    langgraphs=frozenset({"store", "store_migrations"}),
)


def now() -> int:
    return time_ns() // 1000


def as_text(value: Any) -> str:
    """JSON. A lone surrogate, which SQLite's text cannot hold, becomes the escape that JSON has for it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace").decode()


def put(cursor: Cursor, op: PutOp, vectors: Sequence[Sequence[float]]) -> None:
    """Replace or delete an item. A new row is made each time, so ids rise in the order of the puts."""
    place, moment = (packed(op.namespace), packed([op.key])), now()
    query = "SELECT created FROM stepgraph_store_items WHERE namespace = ? AND key = ? AND expires > ?"
    [(created,)] = cursor.execute(query, (*place, moment)).fetchall() or [(moment,)]
    cursor.execute("DELETE FROM stepgraph_store_items WHERE namespace = ? AND key = ?", place)
    if op.value is None:
        return
    life = None if op.ttl is None else round(op.ttl * 60e6)
    row = (*place, created, moment, life, NEVER if life is None else moment + life, as_text(op.value))
    cursor.execute("INSERT INTO stepgraph_store_items VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)
    if vectors:
        indexed = (cursor.lastrowid, len(vectors[0]), as_bytes(vectors))
        cursor.execute("INSERT INTO stepgraph_store_vectors VALUES (?, ?, ?)", indexed)


def renew(cursor: Cursor, places: Iterable[tuple[bytes, bytes]]) -> None:
    """Start these items' time to live again."""
    cursor.executemany(
        "UPDATE stepgraph_store_items SET expires = ? + life WHERE namespace = ? AND key = ? AND life IS NOT NULL",
        [(now(), *place) for place in places],
    )


def sweep(cursor: Cursor, most: int) -> int:
    """Delete up to that many expired items, and say how many."""
    expired = "SELECT id FROM stepgraph_store_items WHERE life IS NOT NULL AND expires <= ? LIMIT ?"
    return cursor.execute(f"DELETE FROM stepgraph_store_items WHERE id IN ({expired})", (now(), most)).rowcount
