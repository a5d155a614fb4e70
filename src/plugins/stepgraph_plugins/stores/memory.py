"""A store that lasts as long as the process."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from datetime import UTC, datetime
from math import hypot, inf
from operator import mul
from threading import Lock
from typing import Any, NamedTuple, TypeVar

from stepgraph import hookimpl
from stepgraph.store.base import (
    GetOp,
    IndexConfig,
    IndexedStore,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    compile_filter,
)

T = TypeVar("T")
Vector = tuple[float, ...]


class _Entry(NamedTuple):
    item: Item
    vectors: list[Vector]


class InMemoryStore(IndexedStore):
    """Holds copies of its values, so editing one changes nothing until it is put again.

    With ``index``, a search ranks items by the cosine between the query and their closest text.
    A batch is all or nothing, and its reads see the store as it was before its writes.
    """

    def __init__(self, *, index: IndexConfig | None = None) -> None:
        super().__init__(index=index)
        self._lock = Lock()
        self._held: dict[tuple[str, ...], dict[str, _Entry]] = {}

    def apply(self, ops: Sequence[Op], vectors: Sequence[list[list[float]]]) -> list[Result]:
        steps = [(op, list(map(_unit, some))) for op, some in zip(ops, vectors, strict=True)]
        with self._lock:
            results = [self._read(*step) for step in steps]
            for op, units in steps:
                if isinstance(op, PutOp):
                    self._write(op, units)
        return results

    async def aapply(self, ops: Sequence[Op], vectors: Sequence[list[list[float]]]) -> list[Result]:
        return self.apply(ops, vectors)

    def _read(self, op: Op, vectors: list[Vector]) -> Result:
        if isinstance(op, GetOp):
            entry = self._held.get(op.namespace, {}).get(op.key)
            return Item(**_fields(entry.item)) if entry else None
        if isinstance(op, SearchOp):
            return self._search(op, vectors[0] if vectors else None)
        if isinstance(op, ListNamespacesOp):
            found = (name for name in self._held if all(rule.matches(name) for rule in op.match_conditions or ()))
            return _page(sorted({name[: op.max_depth] for name in found}), op)
        return None

    def _search(self, op: SearchOp, query: Vector | None) -> list[SearchItem]:
        passes, depth = compile_filter(op.filter), len(op.namespace_prefix)
        found = [
            (entry.item, max((_cosine(query, vector) for vector in entry.vectors), default=None) if query else None)
            for namespace, entries in self._held.items()
            if namespace[:depth] == op.namespace_prefix
            for entry in entries.values()
            if passes(entry.item.value)
        ]
        found.sort(key=lambda pair: inf if pair[1] is None else -pair[1])
        return [SearchItem(**_fields(item), score=score) for item, score in _page(found, op)]

    def _write(self, op: PutOp, vectors: list[Vector]) -> None:
        entries = self._held.setdefault(op.namespace, {})
        if op.value is None:
            entries.pop(op.key, None)
        else:
            now = datetime.now(UTC)
            created = entries[op.key].item.created_at if op.key in entries else now
            item = Item(namespace=op.namespace, key=op.key, value=dict(op.value), created_at=created, updated_at=now)
            entries[op.key] = _Entry(item, vectors)
        if not entries:
            del self._held[op.namespace]


def _fields(item: Item) -> dict[str, Any]:
    return vars(item) | {"value": deepcopy(item.value)}


def _page(found: list[T], op: SearchOp | ListNamespacesOp) -> list[T]:
    return found[op.offset : op.offset + op.limit]


def _unit(vector: Sequence[float]) -> Vector:
    """The vector at length one, so that a cosine is a dot product."""
    length = hypot(*vector) or 1.0
    return tuple(float(number) / length for number in vector)


def _cosine(query: Vector, document: Vector) -> float:
    if len(query) != len(document):
        raise ValueError(f"The query's vector has {len(query)} numbers, but a stored one has {len(document)}.")
    return float(sum(map(mul, query, document)))


@hookimpl
def stepgraph_stores() -> dict[str, type]:
    return {"memory": InMemoryStore}
