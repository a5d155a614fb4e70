"""Search by meaning, through the pgvector extension."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil, sqrt
from typing import Any

from stepgraph.errors import StorageError
from stepgraph_postgres._finding import create, for_query, quoted
from stepgraph_postgres._link import Link, Statement
from stepgraph_postgres._steps import Steps
from stepgraph_postgres._store.conditions import Query
from stepgraph_postgres._store.tables import numbers

OPTIONS = ("ann_index_config", "distance_type")
"""What an index takes here, beyond what every store's does."""

_DISTANCES = {"cosine": ("<=>", "cosine"), "l2": ("<->", "l2"), "inner_product": ("<#>", "ip")}
"""Each one's operator, and its name among pgvector's operator classes."""
_SETTINGS = {"flat": {}, "hnsw": {"m": "m", "ef_construction": "ef_construction"}, "ivfflat": {"nlist": "lists"}}
"""For each kind of index, its settings and pgvector's names for them."""
_MOST_CANDIDATES = 1000
"""The most that pgvector's HNSW index gives in one scan."""
_TRIES = 5

_LOOK = """
    SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector'), to_regnamespace('public') IS NOT NULL,
        (SELECT convert_to(nspname, 'UTF8') FROM pg_extension JOIN pg_namespace ON pg_namespace.oid = extnamespace
            WHERE extname = 'vector'),
        (SELECT convert_to(typname || '(' || atttypmod || ')', 'UTF8') FROM pg_attribute
            JOIN pg_type ON pg_type.oid = atttypid WHERE attrelid = to_regclass(%s) AND attname = 'embedding'),
        to_regclass(%s) IS NOT NULL"""


def _one_of(name: str, given: Any, choices: Any) -> str:
    if given not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {given!r}.")
    return str(given)


def _count(name: str, given: Any) -> int:
    if type(given) is not int or given < 1:
        raise ValueError(f"In PostgreSQL, the index needs {name!r} to be a whole number from 1 up, not {given!r}.")
    return given


class Vectors:
    """The table of vectors, and its index if one is asked for."""

    def __init__(self, index: Mapping[str, Any]) -> None:
        settings = dict(index.get("ann_index_config") or {})
        self._distance = _one_of("distance_type", index.get("distance_type", "cosine"), _DISTANCES)
        self._type = _one_of("vector_type", settings.pop("vector_type", "vector"), ("vector", "halfvec"))
        self._column = f"{self._type}({_count('dims', index.get('dims'))})"
        self._kind = _one_of("kind", settings.pop("kind", "hnsw" if settings else "flat"), _SETTINGS)
        known = _SETTINGS[self._kind]
        if unknown := sorted(settings.keys() - known):
            raise ValueError(f"An index of kind {self._kind!r} has no setting {unknown[0]!r}.")
        self._settings = {known[name]: _count(name, value) for name, value in settings.items()}
        self._index = f"stepgraph_store_{self._kind}_{self._distance}"
        self._extension = ""
        """The schema that pgvector is in, which need not be on the search_path."""

    def prepare(self, link: Link, name: str) -> Steps[None]:
        """Make what is missing of the extension, the table and the index, in the schema of that name."""
        schema = quoted(name)
        look = Statement(_LOOK, (f"{schema}.stepgraph_store_vectors", f"{schema}.{self._index}"))
        for tries_left in reversed(range(_TRIES)):
            [(available, has_public, home, column, has_index)] = yield from link.run("setup", look)
            self._check(name, available or home, column and column.decode())
            self._extension = home.decode() if home else "public" if has_public else name
            commands = [] if home else [f"CREATE EXTENSION vector SCHEMA {quoted(self._extension)}"]
            commands += [] if column else self._table(schema)
            commands += [] if has_index or self._kind == "flat" else [self._approximate_index(schema)]
            if not commands:
                return
            yield from create(link, commands, last_try=not tries_left)

    def _check(self, schema: str, available: object, column: str | None) -> None:
        if not available:
            raise StorageError(
                "Search by meaning needs the pgvector extension, which this PostgreSQL server lacks. "
                "Install it there, or open the store without index=."
            )
        if column and column != self._column:
            raise StorageError(
                f"The store in the PostgreSQL schema {schema!r} holds each embedding as {column}, but its index says "
                f"{self._column}. To change the model, drop the table stepgraph_store_vectors and put the items again."
            )

    def _table(self, schema: str) -> list[str]:
        return [
            f"CREATE TABLE {schema}.stepgraph_store_vectors (item bigint NOT NULL REFERENCES"
            f" {schema}.stepgraph_store_items ON DELETE CASCADE,"
            f" embedding {quoted(self._extension)}.{self._column} NOT NULL)",
            f"CREATE INDEX ON {schema}.stepgraph_store_vectors (item)",
        ]

    def _approximate_index(self, schema: str) -> str:
        operators = f"{quoted(self._extension)}.{self._type}_{_DISTANCES[self._distance][1]}_ops"
        settings = ", ".join(f"{name} = {value}" for name, value in self._settings.items())
        command = f"CREATE INDEX {self._index} ON {schema}.stepgraph_store_vectors USING {self._kind}"
        return f"{command} (embedding {operators})" + (f" WITH ({settings})" if settings else "")

    def candidates(self, wanted: int) -> int | None:
        """How many vectors to ask of the approximate index for that many items, or None if it cannot serve."""
        count = max(100, wanted * 4)  # an item may have several vectors, and a filter may reject some
        return None if self._kind == "flat" or count > _MOST_CANDIDATES else count

    def scores(self, query: Query, schema: str, where: str, vector: Sequence[float], candidates: int | None) -> str:
        """SQL that gives ``(item, score)`` for the items that meet a condition, from all vectors or the nearest."""
        home = for_query(self._extension)
        target = query.bind(f"[{numbers(vector)}]", f"{home}.{self._type}")
        rows = (
            f"SELECT item, embedding OPERATOR({home}.{_DISTANCES[self._distance][0]}) {target} AS distance"
            f" FROM {schema}.stepgraph_store_vectors JOIN {schema}.stepgraph_store_items ON id = item WHERE {where}"
        )
        if candidates:
            probes = ceil(sqrt(self._settings.get("lists", 100)))
            setting, effort = ("hnsw.ef_search", candidates) if self._kind == "hnsw" else ("ivfflat.probes", probes)
            # The subquery runs once, before the scan, and its setting ends with the transaction.
            rows += f" AND (SELECT set_config('{setting}', '{effort}', true)) IS NOT NULL ORDER BY 2 LIMIT {candidates}"
        # A vector of zeros has no cosine.
        score = "1 - coalesce(nullif(min(distance), 'NaN'), 1)" if self._distance == "cosine" else "0 - min(distance)"
        return f"SELECT item, {score} AS score FROM ({rows}) AS near GROUP BY item"
