"""A store that lasts as long as the process."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from datetime import UTC, datetime
from math import hypot, inf
from operator import mul
from threading import Lock
from typing import Any, NamedTuple, TypeVar
from warnings import warn

from stepgraph import hookimpl
from stepgraph.errors import StepgraphWarning
from stepgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    ensure_embeddings,
    get_text_at_path,
    tokenize_path,
    validate_op_namespace,
)
from stepgraph_plugins.stores.filters import has_fields

T = TypeVar("T")
Vector = tuple[float, ...]


class _Entry(NamedTuple):
    item: Item
    vectors: list[Vector]


class _Batch(NamedTuple):
    """Checked operations, and the texts to embed before any of them is carried out."""

    ops: list[Op]
    texts_of_put: dict[int, list[str]]
    documents: list[str]
    queries: list[str]


class InMemoryStore(BaseStore):
    """Holds copies of its values, so editing one changes nothing until it is put again.

    With ``index``, a search ranks items by the cosine between the query and their closest text.
    A batch is all or nothing, and its reads see the store as it was before its writes.
    """

    def __init__(self, *, index: IndexConfig | None = None) -> None:
        self.index_config = index or None
        self.embeddings = ensure_embeddings(index.get("embed")) if index else None
        if unknown := set(index or ()) - set(IndexConfig.__annotations__):
            raise ValueError(f"index takes 'embed', 'dims' and 'fields', not {sorted(unknown)}.")
        self._paths = _paths((index or {}).get("fields") or ["$"])
        self._lock = Lock()
        self._held: dict[tuple[str, ...], dict[str, _Entry]] = {}

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        batch, model = self._prepare(ops), self.embeddings
        documents = model.embed_documents(batch.documents) if model and batch.documents else []
        queries = [model.embed_query(query) for query in batch.queries] if model else []
        return self._apply(batch, documents, queries)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        batch, model = self._prepare(ops), self.embeddings
        documents = await model.aembed_documents(batch.documents) if model and batch.documents else []
        queries = [await model.aembed_query(query) for query in batch.queries] if model else []
        return self._apply(batch, documents, queries)

    def _prepare(self, given: Iterable[Op]) -> _Batch:
        ops = [_checked(op) for op in given]
        puts = {at: op for at, op in enumerate(ops) if isinstance(op, PutOp) and op.value is not None}
        queries = list(dict.fromkeys(op.query for op in ops if isinstance(op, SearchOp) and op.query))
        if self.embeddings is None:
            if queries or any(op.index for op in puts.values()):
                message = "This store embeds nothing, so query= and index= have no effect"
                warn(f"{message}. Build it with InMemoryStore(index={{'embed': ...}}).", StepgraphWarning, stacklevel=5)
            return _Batch(ops, {}, [], [])
        texts = {at: self._texts(op) for at, op in puts.items()}
        return _Batch(ops, texts, list(dict.fromkeys(text for some in texts.values() for text in some)), queries)

    def _texts(self, op: PutOp) -> list[str]:
        paths = self._paths if op.index is None else _paths(op.index or [])
        return [text for path in paths for text in get_text_at_path(op.value, path)]

    def _units(self, texts: list[str], vectors: Sequence[Sequence[float]]) -> dict[str, Vector]:
        """Each text's vector at length one, so that a cosine is a dot product."""
        if len(vectors) != len(texts):
            raise ValueError(f"The embedding function must give a vector a text: {len(vectors)} for {len(texts)}.")
        dims = (self.index_config or {}).get("dims")
        if dims and (sizes := {len(vector) for vector in vectors} - {dims}):
            warn(f"The index says dims={dims}, but a vector has {min(sizes)} numbers.", StepgraphWarning, stacklevel=5)
        return dict(zip(texts, map(_unit, vectors), strict=True))

    def _apply(self, batch: _Batch, documents: list[list[float]], queries: list[list[float]]) -> list[Result]:
        of_document, of_query = self._units(batch.documents, documents), self._units(batch.queries, queries)
        with self._lock:
            results = [self._read(op, of_query) for op in batch.ops]
            for at, op in enumerate(batch.ops):
                if isinstance(op, PutOp):
                    self._write(op, [of_document[text] for text in batch.texts_of_put.get(at, ())])
        return results

    def _read(self, op: Op, of_query: Mapping[str, Vector]) -> Result:
        if isinstance(op, GetOp):
            entry = self._held.get(op.namespace, {}).get(op.key)
            return Item(**_fields(entry.item)) if entry else None
        if isinstance(op, SearchOp):
            return self._search(op, of_query.get(op.query or ""))
        if isinstance(op, ListNamespacesOp):
            found = (name for name in self._held if all(_meets(name, rule) for rule in op.match_conditions or ()))
            return _page(sorted({name[: op.max_depth] for name in found}), op)
        return None

    def _search(self, op: SearchOp, query: Vector | None) -> list[SearchItem]:
        passes, depth = has_fields(op.filter or {}), len(op.namespace_prefix)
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


def _checked(op: Op) -> Op:
    """The operation, with its own copy of any value, or an error if it cannot be carried out."""
    if not isinstance(op, Op):
        raise ValueError(f"A batch takes GetOp, PutOp, SearchOp and ListNamespacesOp, not {op!r}.")
    validate_op_namespace(op)
    for name in ("limit", "offset", "max_depth"):
        if (getattr(op, name, None) or 0) < 0:
            raise ValueError(f"{name} must not be negative, but is {getattr(op, name)}.")
    if not isinstance(op, PutOp) or op.value is None:
        return op
    if op.ttl is not None:
        raise NotImplementedError("Items in InMemoryStore never expire. Leave out ttl.")
    if not isinstance(op.value, Mapping):
        raise TypeError(f"The value of {op.key!r} must be a dict, not a {type(op.value).__name__}. Wrap it in one.")
    return op._replace(value=deepcopy(dict(op.value)))


def _paths(fields: list[str]) -> list[list[str]]:
    if isinstance(fields, str):
        raise TypeError(f"The fields to embed are a list of paths: write [{fields!r}].")
    return [tokenize_path(field) for field in fields]


def _fields(item: Item) -> dict[str, Any]:
    return vars(item) | {"value": deepcopy(item.value)}


def _page(found: list[T], op: SearchOp | ListNamespacesOp) -> list[T]:
    return found[op.offset : op.offset + op.limit]


def _meets(namespace: tuple[str, ...], rule: MatchCondition) -> bool:
    if rule.match_type not in ("prefix", "suffix"):
        raise ValueError(f"match_type must be 'prefix' or 'suffix', not {rule.match_type!r}.")
    step = 1 if rule.match_type == "prefix" else -1
    pairs = zip(rule.path[::step], namespace[::step], strict=False)
    return len(namespace) >= len(rule.path) and all(wanted in ("*", label) for wanted, label in pairs)


def _unit(vector: Sequence[float]) -> Vector:
    length = hypot(*vector) or 1.0
    return tuple(float(number) / length for number in vector)


def _cosine(query: Vector, document: Vector) -> float:
    if len(query) != len(document):
        raise ValueError(f"The query's vector has {len(query)} numbers, but a stored one has {len(document)}.")
    return float(sum(map(mul, query, document)))


@hookimpl
def stepgraph_stores() -> dict[str, type]:
    return {"memory": InMemoryStore}
