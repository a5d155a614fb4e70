"""A plain model of the five storage methods, and random calls with which to compare a saver to it."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from hypothesis import strategies as st

from stepgraph.errors import ThreadConflictError
from stepgraph.testing._graphs import Runner
from stepgraph.testing._laws import call, expect, raises, require
from stepgraph.testing._shared import EVERYDAY_NAMES, RARE_NAMES

Records = Mapping[str, bytes | None]
Calls = Callable[..., Any]
"""Calls one of a saver's five methods by name."""

LAST = "~"
NAMES = (*EVERYDAY_NAMES, *RARE_NAMES)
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
    [_FIRST, ("stale", "t", "sub", {}, "stale", True)],
    [_FIRST, ("stale", "t", "", {"a": b"new"}, None, True)],
    [("stale", "t", "", {"a": b"new"}, "stale", True)],
    [_FIRST, ("write", "u", "sub", {"a": b"other"}), ("delete", "t"), ("delete", "absent")],
    [_FIRST, ("delete", "t"), ("write", "t", "sub", {"c": b"anew"})],
]
"""Cases that are not left to chance, as a real store allows few random ones."""


def method(saver: Any, run: Runner, name: str, *args: Any, **options: Any) -> Any:
    """One of the five methods or, in the async half of the suite, its native twin if it has one."""
    return run(saver, name, *args, **options) if hasattr(saver, f"a{name}") else getattr(saver, name)(*args, **options)


def unused(run: Runner) -> str:
    """The id of a new thread."""
    return str(run.thread()["configurable"]["thread_id"])


def near_misses(token: str) -> Iterator[str]:
    """Tokens that differ from this one in one character, in case or in length."""
    for at, char in enumerate(token):
        yield f"{token[:at]}{'1' if char == '0' else '0'}{token[at + 1 :]}"
    others = {
        token.upper(),
        token.lower(),
        token.partition("!")[0],
        token[:-1],
        token[1:],
        token.partition(".")[0],
        f"{token}0",
        f"0{token}",
    }
    yield from sorted(others - {token})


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

    def offer(self, thread: str, ns: str, records: Records) -> None:
        """A write that the saver may refuse with an error, as long as it changes nothing then."""
        self._logs.setdefault(thread, {}).setdefault(ns, {})
        with suppress(Exception):
            self.write(thread, ns, records)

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
        for thread, logs in self._logs.items():
            expect(call("head", thread), self._call("head", thread), self._heads.get(thread))
            for ns in logs:
                self.read(thread, ns)
            self.compare_logs(thread)
        self.compare_logs(None)

    def compare_logs(self, thread: str | None) -> None:
        """Require the same of ``logs``, for one thread or for all."""
        if thread is None:
            rows = [row for row in self._saver("logs", None) if row[0].startswith(self._prefix)]
        else:
            rows = self._call("logs", thread)
        names = self._logs if thread is None else [thread]
        wanted = sorted((name, ns) for name in names for ns, records in self._logs[name].items() if records)
        found = sorted((name.removeprefix(self._prefix), ns) for name, ns in rows)
        expect("logs()" if thread is None else call("logs", thread), found, wanted)

    def compare_index(self) -> None:
        """Require that ``tokens_by_mark`` has every thread. The model's tokens have no mark."""
        rows = self._saver("tokens_by_mark", "", f"token{LAST}", 5000)
        found = [(name.removeprefix(self._prefix), token) for name, token in rows if name.startswith(self._prefix)]
        expect("tokens_by_mark('', ..., 5000), sorted,", sorted(found), sorted(self._heads.items()))

    def clear(self) -> None:
        """Leave nothing behind in the store."""
        for thread in self._logs:
            self._saver("delete", self._prefix + thread)


class Slow(Mapping[str, bytes]):
    """Records that take a moment each to fetch, which holds open any gap in a write."""

    def __init__(self, records: Mapping[str, bytes], every: int = 1) -> None:
        self._records, self._slow = records, set(list(records)[::every])

    def _hold_up(self) -> None:
        time.sleep(0.002)

    def __getitem__(self, key: str) -> bytes:
        if key in self._slow:
            self._hold_up()
        return self._records[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)


class Tripwire(Slow):
    """Records that call ``trip`` when one of them is fetched."""

    def __init__(self, records: Mapping[str, bytes], key: str, trip: Callable[[], object]) -> None:
        self._records, self._slow, self._trip = records, {key}, trip

    def _hold_up(self) -> None:
        self._trip()
