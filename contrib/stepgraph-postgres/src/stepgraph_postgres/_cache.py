"""A cache in PostgreSQL. Namespaces and names are kept as digests, so they may be any text of any length."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any

from stepgraph.cache.base import BaseCache, FullKey, Namespace
from stepgraph_postgres._connected import Conn, Connected
from stepgraph_postgres._finding import for_query
from stepgraph_postgres._link import Link, Rows, Statement
from stepgraph_postgres._schemas import Layout
from stepgraph_postgres._steps import Steps, drive

Pairs = Mapping[FullKey, tuple[bytes, int | None]]

_LAYOUT = Layout(
    "cache",
    (
        "CREATE TABLE {schema}.stepgraph_cache (namespace bytea, name bytea, expires_at timestamptz,"
        " value bytea NOT NULL, PRIMARY KEY (namespace, name))",
        "CREATE INDEX ON {schema}.stepgraph_cache (expires_at) WHERE expires_at IS NOT NULL",
    ),
)
_GET = """
    SELECT place, value FROM unnest(%b::bytea[], %b::bytea[]) WITH ORDINALITY AS asked (namespace, name, place)
    JOIN {0}.stepgraph_cache USING (namespace, name) WHERE expires_at IS NULL OR expires_at > statement_timestamp()"""
# Each write also removes up to 100 more expired results than it adds, so the table needs no sweeper.
_SET = """
    WITH given AS (
        SELECT * FROM unnest(%b::bytea[], %b::bytea[], %b::float8[], %b::bytea[]) AS _ (namespace, name, seconds, value)
    ), swept AS (
        DELETE FROM {0}.stepgraph_cache WHERE (namespace, name) IN (
            SELECT namespace, name FROM {0}.stepgraph_cache
            WHERE expires_at <= statement_timestamp() AND (namespace, name) NOT IN (SELECT namespace, name FROM given)
            LIMIT %b + 100 FOR UPDATE SKIP LOCKED)
    )
    INSERT INTO {0}.stepgraph_cache
    SELECT namespace, name, statement_timestamp() + make_interval(secs => seconds), value FROM given ORDER BY 1, 2
    ON CONFLICT (namespace, name) DO UPDATE SET expires_at = excluded.expires_at, value = excluded.value RETURNING 1"""
_CLEAR = "WITH gone AS (DELETE FROM {0}.stepgraph_cache WHERE %b OR namespace = ANY (%b::bytea[])) SELECT 1"
_LONGEST_LIFE = 1e11
"""In seconds: over 3,000 years, which PostgreSQL's dates can hold."""


def _digest(labels: Iterable[str]) -> bytes:
    return sha256(json.dumps(list(labels)).encode()).digest()


def _places(keys: Iterable[FullKey]) -> tuple[list[bytes], list[bytes]]:
    return [_digest(namespace) for namespace, _ in keys], [_digest([name]) for _, name in keys]


class PostgresCache(Connected, BaseCache[bytes]):
    """Keeps nodes' results in PostgreSQL, by the server's clock. It takes the options of ``PostgresSaver``."""

    def __init__(
        self, conn: Conn, *, schema: str | None = None, max_connections: int = 10, reconnect_timeout: float = 30.0
    ) -> None:
        super().__init__(conn, schema=schema, max_connections=max_connections, reconnect_timeout=reconnect_timeout)
        self._found: str | None = None

    def setup(self) -> None:
        drive(self._prepare(self._sync))

    def opener(self) -> Callable[[], Any]:
        """Connects as this cache does, so it holds the password."""
        return self._opener(lambda: drive(self._prepare(self._sync)))

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, bytes]:
        return drive(self._get(self._sync, keys))

    def set(self, pairs: Pairs, /) -> None:
        drive(self._set(self._sync, pairs))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        drive(self._clear(self._sync, namespaces))

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, bytes]:
        return await self._await(self._get, keys)

    async def aset(self, pairs: Pairs, /) -> None:
        await self._await(self._set, pairs)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._await(self._clear, namespaces)

    def _prepare(self, link: Link) -> Steps[str]:
        self._found = self._found or (yield from _LAYOUT.prepare(link, self._schema))
        return self._found

    def _run(self, link: Link, query: str, *values: Any) -> Steps[Rows]:
        schema = for_query((yield from self._prepare(link)))
        return (yield from link.run("the cache", Statement(query.format(schema), values, changes=query != _GET)))

    def _get(self, link: Link, keys: Sequence[FullKey]) -> Steps[dict[FullKey, bytes]]:
        asked = list(keys)
        return {asked[place - 1]: value for place, value in (yield from self._run(link, _GET, *_places(asked)))}

    def _set(self, link: Link, pairs: Pairs) -> Steps[None]:
        for key, (value, _) in pairs.items():
            if not isinstance(value, bytes):
                raise TypeError(f"This cache holds bytes, but the value of {key!r} is a {type(value).__name__}.")
        lives = [None if ttl is None else float(min(ttl, _LONGEST_LIFE)) for _, ttl in pairs.values()]
        yield from self._run(link, _SET, *_places(pairs), lives, [value for value, _ in pairs.values()], len(pairs))

    def _clear(self, link: Link, namespaces: Sequence[Namespace] | None) -> Steps[None]:
        yield from self._run(link, _CLEAR, namespaces is None, list(map(_digest, namespaces or ())))
