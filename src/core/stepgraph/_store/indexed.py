"""The part of a store that is the same wherever it keeps its items: checking operations, and embedding texts."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple
from warnings import warn

from stepgraph._complaints import StepgraphWarning
from stepgraph._store.embeddings import IndexConfig, ensure_embeddings
from stepgraph._store.filters import compile_filter
from stepgraph._store.ops import ListNamespacesOp, Op, PutOp, Result, SearchOp, validate_op_namespace
from stepgraph._store.paths import get_text_at_path, tokenize_path
from stepgraph._store.store import BaseStore

Vectors = list[list[float]]


class _Batch(NamedTuple):
    """Checked operations, and the texts to embed before any of them is carried out."""

    ops: list[Op]
    texts: list[list[str]]
    documents: list[str]
    queries: list[str]


class IndexedStore(BaseStore):
    """Checks each operation and embeds its texts. A subclass defines ``apply``, and ``aapply`` if it can."""

    index_config: IndexConfig | None = None

    def __init__(self, *, index: IndexConfig | None = None) -> None:
        self.index_config = index or None
        self.embeddings = ensure_embeddings(index.get("embed")) if index else None
        if unknown := set(index or ()) - set(IndexConfig.__annotations__):
            raise ValueError(f"index takes 'embed', 'dims' and 'fields', not {sorted(unknown)}.")
        self._paths = _paths((index or {}).get("fields") or ["$"])

    @abstractmethod
    def apply(self, ops: Sequence[Op], vectors: Sequence[Vectors]) -> list[Result]:
        """Carry out operations that have been checked. A put's value is the store's own copy.

        ``vectors[i]`` belongs to ``ops[i]``: one for each indexed text of a put, one for a query, or none.
        """

    async def aapply(self, ops: Sequence[Op], vectors: Sequence[Vectors]) -> list[Result]:
        """``apply``, without blocking the event loop."""
        from asyncio import to_thread

        return await to_thread(self.apply, ops, vectors)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        batch, model = self._prepare(ops), self.embeddings
        documents = model.embed_documents(batch.documents) if model and batch.documents else []
        queries = [model.embed_query(query) for query in batch.queries] if model else []
        return self.apply(batch.ops, self._vectors(batch, documents, queries))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        batch, model = self._prepare(ops), self.embeddings
        documents = await model.aembed_documents(batch.documents) if model and batch.documents else []
        queries = [await model.aembed_query(query) for query in batch.queries] if model else []
        return await self.aapply(batch.ops, self._vectors(batch, documents, queries))

    def _prepare(self, given: Iterable[Op]) -> _Batch:
        ops = [self._checked(op) for op in given]
        if self.embeddings is None:
            if any(op.index if isinstance(op, PutOp) else getattr(op, "query", None) for op in ops):
                advice = f"Build it with {type(self).__name__}(index={{'embed': ...}})."
                warn_caller(f"This store embeds nothing, so query= and index= have no effect. {advice}")
            return _Batch(ops, [[] for _ in ops], [], [])
        texts = [self._texts(op) for op in ops]
        documents = {text: None for op, some in zip(ops, texts, strict=True) if isinstance(op, PutOp) for text in some}
        queries = {op.query: None for op in ops if isinstance(op, SearchOp) and op.query}
        return _Batch(ops, texts, list(documents), list(queries))

    def _checked(self, op: Op) -> Op:
        """The operation, with its own copy of any value, or an error if it cannot be carried out."""
        if not isinstance(op, Op):
            raise ValueError(f"A batch takes GetOp, PutOp, SearchOp and ListNamespacesOp, not {op!r}.")
        validate_op_namespace(op)
        for name in ("limit", "offset", "max_depth"):
            if (getattr(op, name, None) or 0) < 0:
                raise ValueError(f"{name} must not be negative, but is {getattr(op, name)}.")
        if isinstance(op, SearchOp):
            compile_filter(op.filter)
        for condition in op.match_conditions or () if isinstance(op, ListNamespacesOp) else ():
            condition.matches(())
        if not isinstance(op, PutOp) or op.value is None:
            return op
        if op.ttl is not None and not self.supports_ttl:
            raise NotImplementedError(f"Items in {type(self).__name__} never expire. Leave out ttl.")
        if not isinstance(op.value, Mapping):
            raise TypeError(f"The value of {op.key!r} must be a dict, not a {type(op.value).__name__}. Wrap it in one.")
        return op._replace(value=self._copy(op.key, op.value))

    def _copy(self, key: str, value: Mapping[str, Any]) -> dict[str, Any]:
        return deepcopy(dict(value))

    def _texts(self, op: Op) -> list[str]:
        if isinstance(op, PutOp) and op.value is not None:
            paths = self._paths if op.index is None else _paths(op.index or [])
            return [text for path in paths for text in get_text_at_path(op.value, path)]
        return [op.query] if isinstance(op, SearchOp) and op.query else []

    def _vectors(self, batch: _Batch, documents: Vectors, queries: Vectors) -> list[Vectors]:
        of_document, of_query = self._by_text(batch.documents, documents), self._by_text(batch.queries, queries)
        return [
            [(of_document if isinstance(op, PutOp) else of_query)[text] for text in texts]
            for op, texts in zip(batch.ops, batch.texts, strict=True)
        ]

    def _by_text(self, texts: list[str], given: Vectors) -> dict[str, list[float]]:
        if len(given) != len(texts):
            raise ValueError(f"The embedding function must give a vector a text: {len(given)} for {len(texts)}.")
        vectors = [list(map(float, vector)) for vector in given]
        self._check_vectors(vectors)
        return dict(zip(texts, vectors, strict=True))

    def _check_vectors(self, vectors: Vectors) -> None:
        if fault := self._wrong_length(vectors):
            warn_caller(fault)

    def _wrong_length(self, vectors: Vectors) -> str | None:
        dims = (self.index_config or {}).get("dims")
        sizes = {len(vector) for vector in vectors} - {dims}
        return f"The index says dims={dims}, but a vector has {min(sizes)} numbers." if dims and sizes else None


def warn_caller(message: str) -> None:
    """Warn at the line that called the store, however many of its methods lie between."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warn(message, StepgraphWarning, stacklevel=level)


def _paths(fields: list[str]) -> list[list[str]]:
    if isinstance(fields, str):
        raise TypeError(f"The fields to embed are a list of paths: write [{fields!r}].")
    return [tokenize_path(field) for field in fields]
