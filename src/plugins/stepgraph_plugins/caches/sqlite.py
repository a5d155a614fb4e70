"""A cache in a SQLite file, which threads and processes can share."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from sqlite3 import Cursor
from time import time
from typing import Any, Self

from stepgraph import hookimpl
from stepgraph.cache.base import BaseCache, FullKey, Namespace
from stepgraph_plugins._sqlite import _forks
from stepgraph_plugins._sqlite._address import Address, of_path, of_url
from stepgraph_plugins._sqlite._connections import Opened
from stepgraph_plugins._sqlite._file import InFile, packed, uri_of
from stepgraph_plugins._sqlite._layouts import Layout

_SWEPT = 100
"""Each write removes this many expired results more than it adds, at most, so that none takes long."""


class SqliteCache(InFile, BaseCache[bytes]):
    """``path`` is a path, a ``file:`` URI or ``":memory:"``. The file may also hold a saver and a store."""

    _layout = Layout(
        "cache",
        (
            "CREATE TABLE stepgraph_cache (namespace BLOB NOT NULL, name BLOB NOT NULL, expires REAL,"
            " value BLOB NOT NULL, PRIMARY KEY (namespace, name))",
            "CREATE INDEX stepgraph_cache_expiry ON stepgraph_cache (expires) WHERE expires IS NOT NULL",
        ),
    )

    def __init__(self, *, path: str | os.PathLike[str]) -> None:
        address, self._options = of_path(path), {}
        with _forks.no_fork:
            self._hold(Opened(address, address.connect(), exposed=False), address)

    @classmethod
    def _open(cls, address: Address, **options: Any) -> Self:
        return cls(path=uri_of(address), **options)

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        """``sqlite:///relative.db`` or ``sqlite:////absolute.db``, with the saver's options."""
        return cls._open(of_url(url, options))

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, bytes]:
        return self._database.look(_get, keys) or {}

    def set(self, mapping: Mapping[FullKey, tuple[bytes, int | None]]) -> None:
        for key, (value, _) in mapping.items():
            if not isinstance(value, bytes):
                raise TypeError(f"This cache holds bytes, but the value of {key!r} is a {type(value).__name__}.")
        if mapping:
            self._database.change(None, _set, mapping)

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self._database.change(None, _clear, namespaces)


def _place(key: FullKey) -> tuple[bytes, bytes]:
    return packed(key[0]), packed([key[1]])


def _get(cursor: Cursor, keys: Sequence[FullKey]) -> dict[FullKey, bytes]:
    query = "SELECT value FROM stepgraph_cache WHERE namespace = ? AND name = ? AND (expires IS NULL OR expires > ?)"
    return {key: value for key in keys for (value,) in cursor.execute(query, (*_place(key), time())).fetchall()}


def _set(cursor: Cursor, pairs: Mapping[FullKey, tuple[bytes, int | None]]) -> None:
    now = time()
    cursor.execute(
        "DELETE FROM stepgraph_cache WHERE rowid IN (SELECT rowid FROM stepgraph_cache WHERE expires <= ? LIMIT ?)",
        (now, len(pairs) + _SWEPT),
    )
    rows = [(*_place(key), None if ttl is None else now + ttl, value) for key, (value, ttl) in pairs.items()]
    cursor.executemany("INSERT OR REPLACE INTO stepgraph_cache VALUES (?, ?, ?, ?)", rows)


def _clear(cursor: Cursor, namespaces: Sequence[Namespace] | None) -> None:
    if namespaces is None:
        cursor.execute("DELETE FROM stepgraph_cache")
    else:
        cursor.executemany("DELETE FROM stepgraph_cache WHERE namespace = ?", [(packed(one),) for one in namespaces])


@hookimpl
def stepgraph_caches() -> dict[str, type]:
    return {"sqlite": SqliteCache, "aiosqlite": SqliteCache}
