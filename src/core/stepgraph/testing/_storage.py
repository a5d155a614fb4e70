"""A plain model of the five storage methods, and random calls with which to compare a saver to it."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterator, Mapping
from hashlib import shake_128
from typing import Any

from hypothesis import strategies as st

from stepgraph.errors import ThreadConflictError
from stepgraph.testing._laws import call, expect, raises, require

Records = Mapping[str, bytes | None]
Calls = Callable[..., Any]
"""Calls one of a saver's five methods by name."""

LAST = "~"
_LONG = shake_128().hexdigest(2000)
NAMES = (
    *("", "a", "A", "a ", "ab", "a%", "a_", "a*", "a/b", "../a", "a|b:c", "'\"\\", "1", "01"),
    *("\u00e9", "e\u0301", "\U0001f9ea", "a\x00", "a\x00b", "\ud800", "?", _LONG + "a", _LONG + "b"),
)
"""Thread ids and namespaces that a store may confuse, cut short or refuse."""
KEYS = ("a", "b", "B", "a/1", "a/10", "a/2", "a-1", "a_", "a%", "a0", "10", "9", "}")
"""Keys whose ASCII order differs from their order by locale or number."""

_thread, _ns, _key = st.sampled_from("tu"), st.sampled_from(["", "sub"]), st.sampled_from(KEYS)
_records = st.dictionaries(_key, st.binary(max_size=4) | st.none(), max_size=6)
_write = st.tuples(st.just("write"), _thread, _ns, _records, st.booleans())
_bound = st.sampled_from(["", LAST]) | _key
_any = st.one_of(
    _write,
    st.tuples(st.just("read"), _thread, _ns, _bound, _bound, st.none() | st.integers(0, 3)),
    st.tuples(st.just("stale"), _thread, _ns, _records, st.sampled_from([None, "stale"]), st.booleans()),
    st.tuples(st.just("delete"), _thread),
)
OPERATIONS = st.builds(operator.add, st.lists(_write, max_size=3), st.lists(_any, max_size=8))

_FIRST = ("write", "t", "sub", {"a": b"old", "b": b""})
STAPLES: list[list[tuple[Any, ...]]] = [
    [_FIRST, ("write", "t", "sub", {"a": b"new"}, False)],
    [_FIRST, ("write", "t", "sub", {"a": None, "b": None, "absent": None})],
    [_FIRST, ("write", "t", "", {})],
    [_FIRST, ("stale", "t", "sub", {"a": b"new"}, None, True)],
    [_FIRST, ("stale", "t", "sub", {"a": None}, "stale", False)],
    [("stale", "t", "", {"a": b"new"}, "stale", True)],
    [_FIRST, ("write", "u", "sub", {"a": b"other"}), ("delete", "t"), ("delete", "absent")],
    [_FIRST, ("delete", "t"), ("write", "t", "sub", {"c": b"anew"})],
]
"""Cases that are not left to chance, as a real store allows few random ones."""


class Model:
    """Does each operation to a saver and to a dict, and requires that they agree."""

    def __init__(self, saver: Calls, prefix: str, lines: list[str]) -> None:
        self._saver, self._prefix, self._lines = saver, prefix, lines
        self._heads: dict[str, str] = {}
        self._logs: dict[str, dict[str, dict[str, bytes]]] = {}

    def _call(self, method: str, thread: str, *args: Any) -> Any:
        self._logs.setdefault(thread, {})
        if method in ("write", "delete"):
            self._lines.append(call(method, thread, *args))
        return self._saver(method, self._prefix + thread, *args)

    def write(self, thread: str, ns: str, records: Records, move: bool = True) -> None:
        token = self._heads.get(thread)
        head = f"token{len(self._lines)}" if move or token is None else token
        self._call("write", thread, ns, dict(records), token, head)
        self._heads[thread] = head
        merged = {**self._logs[thread].get(ns, {}), **records}
        self._logs[thread][ns] = {key: data for key, data in merged.items() if data is not None}

    def stale(self, thread: str, ns: str, records: Records, token: str | None, move: bool) -> None:
        if token != self._heads.get(thread):
            self._logs.setdefault(thread, {}).setdefault(ns, {})
            with raises(ThreadConflictError, "A write that expects the wrong token"):
                self._call("write", thread, ns, dict(records), token, "moved" if move or token is None else token)

    def read(self, thread: str, ns: str, start: str = "", stop: str = LAST, limit: int | None = None) -> None:
        rows = [tuple(row) for row in self._call("read", thread, ns, start, stop, limit)]
        wanted = sorted((row for row in self._logs[thread].get(ns, {}).items() if start <= row[0] < stop), reverse=True)
        expect(call("read", thread, ns, start, stop, limit), rows, wanted[:limit])
        require(all(type(data) is bytes for _, data in rows), "read() must give each record's data as bytes.")

    def delete(self, thread: str) -> None:
        self._call("delete", thread)
        self._heads.pop(thread, None)
        self._logs[thread] = {ns: {} for ns in self._logs[thread]}

    def compare(self) -> None:
        """Require that everything the saver shows is as it should be."""
        everything = []
        for thread, logs in self._logs.items():
            expect(call("head", thread), self._call("head", thread), self._heads.get(thread))
            for ns in logs:
                self.read(thread, ns)
            wanted = sorted((thread, ns) for ns, records in logs.items() if records)
            expect(call("logs", thread), self._unprefixed(self._call("logs", thread)), wanted)
            everything += wanted
        ours = [row for row in self._saver("logs", None) if row[0].startswith(self._prefix)]
        expect("logs()", self._unprefixed(ours), sorted(everything))

    def _unprefixed(self, rows: Any) -> list[tuple[str, str]]:
        return sorted((thread.removeprefix(self._prefix), ns) for thread, ns in rows)

    def clear(self) -> None:
        """Leave nothing behind in the store."""
        for thread in self._logs:
            self._saver("delete", self._prefix + thread)


class Slow(Mapping[str, bytes]):
    """Records that take a moment each to fetch, which holds open any gap in a write."""

    def __init__(self, records: Mapping[str, bytes]) -> None:
        self._records = records

    def __getitem__(self, key: str) -> bytes:
        time.sleep(0.002)
        return self._records[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)
