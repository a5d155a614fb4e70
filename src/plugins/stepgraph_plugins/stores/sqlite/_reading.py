"""Gets, searches and listings."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from sqlite3 import Cursor, DatabaseError
from typing import Any, NamedTuple

from stepgraph.store.base import GetOp, Item, ListNamespacesOp, Op, Result, SearchItem, SearchOp, compile_filter
from stepgraph_plugins._sqlite._connections import plain_cursor
from stepgraph_plugins._sqlite._file import packed, unpacked
from stepgraph_plugins.stores.sqlite._tables import as_text
from stepgraph_plugins.stores.sqlite._vectors import rank

_EPOCH = datetime.fromtimestamp(0, UTC)
_ROW = "SELECT namespace, key, created, updated, life, value FROM stepgraph_store_items WHERE "
_AFTER = b"\xff"
"""Sorts after every packed label."""
_MOST_SIEVES = 8
_SIDES = {"$eq": "<>", "$gt": ">", "$gte": ">", "$lt": "<", "$lte": "<"}


class _Row(NamedTuple):
    namespace: bytes
    key: bytes
    created: int
    updated: int
    life: int | None
    value: Any


class Reader:
    """Reads the items that expire after ``horizon``. It notes in ``to_renew`` those whose time starts again."""

    def __init__(self, cursor: Cursor, horizon: int) -> None:
        self._cursor, self._horizon = cursor, horizon
        self.to_renew: set[tuple[bytes, bytes]] = set()

    def read(self, op: Op, vectors: Sequence[Sequence[float]]) -> Result:
        """The operation's result. A put has none."""
        if isinstance(op, GetOp):
            place = packed(op.namespace), packed([op.key])
            row = self._row("namespace = ? AND key = ? AND expires > ?", *place, self._horizon)
            return Item(**self._fields(row, op)) if row else None
        if isinstance(op, SearchOp):
            return self._search(op, vectors[0] if vectors else None)
        if isinstance(op, ListNamespacesOp):
            return list(islice(self._namespaces(op), op.offset, op.offset + op.limit))
        return None

    def _row(self, condition: str, *values: Any) -> _Row | None:
        for row in map(_Row._make, self._cursor.execute(_ROW + condition, values).fetchall()):
            try:
                return row._replace(value=json.loads(row.value))
            except ValueError:
                where = f"{unpacked(row.key)[0]!r} in {unpacked(row.namespace)}"
                raise DatabaseError(f"the item {where} is damaged; put it again, or delete it") from None
        return None

    def _fields(self, row: _Row, op: GetOp | SearchOp) -> dict[str, Any]:
        if op.refresh_ttl and row.life is not None:
            self.to_renew.add((row.namespace, row.key))
        return {
            "namespace": unpacked(row.namespace),
            "key": unpacked(row.key)[0],
            "value": row.value,
            "created_at": _EPOCH + timedelta(microseconds=row.created),
            "updated_at": _EPOCH + timedelta(microseconds=row.updated),
        }

    def _search(self, op: SearchOp, query: Sequence[float] | None) -> list[SearchItem]:
        """SQL narrows and orders the candidates, and the filter that all stores share has the last word."""
        passes, skipped = compile_filter(op.filter), 0 if op.filter else op.offset
        with closing(plain_cursor(self._cursor.connection)) as scan:
            candidates = islice(self._candidates(scan, op, query), skipped, None)
            rows = ((self._row("id = ?", item), score) for item, score in candidates)
            found = ((row, score) for row, score in rows if row and passes(row.value))
            page = islice(found, op.offset - skipped, op.offset - skipped + op.limit)
            return [SearchItem(**self._fields(row, op), score=score) for row, score in page]

    def _candidates(self, scan: Cursor, op: SearchOp, query: Sequence[float] | None) -> Iterable[tuple[int, Any]]:
        prefix, sieves = packed(op.namespace_prefix), list(islice(_sieves(op.filter or {}), _MOST_SIEVES))
        where = " AND ".join(["namespace >= ? AND namespace < ? AND expires > ?", *(test for test, _ in sieves)])
        values = (prefix, prefix + _AFTER, self._horizon, *(value for _, value in sieves))
        if query is not None:
            tables = "stepgraph_store_items CROSS JOIN stepgraph_store_vectors ON item = id"
            return rank(query, scan.execute(f"SELECT id, dims, data FROM {tables} WHERE {where}", values))
        newest = f"SELECT id, NULL FROM stepgraph_store_items WHERE {where} ORDER BY updated DESC, id DESC LIMIT ?"
        return scan.execute(newest, (*values, -1 if op.filter else op.offset + op.limit))

    def _namespaces(self, op: ListNamespacesOp) -> Iterator[tuple[str, ...]]:
        """Leaps from each namespace to the next, so the cost does not grow with the items in them."""
        rules = op.match_conditions or ()
        fixed = (packed(takewhile("*".__ne__, rule.path)) for rule in rules if rule.match_type == "prefix")
        start = prefix = max(fixed, key=len, default=b"")
        query = (
            "SELECT namespace FROM stepgraph_store_items WHERE namespace >= ? AND namespace < ? AND expires > ?"
            " ORDER BY namespace LIMIT 1"
        )
        while rows := self._cursor.execute(query, (start, prefix + _AFTER, self._horizon)).fetchall():
            labels, start = unpacked(rows[0][0]), rows[0][0] + b"\0"
            if all(rule.matches(labels) for rule in rules):
                yield labels[: op.max_depth]
                if op.max_depth is not None and len(labels) >= op.max_depth:
                    start = packed(labels[: op.max_depth]) + _AFTER


def _sieves(wanted: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """SQL tests, each with its parameter, that spare decoding most of the items which a filter rejects.

    They never reject an item that it passes: a number's bounds are loose, and text may be a number.
    """
    for name, part in wanted.items():
        is_plain = name.isascii() and name.isidentifier()
        for operator, operand in (part if isinstance(part, dict) else {"$eq": part}).items():
            if operator == "$eq" and isinstance(operand, str):
                yield "instr(value, ?)", as_text(operand)
            elif is_plain and isinstance(operand, int | float) and abs(operand) < 1e300:
                field, slack = f"json_extract(value, '$.{name}')", abs(operand) * 1e-9 + 1e-9
                for side in _SIDES.get(operator, ""):
                    # SQLite takes any text to be greater than any number.
                    test = f"{field} > ?" if side == ">" else f"({field} < ? OR {field} >= '')"
                    yield test, operand - slack if side == ">" else operand + slack
