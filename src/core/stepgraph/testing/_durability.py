"""The laws that a saver keeps when writes are large or cut short, and when it is opened, closed or killed."""

from __future__ import annotations

import asyncio
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import get_ident
from typing import Any

from stepgraph._storage.thread import joins_writes
from stepgraph.errors import ThreadConflictError
from stepgraph.testing._graphs import GraphLaws, Runner
from stepgraph.testing._laws import Violation, expect, in_thread, inapplicable, law, raises, require
from stepgraph.testing._processes import OtherProcess
from stepgraph.testing._shared import Shared, call_if_defined, noise
from stepgraph.testing._storage import LAST, Slow, Tripwire, method, unused

_MANY = [f"i/{number:04}" for number in range(2500)]
_OLD = {_MANY[0]: b"old", _MANY[1]: b"old"}


class _ControlC(KeyboardInterrupt):
    """Raised by the kit, so that a real Ctrl-C is not swallowed with it."""


def _expect_stored(saver: Any, thread: str, token: str | None, records: dict[str, bytes], when: str) -> None:
    found = [tuple(row) for row in saver.read(thread, "", "", LAST, None)]
    expect(f"The log {when}", found, sorted(records.items(), reverse=True))
    expect(f"The token {when}", saver.head(thread), token)


def _attempt(saver: Any, run: Runner, records: Any, when: str) -> bool:
    """Require a write to land whole or not at all, and say whether it landed."""
    thread = unused(run)
    saver.write(thread, "", _OLD, None, "old")
    try:
        method(saver, run, "write", thread, "", records, "old", "new")
    except (Exception, _ControlC, asyncio.CancelledError):
        saver.write(unused(run), "", _OLD, None, "next")  # which commits a transaction that was left open
        _expect_stored(saver, thread, "old", _OLD, when)
        return False
    expect("The number of records", len(saver.read(thread, "", "", LAST, None)), len(records))
    return True


@contextmanager
def _switching_often() -> Iterator[None]:
    """Let a reader into gaps that are far shorter than Python's usual turn."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def _die_writing(saver: Any, thread: str) -> None:
    saver.write(thread, "", Tripwire(dict.fromkeys(_MANY, b"new"), _MANY[-100], partial(os._exit, 1)), "old", "new")


def _count_up(saver: Any, thread: str, name: str, seconds: float) -> list[str]:
    """Add one to the token as often as time allows, and give the tokens that this writer set."""
    won, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        token = saver.head(thread)
        with suppress(ThreadConflictError):
            saver.write(thread, "", Slow({f"{name}{token}": b"x"}), token, str(int(token) + 1))
            won.append(str(int(token) + 1))
    return won


class DurabilityLaws(GraphLaws, Shared):
    """A subclass supplies the fixtures ``saver`` and ``rival``."""

    @law
    def test_a_large_write_fails_whole(self, saver: Any, run: Runner) -> None:
        """A write is one transaction however large: if it fails or is interrupted near its end, none of it lands."""
        many: dict[str, Any] = dict.fromkeys(_MANY, b"new")
        heavy: dict[str, Any] = dict.fromkeys(_MANY[:12], noise(1 << 20))
        if _attempt(saver, run, many | {_MANY[-2]: object()}, "after 2500 records, one of them unusable,"):
            return  # a store of Python objects has nothing that can fail, and so no transactions
        _attempt(saver, run, heavy | {_MANY[10]: object()}, "after 12 MiB of records, one of them unusable,")
        caller, cancels = get_ident(), run.asynchronous and hasattr(saver, "awrite")

        def interrupt() -> None:
            if get_ident() == caller:  # neither ever reaches a thread of the saver's own
                raise asyncio.CancelledError if cancels else _ControlC

        cause = "cancelled" if cancels else "interrupted by Ctrl-C, which `except Exception` misses,"
        _attempt(saver, run, Tripwire(many, _MANY[-2], interrupt), f"after a write that was {cause}")

    @law
    def test_others_share_the_write(self, saver: Any, run: Runner) -> None:
        """The records in ``others`` are part of the write: each in its namespace, under one token, all or nothing."""
        if not joins_writes(saver):
            inapplicable("write() or awrite() has no parameter `others`, so each namespace gets a write of its own.")
        thread, logs = unused(run), ("", "sub", "sub|inner")

        def write(expected: str | None, head: str, last: Any) -> None:
            others = {"": {"a": None} | {head: b"outer"}, "sub|inner": {head: last}}
            method(saver, run, "write", thread, "sub", {head: b"own"}, expected, head, others=others)

        def stored() -> list[Any]:
            return [saver.head(thread), *(dict(saver.read(thread, ns, "", LAST, None)) for ns in logs)]

        write(None, "a", b"inner")
        write("a", "b", b"inner")
        wanted = ["b", {"b": b"outer"}, {"a": b"own", "b": b"own"}, {"a": b"inner", "b": b"inner"}]
        expect(f"The token and the logs {logs} after two writes with `others`", stored(), wanted)
        for stale in (None, "a"):
            with raises(ThreadConflictError, "A write with `others` that expects the wrong token"):
                write(stale, "b", b"stale")
        expect(f"The token and the logs {logs} after a write with `others` was refused", stored(), wanted)
        try:
            write("b", "c", object())
        except Exception:
            expect(f"The token and the logs {logs} after one of `others` was unusable", stored(), wanted)

    @law
    def test_a_cancelled_write_is_whole_or_absent(self, saver: Any) -> None:
        """awrite may be cancelled at any await. All of it lands or none, and the saver can be used afterwards."""
        if not hasattr(saver, "awrite"):
            inapplicable("the saver has no awrite().")
        new = dict.fromkeys(_MANY[:200], b"new")

        async def cancel(thread: str, turns: int) -> None:
            writing = asyncio.ensure_future(saver.awrite(thread, "", new, "old", "new"))
            for _ in range(turns):
                await asyncio.sleep(0)
            writing.cancel()
            with suppress(asyncio.CancelledError):
                await writing

        for turns in (1, 2, 3, 5, 8, 20, 100):
            with self._scratch(saver) as thread:
                asyncio.run(cancel(thread, turns))
                when = f"after awrite was cancelled {turns} turns of the loop in"
                try:
                    saver.write(thread, "", {}, "old", "fence")  # it may still be under way, and cannot land after this
                except ThreadConflictError:
                    _expect_stored(saver, thread, "new", new, when)
                else:
                    _expect_stored(saver, thread, "fence", _OLD, when)

    @law
    def test_a_large_write_shows_whole(self, saver: Any, rival: Any, run: Runner) -> None:
        """A write is one transaction however large it is: a reader that has seen any of it sees all of it."""
        thread = unused(run)
        saver.write(thread, "", dict.fromkeys(_MANY, b"0"), None, "0")

        def write() -> None:
            for turn in range(1, 4):
                records = Slow(dict.fromkeys(_MANY, b"%d" % turn), every=100)
                method(saver, run, "write", thread, "", records, str(turn - 1), str(turn))

        def turn_of(key: str) -> int:
            return int(rival.read(thread, "", key, f"{key}0", 1)[0][1] if key != "token" else rival.head(thread))

        with _switching_often():
            writer, seen = in_thread(write), ("token", 0)
            try:
                while not writer.done():
                    for key in (_MANY[0], _MANY[-1], "token"):
                        turn = turn_of(key)
                        require(turn >= seen[1], f"A reader saw {seen[0]} of write {seen[1]}, then an older {key}.")
                        seen = key, turn
                    time.sleep(0.0005)
            finally:
                writer.result()

    @law
    def test_setup_loses_nothing(self, saver: Any) -> None:
        """setup() creates only what is missing, so it can be called on a store that is in use."""
        with self._scratch(saver) as thread:
            call_if_defined(saver, "setup")
            _expect_stored(saver, thread, "old", _OLD, "after setup()")

    @law
    def test_reopening_loses_nothing(self, saver: Any) -> None:
        """Opening, setting up and closing a saver leave its store as it is."""
        with self._scratch(saver) as thread:
            self._check_reopening(
                saver,
                lambda writer: writer.write(thread, "", {"new": b"new"}, "old", "new"),
                lambda reader, when: _expect_stored(reader, thread, "new", _OLD | {"new": b"new"}, when),
            )

    @law
    def test_reopening_brings_nothing_back(self, saver: Any) -> None:
        """What was replaced or deleted stays so for every saver: one that had read it, and one opened later."""
        with self._scratch(saver) as thread, self._scratch(saver) as doomed:

            def write(writer: Any) -> None:
                writer.write(thread, "", {_MANY[0]: None, _MANY[1]: b"new"}, "old", "old")
                writer.delete(doomed)

            def check(reader: Any, when: str) -> None:
                _expect_stored(reader, thread, "old", {_MANY[1]: b"new"}, when)
                _expect_stored(reader, doomed, None, {}, f"of a deleted thread, {when},")

            for name in (thread, doomed):
                _expect_stored(saver, name, "old", _OLD, "at first")
            self._check_reopening(saver, write, check)

    @law
    def test_a_thread_is_deleted_whole(self, saver: Any, rival: Any, run: Runner) -> None:
        """delete is one transaction: a reader that finds the token or any record gone finds all of them gone."""
        thread = unused(run)
        for ns, token in (("", None), ("sub", "old")):
            saver.write(thread, ns, dict.fromkeys(_MANY[:500], b"x"), token, "old")
        parts: dict[str, Callable[[], object]] = {
            "the token": lambda: rival.head(thread),
            "a record": lambda: rival.read(thread, "", _MANY[0], _MANY[1], 1),
            "a subgraph's record": lambda: rival.read(thread, "sub", "", LAST, 1),
        }
        with _switching_often():
            deleter, gone = in_thread(partial(method, saver, run, "delete", thread)), None
            try:
                while not deleter.done():
                    for part, find in parts.items():
                        if not find():
                            gone = gone or part
                        elif gone:
                            raise Violation(f"A reader found {gone} gone, and then {part} still there.")
                    time.sleep(0.0005)
            finally:
                deleter.result()

    @law
    def test_the_store_outlives_its_savers(self, saver: Any) -> None:
        """Once every saver is closed, another process finds all that was written. Closing twice does no harm."""
        thread, opener = unused(Runner(False, {})), self._opener(saver)
        saver.write(thread, "", _OLD, None, "old")
        saver.close()
        with OtherProcess(opener) as other:
            other.start(_expect_stored, thread, "old", _OLD, "after the saver was closed")
            other.result()
            other("delete", thread)

    @law
    def test_a_killed_writer_leaves_whole_writes(self, saver: Any) -> None:
        """A write that has returned survives the death of its process. One that was under way leaves nothing."""
        opener = self._opener(saver)
        with self._scratch(saver) as thread:
            with OtherProcess(opener) as other:
                other("write", thread, "", {"last": b"x"}, "old", "old")
                other.start(_die_writing, thread)
                other.wait_for_death()
            _expect_stored(saver, thread, "old", _OLD | {"last": b"x"}, "after its writer died")
            saver.write(thread, "", {}, "old", "next")  # no lock may be left behind

    @law
    def test_one_racing_process_wins(self, saver: Any) -> None:
        """The store itself checks the token, in the write's transaction. A lock binds only its own process."""
        opener = self._opener(saver)
        with self._scratch(saver) as thread, OtherProcess(opener) as other:
            other("write", thread, "", dict.fromkeys(_OLD), "old", "0")
            other.start(_count_up, thread, "theirs", 0.7)
            won = _count_up(saver, thread, "ours", 0.7) + other.result()
            require(len(won) == len(set(won)), "Two processes expected the same token, and both succeeded.")
            expect("The number of records", len(saver.read(thread, "", "", LAST, None)), len(won))

    @contextmanager
    def _scratch(self, saver: Any) -> Iterator[str]:
        """A thread that holds ``_OLD`` under the token "old"."""
        thread = unused(Runner(False, {}))
        saver.write(thread, "", _OLD, None, "old")
        yield thread
        saver.delete(thread)
