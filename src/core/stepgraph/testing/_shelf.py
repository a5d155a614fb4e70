"""The corner of a store that one law works in, and the samples that the laws of stores use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

from stepgraph.store.base import IndexConfig, Op, PutOp
from stepgraph.testing._graphs import Runner

Labels = str | tuple[str, ...]
"""A namespace below the shelf's own label. Text is split at its spaces."""

VALUES: list[dict[str, Any]] = [
    {"text": " \u00e9\U0001f9ea'\"\\\n", "digits": "01", "date": "2020-01-01T00:00:00", "a.b": "", "": "$x"},
    {"int": 2**53 + 1, "float": 0.1 + 0.2, "whole": 1.0, "true": True, "false": False, "null": None},
    {"nested": {"list": [1, [2, {}], {"a": []}]}},
    {},
]
FILTERED: dict[str, dict[str, Any]] = {
    "p": {"n": 9, "kind": "cat", "on": True, "owner": {"name": "Ann", "age": 30}, "tags": ["x", "y"]},
    "q": {"n": 10, "kind": "Cat", "on": False, "owner": {"name": "Bo"}, "tags": ["x"]},
    "r": {"n": 10.5, "kind": "cat", "it's": "100%"},
    "s": {"n": 0, "kind": "dog"},
}
FILTERS: list[tuple[dict[str, Any] | None, str]] = [
    (None, "pqrs"),
    ({"kind": "cat"}, "pr"),
    ({"kind": "cat", "n": 9}, "p"),
    ({"kind": "c%"}, ""),
    ({"it's": "100%"}, "r"),
    ({"n": 0}, "s"),
    ({"on": False}, "q"),
    ({"absent": "x"}, ""),
    ({"owner": {"name": "Ann"}}, "p"),
    ({"tags": ["x"]}, "q"),
    ({"n": {"$eq": 10}}, "q"),
    ({"kind": {"$ne": "cat"}}, "qs"),
    ({"n": {"$gt": 9}}, "qr"),
    ({"n": {"$lt": 10}}, "ps"),
    ({"n": {"$gte": 9, "$lte": 10}}, "pq"),
]
"""Each filter, with the keys of ``FILTERED`` that pass it."""
LISTED = ("b x", "a y x", "ab", "a", "a x", "a xx", "a y z")
LISTINGS: list[tuple[dict[str, Any], list[str]]] = [
    ({}, ["a", "a x", "a xx", "a y x", "a y z", "ab", "b x"]),
    ({"prefix": "a"}, ["a", "a x", "a xx", "a y x", "a y z"]),
    ({"prefix": "* x"}, ["a x", "b x"]),
    ({"suffix": ("x",)}, ["a x", "a y x", "b x"]),
    ({"prefix": "a", "suffix": ("y", "*")}, ["a y x", "a y z"]),
    ({"max_depth": 2}, ["a", "ab", "b"]),
    ({"max_depth": 2, "limit": 1, "offset": 1}, ["ab"]),
    ({"max_depth": 3, "suffix": ("z",)}, ["a y"]),
]
"""Options of ``list_namespaces``, with what they give of ``LISTED``. The shelf's label counts toward the depth."""


def _count_letters(texts: list[str]) -> list[list[float]]:
    return [[float(text.split().count(letter)) for letter in "xyz"] for text in texts]


INDEX: IndexConfig = {"dims": 3, "embed": _count_letters, "fields": ["text"]}


class Shelf:
    """Calls a store below a first label that nobody else uses."""

    def __init__(self, store: Any, run: Runner | None = None, root: str = "") -> None:
        self._store, self._run = store, run or Runner(False, {})
        self.root = root or f"conformance-{uuid4().hex}"
        self._used: set[tuple[tuple[str, ...], str]] = set()

    def at(self, labels: Labels) -> tuple[str, ...]:
        """The whole namespace."""
        return (self.root, *(labels.split() if isinstance(labels, str) else labels))

    def batch(self, ops: Sequence[Op]) -> Any:
        self._used.update((op.namespace, op.key) for op in ops if isinstance(op, PutOp))
        return self._run(self._store, "batch", iter(ops))

    def put(self, labels: Labels, key: str, value: Any, **options: Any) -> None:
        """Put the value or, if it is None, delete the item."""
        if value is None:
            self._run(self._store, "delete", self.at(labels), key)
        else:
            self._run(self._store, "put", self.at(labels), key, value, **options)
            self._used.add((self.at(labels), key))

    def item(self, labels: Labels, key: str, **options: Any) -> Any:
        return self._run(self._store, "get", self.at(labels), key, **options)

    def value(self, labels: Labels, key: str) -> Any:
        found = self.item(labels, key)
        return None if found is None else found.value

    def search(self, labels: Labels = "", *, limit: int = 100, **options: Any) -> Any:
        return self._run(self._store, "search", self.at(labels), limit=limit, **options)

    def keys(self, labels: Labels = "", **options: Any) -> list[str]:
        """What a search finds, sorted, as a store may give items in any order."""
        return sorted(item.key for item in self.search(labels, **options))

    def ranked(self, labels: Labels, **options: Any) -> list[tuple[str, float]]:
        """Keys and scores. A store may give items that have no vector after the others, or leave them out."""
        found = list(self.search(labels, **options))
        while found and found[-1].score is None:
            found.pop()
        return [(item.key, item.score and round(float(item.score), 2)) for item in found]

    def namespaces(self, prefix: Labels = "", **options: Any) -> list[Any]:
        """Each as text, unless it is not the tuple that it should be."""
        found = self._run(self._store, "list_namespaces", prefix=self.at(prefix), **options)
        return [" ".join(labels[1:]) if isinstance(labels, tuple) else labels for labels in found]

    def clear(self) -> None:
        self._store.batch([PutOp(namespace, key, None) for namespace, key in self._used])


@contextmanager
def shelf_in(store: Any, run: Runner | None = None) -> Iterator[Shelf]:
    """A new shelf, which is emptied afterwards."""
    shelf = Shelf(store, run)
    try:
        yield shelf
    finally:
        with suppress(Exception):  # it must not hide what the law found
            shelf.clear()
