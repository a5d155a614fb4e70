"""The suite for checkpointers."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from threading import Barrier
from typing import Any
from uuid import uuid4

import pytest

from stepgraph import checkpointer
from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.errors import ThreadConflictError
from stepgraph.testing._durability import DurabilityLaws
from stepgraph.testing._graphs import Runner, State, chain, logs
from stepgraph.testing._index import IndexLaws, is_indexed
from stepgraph.testing._laws import expect, in_thread, law, raises, require, transcript
from stepgraph.testing._shared import AWKWARD_BYTES, noise
from stepgraph.testing._storage import KEYS, LAST, NAMES, OPERATIONS, STAPLES, Model, Slow, method, near_misses, unused
from stepgraph.types import Command, interrupt


@contextmanager
def _modelled(saver: Any, run: Runner, *, quietly: bool = False) -> Iterator[Model]:
    """``quietly`` leaves the calls out of a failure, for when they are too many to read."""
    with asyncio.Runner() as loop, nullcontext(list[str]()) if quietly else transcript() as lines:

        def calls(name: str, *args: Any) -> Any:
            twin = getattr(saver, f"a{name}", None) if run.asynchronous else None
            return loop.run(twin(*args)) if twin else getattr(saver, name)(*args)

        model = Model(calls, f"conformance-{uuid4().hex}-", lines)
        try:
            yield model
            model.compare()
        finally:
            model.clear()


class CheckpointerConformance(DurabilityLaws, IndexLaws):
    """Define ``make()`` to return the saver. Its store need not be empty. The kit closes it after each law.

    Define ``reopen`` too if several savers can share one store, and ``reopen_elsewhere`` if several processes can.
    """

    def reopen(self, saver: BaseCheckpointSaver) -> BaseCheckpointSaver:
        """Another saver on the same store, as a second process would open it. By default, the same one."""
        return saver

    @pytest.fixture
    def saver(self) -> Iterator[BaseCheckpointSaver]:
        with self.make() as made:
            yield made

    @pytest.fixture
    def rival(self, saver: BaseCheckpointSaver) -> Iterator[BaseCheckpointSaver]:
        with ExitStack() as stack:
            other = self.reopen(saver)
            yield saver if other is saver else stack.enter_context(other)

    @pytest.fixture
    def _compile_options(self, saver: BaseCheckpointSaver) -> dict[str, Any]:
        return {"checkpointer": saver}

    @law
    def test_it_stores_what_it_is_given(self, saver: Any, run: Runner) -> None:
        """head, read and logs show exactly what write and delete left, and a write with a stale token is refused."""

        def check(operations: list[tuple[Any, ...]]) -> None:
            with _modelled(saver, run) as model:
                for name, *args in operations:
                    getattr(model, name)(*args)

        self._search(OPERATIONS, check, share=0.25)
        for operations in STAPLES:
            check(operations)

    @law
    def test_reads_are_ranges(self, saver: Any, run: Runner) -> None:
        """read gives the highest keys with start <= key < stop, in descending ASCII order, however many there are."""
        with _modelled(saver, run) as model:
            model.write("t", "", {key: key.encode() for key in KEYS})
            for key in KEYS:
                for limit in (None, 0, 2):
                    model.read("t", "", key, LAST, limit)
                    model.read("t", "", "", key, limit)
            model.write("t", "many", {f"{number:04}": b"x" for number in range(1200)})

    @law
    def test_any_text_is_a_name(self, saver: Any, run: Runner) -> None:
        """Any text can be a thread id or a namespace, and different texts never share records."""
        with _modelled(saver, run) as model:
            for number, name in enumerate(NAMES):
                model.write(name, "", {"key": b"thread %d" % number})
                model.write("t", name, {"key": b"namespace %d" % number})
            model.compare()
            for name in ("a", "a%", "a*"):
                model.delete(name)

    @law
    def test_the_whole_token_is_compared(self, saver: Any, run: Runner) -> None:
        """head gives the whole token, and a write is refused unless it expects exactly that one."""
        thread = run.thread()
        run(run.compile(chain(a=logs("a")), checkpointer=(memory := checkpointer("memory"))), "invoke", {}, thread)
        name = thread["configurable"]["thread_id"]
        token = re.sub(
            "[0-9a-f]{6}(?=!|$)", "00beef", memory.head(name)
        )  # shaped as a run's, and sure to have a letter
        method(saver, run, "write", name, "", {"a": b"old"}, None, token)
        expect("The token", method(saver, run, "head", name), token)
        for miss in near_misses(token):
            for head in (miss, "moved"):
                with raises(ThreadConflictError, f"With the token at {token!r}, a write that expects {miss!r}"):
                    method(saver, run, "write", name, "", {"a": b"new"}, miss, head)

    @law
    def test_records_are_kept_whole(self, saver: Any, run: Runner) -> None:
        """Keys and data come back byte for byte. Over 100 characters or 4 MiB, they may be refused but never cut."""
        with _modelled(saver, run) as model:
            model.write("t", "", {f"i/{number}": data for number, data in enumerate(AWKWARD_BYTES)})
            model.write("t", "large", {"i/0": noise(4 << 20)})
            model.write("t", "keys", {f"t/{'k' * 97}{end}": end.encode() for end in "ab"})
            for length in (300, 1500, 5000):
                model.offer("t", "keys", {f"t/{'k' * length}{end}": end.encode() for end in "ab"})
            model.offer("t", "huge", {"i/0": noise(17 << 20)})

    @law
    def test_no_count_is_too_many(self, saver: Any) -> None:
        """Each method deals with every record, namespace and thread, however many there are."""
        self._check_counts(saver, Runner(False, {}))
        if any(hasattr(saver, f"a{name}") for name in ("read", "write", "logs", "delete")):
            self._check_counts(saver, Runner(True, {}))

    def _check_counts(self, saver: Any, run: Runner) -> None:
        with _modelled(saver, run, quietly=True) as model:
            keys = [f"i/{number:05}" for number in range(10_100)]
            model.write("t", "", dict.fromkeys(keys, b"x"))
            model.read("t", "", limit=10_050)
            model.write("t", "", dict.fromkeys(keys[::4]))
            model.compare()
            model.delete("t")
        for spread in ("namespaces", "threads"):
            with _modelled(saver, run, quietly=True) as model:
                for number in map(str, range(1050)):
                    thread, ns = ("t", number) if spread == "namespaces" else (number, "")
                    model.write(thread, ns, {"a": b"x"})
                model.compare_logs(None)
                model.compare_logs("t")
                if is_indexed(saver):
                    model.compare_index()
                model.delete("t")

    @law
    def test_a_failed_write_changes_nothing(self, saver: Any, run: Runner) -> None:
        """A write that fails part of the way through leaves the records and the token as they were."""
        thread, before = unused(run), {"a": b"old", "b": b"old"}
        saver.write(thread, "", before, None, "old")
        try:
            method(saver, run, "write", thread, "", {"a": b"new", "b": None, "c": object(), "d": b"new"}, "old", "new")
        except Exception:
            expect(
                "The log after a write with one unusable record", dict(saver.read(thread, "", "", LAST, None)), before
            )
            expect("The token after that write", saver.head(thread), "old")
        else:  # a store of Python objects has no reason to refuse it
            expect("The list of keys", [key for key, _ in saver.read(thread, "", "", LAST, None)], ["d", "c", "a"])

    @law
    def test_writes_are_atomic(self, saver: Any, rival: Any, run: Runner) -> None:
        """A reader sees all of a write or none of it, and never the new token with the old records."""
        thread = unused(run)
        saver.write(thread, "", dict.fromkeys("abcd", b"0"), None, "0")

        def write() -> None:
            for turn in range(1, 9):
                records = Slow(dict.fromkeys("abcd", b"%d" % turn))
                method(saver, run, "write", thread, "", records, str(turn - 1), str(turn))

        writer = in_thread(write)
        try:
            while not writer.done():
                token, records = rival.head(thread), dict(rival.read(thread, "", "", LAST, None))
                require(len(records) == 4 and len({*records.values()}) == 1, f"A reader saw half a write: {records}.")
                require(int(records["a"]) >= int(token), f"A reader saw token {token!r}, then the older {records}.")
        finally:
            writer.result()

    @law
    def test_one_racing_writer_wins(self, saver: Any, rival: Any, run: Runner) -> None:
        """Of several writers that expect one token and change it, exactly one succeeds. The rest store nothing."""
        thread, start = unused(run), Barrier(4)

        def write(own: Any, name: str, token: str | None) -> str | None:
            start.wait()
            try:
                method(own, run, "write", thread, "", Slow({name: b"x"}), token, name)
            except ThreadConflictError:
                return None
            return name

        winners: list[str] = []
        for turn in range(6):
            token = winners[0] if winners else None
            racers = [in_thread(partial(write, own, f"{turn}-{n}", token)) for n, own in enumerate([saver, rival] * 2)]
            won = [name for name in [racer.result() for racer in racers] if name]
            expect(f"The number of writers that expected {token!r} and succeeded", len(won), 1)
            winners = won + winners
            expect("The token", saver.head(thread), winners[0])
        expect("The list of stored keys", [key for key, _ in rival.read(thread, "", "", LAST, None)], winners)

    @law
    def test_parallel_writes_all_land(self, saver: Any, rival: Any, run: Runner) -> None:
        """Writes that leave the token as it is may overlap, and none is refused or lost."""
        thread, keys, start = unused(run), "hgfedcba", Barrier(8)
        saver.write(thread, "", {}, None, "same")

        def write(own: Any, key: str) -> None:
            start.wait()
            method(own, run, "write", thread, "", Slow({key: b"x"}), "same", "same")

        writers = [in_thread(partial(write, own, key)) for own, key in zip([saver, rival] * 4, keys, strict=True)]
        for writer in writers:
            writer.result()
        expect("The list of stored keys", [key for key, _ in saver.read(thread, "", "", LAST, None)], list(keys))

    @law
    def test_a_run_that_is_overtaken_loses(self, rival: Any, run: Runner) -> None:
        """A run whose thread another run has changed gets ThreadConflictError, and the other's writes are kept."""
        thread, other = run.thread(), run.compile(chain(work=logs("winner")), checkpointer=rival)

        def overtaken(_: State) -> State:
            in_thread(partial(other.invoke, {}, thread)).result()
            return {"log": ["loser"]}

        graph = run.compile(chain(work=overtaken))
        error = in_thread(partial(run, graph, "invoke", {}, thread)).exception()
        require(isinstance(error, ThreadConflictError), f"The overtaken run ended with {error or 'no error'!r}.")
        expect("The stored state", run(graph, "get_state", thread).values, {"log": ["winner"]})

    @law
    def test_another_saver_takes_over(self, rival: Any, run: Runner) -> None:
        """What one saver has written, another on the same store can read and resume at once."""
        builder = chain(a=logs("a"), ask=lambda _: {"log": [interrupt("?")]})
        first, second, thread = run.compile(builder), run.compile(builder, checkpointer=rival), run.thread()
        run(first, "invoke", {}, thread)
        expect("The second saver's result", run(second, "invoke", Command(resume="b"), thread), {"log": ["a", "b"]})
        expect("The first saver's state", run(first, "get_state", thread).values, {"log": ["a", "b"]})

    @law
    def test_reading_after_a_prune(self, saver: Any, run: Runner) -> None:
        """After a prune the newest checkpoints are whole, the rest are gone, and a paused thread can resume."""
        graph = run.compile(chain(a=logs("a" * 500), b=logs("b"), c=logs("c"), ask=lambda _: {"log": [interrupt("?")]}))
        thread = run.thread()
        run(graph, "invoke", {}, thread)
        before = [snapshot.values for snapshot in run.all(graph, "get_state_history", thread)]
        run(saver, "prune", [thread["configurable"]["thread_id"]], keep=2)
        expect("The history", [snapshot.values for snapshot in run.all(graph, "get_state_history", thread)], before[:2])
        expect("The result", run(graph, "invoke", Command(resume="d"), thread), {"log": [*before[0]["log"], "d"]})

    @law
    def test_copying_and_deleting_threads(self, saver: Any, run: Runner) -> None:
        """A copy of a thread outlives the original, and a deleted thread's id starts afresh."""
        graph, source, target = run.compile(chain(a=logs("a"))), run.thread(), run.thread()
        run(graph, "invoke", {}, source)
        run(saver, "copy_thread", *run.threads)
        run(saver, "delete_thread", run.threads[0])
        expect("The deleted thread's history", run.all(saver, "list", source), [])
        expect("The copy's next result", run(graph, "invoke", {}, target), {"log": ["a", "a"]})
        expect("The deleted thread's next result", run(graph, "invoke", {}, source), {"log": ["a"]})
