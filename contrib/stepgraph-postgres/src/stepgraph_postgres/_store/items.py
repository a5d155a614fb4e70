"""Carries out a batch, for sync and async callers alike: its reads, and then its writes as one transaction."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from stepgraph.store.base import GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchItem, SearchOp
from stepgraph_postgres._finding import for_query
from stepgraph_postgres._link import Link, Rows, Statement
from stepgraph_postgres._steps import Steps
from stepgraph_postgres._store.conditions import Query, all_of
from stepgraph_postgres._store.tables import LAYOUT, as_json, check_names, puts_as_json
from stepgraph_postgres._store.vectors import Vectors

_SWEPT_BY_A_WRITE = 100
_SWEPT_AT_ONCE = 5000
_EPOCH = datetime.fromtimestamp(0, UTC)

# Text comes back as UTF-8 and times as intervals, so that neither depends on the session's settings.
_COLUMNS = (
    "id, life IS NOT NULL, convert_to(to_json(namespace)::text, 'UTF8'), convert_to(key, 'UTF8'),"
    " convert_to(value, 'UTF8'), created_at - 'epoch', updated_at - 'epoch'"
)
# An item that is locked is being written or renewed already.
_RENEW = """
    UPDATE {0}.stepgraph_store_items SET expires_at = statement_timestamp() + life WHERE id IN (
        SELECT id FROM {0}.stepgraph_store_items WHERE id = ANY (%s::bigint[]) FOR NO KEY UPDATE SKIP LOCKED
    ) RETURNING 1"""


class Items:
    """The tables in one schema, which the first call finds and every later one names."""

    def __init__(self, schema: str | None, vectors: Vectors | None, omits_expired: bool) -> None:
        self._asked, self._vectors, self._omits_expired = schema, vectors, omits_expired
        self._alive = "(expires_at IS NULL OR expires_at > statement_timestamp())" if omits_expired else "true"
        self._name = self._schema = ""

    def setup(self, link: Link) -> Steps[str]:
        """Find or make the tables, and give the name of their schema."""
        if not self._name:
            name = yield from LAYOUT.prepare(link, self._asked)
            if self._vectors:
                yield from self._vectors.prepare(link, name)
            self._schema, self._name = for_query(name), name
        return self._name

    def apply(self, link: Link, ops: Sequence[Op], vectors: Sequence[list[list[float]]]) -> Steps[list[Result]]:
        """See ``IndexedStore.apply``."""
        puts = [(op, some) for op, some in zip(ops, vectors, strict=True) if isinstance(op, PutOp)]
        writes, to_renew, results = puts_as_json(puts), set[int](), list[Result]()
        yield from self.setup(link)
        got = yield from self._get(link, [op for op in ops if isinstance(op, GetOp)])
        for op, some in zip(ops, vectors, strict=True):
            if isinstance(op, GetOp):
                row = got.get((op.namespace, op.key))
                results.append(Item(**_fields(row, op, to_renew)) if row else None)
            elif isinstance(op, SearchOp):
                rows = yield from (self._rank(link, op, some[0]) if some else self._newest(link, op))
                results.append([SearchItem(**_fields(row, op, to_renew), score=row[-1]) for row in rows])
            else:
                results.append((yield from self._list(link, op)) if isinstance(op, ListNamespacesOp) else None)
        if to_renew:
            yield from link.run("the store", Statement(_RENEW.format(self._schema), [list(to_renew)], changes=True))
        if puts:  # they sweep a little too, so that the table does not grow for want of a sweeper
            yield from self._write(link, writes, len(puts) + _SWEPT_BY_A_WRITE if self._omits_expired else 0)
        return results

    def sweep(self, link: Link) -> Steps[int]:
        """Delete every expired item, and say how many."""
        yield from self.setup(link)
        total = 0
        while count := (yield from self._write(link, "[]", _SWEPT_AT_ONCE)):
            total += count
        return total

    def _write(self, link: Link, puts: str, sweep: int) -> Steps[int]:
        query = f"SELECT {self._schema}.stepgraph_store_write(%s::jsonb, %s::bigint)"
        return int((yield from link.run("the store", Statement(query, (puts, sweep), changes=True)))[0][0])

    def _get(self, link: Link, ops: Sequence[GetOp]) -> Steps[dict[tuple[tuple[str, ...], str], tuple[Any, ...]]]:
        if not (asked := list({(op.namespace, op.key) for op in ops})):
            return {}
        check_names(name for namespace, key in asked for name in (*namespace, key))
        # LIMIT keeps the planner from joining the whole table, as it guesses that the list is long.
        query = (
            f"SELECT found.*, at FROM jsonb_to_recordset(%s::jsonb) AS _ (at int, labels text[], name text), LATERAL ("
            f"SELECT {_COLUMNS} FROM {self._schema}.stepgraph_store_items"
            f" WHERE namespace = labels AND key = name AND {self._alive} LIMIT 1) AS found"
        )
        given = as_json([{"at": at, "labels": labels, "name": key} for at, (labels, key) in enumerate(asked)])
        return {asked[row[-1]]: row for row in (yield from link.run("the store", Statement(query, [given])))}

    def _where(self, query: Query, op: SearchOp) -> str:
        return all_of([query.below(op.namespace_prefix), self._alive, query.passes(op.filter)])

    def _newest(self, link: Link, op: SearchOp) -> Steps[Rows]:
        query, table, order = Query(), f"{self._schema}.stepgraph_store_items", "ORDER BY updated_at DESC, id DESC"
        page = f"SELECT * FROM {table} WHERE {self._where(query, op)} {order} {_page(op)}"
        text = f"SELECT {_COLUMNS}, NULL FROM ({page}) AS page {order}"
        return (yield from link.run("the store", Statement(text, query.values)))

    def _rank(self, link: Link, op: SearchOp, vector: list[float]) -> Steps[Rows]:
        """An approximate index picks its vectors before the filter applies, so a short page is made again exactly."""
        assert self._vectors is not None
        for candidates in dict.fromkeys([self._vectors.candidates(op.offset + op.limit), None]):
            query, order = Query(), "ORDER BY score DESC, item"
            scores = self._vectors.scores(query, self._schema, self._where(query, op), vector, candidates)
            page = f"({scores} {order} {_page(op)}) AS page JOIN {self._schema}.stepgraph_store_items ON id = item"
            text = f"SELECT {_COLUMNS}, score FROM {page} {order}"
            rows = yield from link.run("the store", Statement(text, query.values))
            if len(rows) == op.limit:
                break
        return rows

    def _list(self, link: Link, op: ListNamespacesOp) -> Steps[list[tuple[str, ...]]]:
        query = Query()
        where = all_of([self._alive, *map(query.meets, op.match_conditions or ())])
        labels = "namespace" if op.max_depth is None else f"namespace[1:{min(int(op.max_depth), 10_000)}]"
        page = f"SELECT DISTINCT {labels} AS labels FROM {self._schema}.stepgraph_store_items WHERE {where} ORDER BY 1"
        text = f"SELECT convert_to(to_json(labels)::text, 'UTF8') FROM ({page} {_page(op)}) AS page ORDER BY labels"
        rows = yield from link.run("the store", Statement(text, query.values))
        return [tuple(json.loads(found)) for (found,) in rows]


def _page(op: SearchOp | ListNamespacesOp) -> str:
    return f"LIMIT {op.limit:d} OFFSET {op.offset:d}"


def _fields(row: tuple[Any, ...], op: GetOp | SearchOp, to_renew: set[int]) -> dict[str, Any]:
    item, expires, namespace, key, value, *_ = row
    created: timedelta = row[5]
    updated: timedelta = row[6]
    if expires and op.refresh_ttl:
        to_renew.add(item)
    return {
        "namespace": tuple(json.loads(namespace)),
        "key": key.decode(),
        "value": json.loads(value),
        "created_at": _EPOCH + created,
        "updated_at": _EPOCH + updated,
    }
