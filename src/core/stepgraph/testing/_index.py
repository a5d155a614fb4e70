"""The laws of a saver's optional index, ``tokens_by_mark``."""

from __future__ import annotations

from contextlib import suppress
from typing import Any
from uuid import uuid4

from stepgraph._storage.listing import has_index
from stepgraph.errors import ThreadConflictError
from stepgraph.testing._graphs import GraphLaws, Runner, chain, logs
from stepgraph.testing._laws import call, expect, inapplicable, law
from stepgraph.testing._storage import LAST, NAMES, method
from stepgraph.types import Command, interrupt

_MARKS = ("", "F", "P", "D", "L")
_ENDS = ("9", "10", "a.1", "a-2", "a0", "B", "b")
"""Ends of tokens, whose ASCII order differs from their order by locale or number."""


def is_indexed(saver: Any) -> bool:
    """Whether listing threads would use the saver's ``tokens_by_mark``."""
    return has_index(saver) and saver.tokens_by_mark("F", "0", 1) is not None


class _Index:
    """Writes tokens and compares the index with them. They share a start that sets them apart from any others."""

    def __init__(self, saver: Any, run: Runner, reader: Any = None) -> None:
        self._saver, self._run, self._reader = saver, run, reader or saver
        if not is_indexed(saver):
            inapplicable("the saver has no tokens_by_mark() of its own, so listing threads reads every token.")
        self.start = uuid4().hex[:12]
        self._tokens: dict[str, str] = {}

    def thread(self, name: str) -> str:
        thread = f"conformance-{self.start}-{name}"
        if thread not in self._run.threads:
            self._run.threads.append(thread)
        return thread

    def write(self, name: str, end: str, ns: str = "", size: int = 1) -> None:
        thread, token = self.thread(name), self.start + end
        given = {"a": b"x"} if size else {}
        method(self._saver, self._run, "write", thread, ns, given, self._tokens.get(thread), token)
        self._tokens[thread] = token

    def delete(self, name: str) -> None:
        method(self._saver, self._run, "delete", self.thread(name))
        del self._tokens[self.thread(name)]

    def compare(self, mark: str, end: str = LAST, limit: int = 100, when: str = "") -> None:
        before = self.start + end
        rows = [tuple(row) for row in method(self._reader, self._run, "tokens_by_mark", mark, before, limit)]
        while rows and rows[-1][1] < self.start:  # the store's other threads
            rows.pop()
        marked = [row for row in self._tokens.items() if row[1] < before and row[1].partition("!")[2][:1] == mark]
        wanted = sorted(marked, key=lambda row: row[1], reverse=True)[:limit]
        expect(f"{call('tokens_by_mark', mark, before, limit)} {when}".strip(), rows, wanted)

    def compare_all(self, when: str) -> None:
        for mark in _MARKS:
            self.compare(mark, when=when)


class IndexLaws(GraphLaws):
    """A subclass supplies the fixtures ``saver`` and ``rival``."""

    @law
    def test_the_index_is_a_range(self, saver: Any, run: Runner) -> None:
        """tokens_by_mark gives the highest tokens below ``before`` that have the mark, in descending ASCII order."""
        index = _Index(saver, run)
        for end in _ENDS:
            for mark in ("", "!F", "!D0F"):
                index.write(end + mark, end + mark)
        index.compare_all("")
        for end in _ENDS:
            for limit in (1, 100):
                index.compare("F", f"{end}!F", limit)
                index.compare("", end, limit)
        for number, name in enumerate(NAMES):
            index.write(f"name {name}", f"{number}!P")
        index.compare("P")

    @law
    def test_the_index_follows_the_token(self, saver: Any, rival: Any, run: Runner) -> None:
        """The index changes in the token's own transaction: it has each thread once, under its present token."""
        index = _Index(saver, run, rival)
        index.write("other", "0!P")
        for end, ns, size in (("1", "", 1), ("2!L", "", 1), ("3!P", "sub", 1), ("4!P", "", 0), ("1!F", "", 0)):
            index.write("t", end, ns, size)
            index.compare_all(f"after a write to {ns!r} set the token to ...{end}")
        index.write("t", "1!F", size=0)
        index.compare_all("after a write that left the token as it was")
        with suppress(ThreadConflictError):
            method(saver, run, "write", index.thread("t"), "", {"a": b"y"}, "stale", f"{index.start}5!P")
        index.compare_all("after a write that was refused")
        index.delete("t")
        index.compare_all("after the thread was deleted")

    @law
    def test_threads_are_listed_by_status(self, saver: Any, run: Runner) -> None:
        """saver.threads() finds a real graph's threads through the index, as they pause and finish."""
        name = f"conformance-{_Index(saver, run).start}"
        graph = run.compile(chain(a=logs("a"), ask=lambda _: {"log": [interrupt("?")]}), name=name)
        first, second = run.thread(), run.thread()
        for given, thread in (({}, first), ({}, second), (Command(resume="b"), first)):
            run(graph, "invoke", given, thread)
        for status, thread in (("finished", first), ("paused", second)):
            found = [info.thread_id for info in run(saver, "threads", graph=name, status=status, limit=1)]
            expect(f"The list of {status} threads", found, [thread["configurable"]["thread_id"]])
