"""The suite for channels."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from hypothesis import strategies as st

from stepgraph import Registry
from stepgraph._kernel.channel import MISSING, describe, missing_methods, needs_tick, waiting_for
from stepgraph._storage.values.codec import ValueCodec
from stepgraph.testing._laws import Writable, call, expect, inapplicable, law, require, same, show, transcript
from stepgraph.testing._operations import (
    FINISH,
    TICK,
    Look,
    Operation,
    Probe,
    Raised,
    accepted,
    attempt,
    operations,
    sights,
    value_of,
)
from stepgraph.testing._scripted import Scripted
from stepgraph.testing._seeds import OtherSeeds

Operations = list[Operation]


class ChannelConformance(Writable):
    """Define ``make()`` to return a new channel, and set ``updates`` to a strategy for one write.

    A channel may refuse any write with ``InvalidUpdateError``, as long as it takes some.
    """

    registry: Registry | None = None
    """Where to find codecs for the snapshots, if not among the installed plugins."""

    def _batches(self) -> st.SearchStrategy[list[Any]]:
        """One step's writes. Single ones are frequent, as many channels take no more."""
        writes = self._writes()
        return st.lists(writes, max_size=1) | st.lists(writes, min_size=1, max_size=4)

    def _accepted(self, sequence: Operations) -> Operations:
        try:
            return accepted(self.make, sequence)
        except Exception:
            with transcript("channel = make()") as lines:  # to raise it again, with the calls that led to it
                Probe(self.make(), "channel", lines).play(sequence)
            raise

    def _each_state(self, check: Callable[[Probe, Operations], object]) -> None:
        """Bring new channels to random states, and give each to ``check`` with what to do next.

        Only the last of those further operations may be one that the channel refuses.
        """

        def try_out(case: tuple[Operations, Operations]) -> None:
            before = self._accepted(case[0])
            after = self._accepted(before + case[1][:-1])[len(before) :] + case[1][-1:]
            with transcript("channel = make()") as lines:
                channel = Probe(self.make(), "channel", lines)
                channel.play(before)
                check(channel, after)

        sequences = operations(self._batches())
        self._search(st.tuples(sequences, sequences), try_out)

    def _each_call(self, check: Callable[[Probe, Operation], object]) -> None:
        """Have ``check`` make each call of random sequences on new channels."""

        def try_out(sequence: Operations) -> None:
            sequence = self._accepted(sequence)
            with transcript("channel = make()") as lines:
                channel = Probe(self.make(), "channel", lines)
                for operation in sequence:
                    check(channel, operation)

        self._search(operations(self._batches()), try_out)

    def _each_script(self, check: Callable[[list[list[Any]]], object]) -> None:
        def try_out(script: list[list[Any]]) -> None:
            script = [batch for _, batch in self._accepted([("update", batch) for batch in script])]
            with transcript(*(f"step {step} writes {show(batch)}" for step, batch in enumerate(script))):
                check(script)

        self._search(st.lists(self._batches(), max_size=8), try_out, share=0.25)

    def _tracked(self) -> bool:
        return bool(getattr(self.make(), "tracked", True))

    def _needs_tracking(self) -> None:
        if not self._tracked():
            inapplicable("the channel declares tracked = False.")

    def _restored(self, channel: Probe, snapshot: Any, source: str) -> Probe:
        return channel.derive(
            "restored", f"make().from_checkpoint({source})", lambda: self.make().from_checkpoint(snapshot)
        )

    @law
    def test_it_has_the_protocol(self) -> None:
        """make() returns a new object each time, which has the eight methods of a channel."""
        channel = self.make()
        require(not isinstance(channel, type), "make() returned a class. Return an instance of it.")
        require(not missing_methods(channel), f"{type(channel).__name__} lacks {', '.join(missing_methods(channel))}.")
        require(channel is not self.make(), "make() returned the same object twice.")

    @law
    def test_it_takes_some_writes(self) -> None:
        """Some of the writes from ``updates`` are accepted and give a value. Otherwise the other laws check nothing."""
        written, available = [], []

        def check(channel: Probe, operation: Operation) -> None:
            channel.do(operation)
            written.append(any(operation[1:]))
            available.append(value_of(channel.channel) is not Raised.EMPTY)

        def then_finish(channel: Probe, operation: Operation) -> None:
            check(channel, operation)
            check(channel, FINISH)

        self._each_call(check)
        if not any(available):  # it may give a value only once the run ends, which chance alone can miss
            self._each_call(then_finish)
        require(any(written), "Every write was refused with InvalidUpdateError. Set updates to what the channel takes.")
        require(any(available), "get() never gave a value, whatever was written.")

    @law
    def test_every_change_is_reported(self) -> None:
        """update(), consume() and finish() return a bool, which is True whenever the value or the snapshot changed."""

        def check(channel: Probe, operation: Operation) -> None:
            before = Look.at(channel.channel)
            result, after = channel.do(operation), Look.at(channel.channel)
            require(type(result) is bool, f"{call(*operation)} returned {show(result)}.")
            for method, old, new in zip(("get", "checkpoint"), before, after, strict=True):
                change = f"{method}() went from {show(old)} to {show(new)}"
                require(result or same(old, new), f"{call(*operation)} returned False, but {change}.")

        self._each_call(check)

    @law
    def test_no_change_is_invented(self) -> None:
        """An empty update that changes nothing returns False. So do consume() and finish() on an available channel."""
        # An untracked channel's snapshot need not show its state, so the object itself is compared.
        look = Look.at if self._tracked() else deepcopy

        def check(channel: Probe, operation: Operation) -> None:
            before = look(channel.channel)
            reported = channel.do(operation)
            if operation == TICK or (operation[0] != "update" and channel.channel.is_available()):
                require(
                    not (reported and same(before, look(channel.channel))),
                    f"{call(*operation)} returned True and changed nothing, which would wake a node for good.",
                )

        self._each_call(check)

    @law
    def test_is_available_agrees_with_get(self) -> None:
        """is_available() is true exactly when get() does not raise EmptyChannelError."""

        def check(channel: Probe, _: Operations) -> None:
            available, value = channel.channel.is_available(), value_of(channel.channel)
            require(
                bool(available) == (value is not Raised.EMPTY),
                f"is_available() is {available!r}, but get() gives {show(value)}.",
            )

        self._each_state(check)

    @law
    def test_reading_changes_nothing(self) -> None:
        """get(), checkpoint(), waiting_for() and describe() change nothing, and describe() gives a phrase."""

        def check(channel: Probe, _: Operations) -> None:
            first, phrase = Look.at(channel.channel), describe(channel.channel)
            require(isinstance(phrase, str) and phrase.strip(), f"describe() returned {show(phrase)}.")
            waiting_for(channel.channel)
            expect("A second reading", Look.at(channel.channel), first)

        self._each_state(check)

    @law
    def test_writes_are_left_alone(self) -> None:
        """A channel never edits what was written to it, then or later: a router's preview gets the same objects."""

        def check(channel: Probe, after: Operations) -> None:
            given = deepcopy(after[:-1])
            for operation in given:
                channel.lines.append(f"channel.{call(*operation)}")
                getattr(channel.channel, operation[0])(*map(list, operation[1:]))
                for used, wanted in zip(given, after, strict=False):
                    expect("A list of writes", used[1:], wanted[1:])

        self._each_state(check)

    @law
    def test_a_declared_needs_tick_is_true(self) -> None:
        """A channel that declares needs_tick = False is the same with and without the empty update."""
        if needs_tick(self.make()):
            inapplicable("the class that defines update() does not declare needs_tick = False.")

        def check(channel: Probe, after: Operations) -> None:
            ticked = channel.derive("ticked", "copy.deepcopy(channel)", partial(deepcopy, channel.channel))
            expect("The result of the empty update", ticked.do(TICK), False)
            channel.require_alike(ticked, after)

        self._each_state(check)

    @law
    def test_it_counts_no_steps_while_unavailable(self) -> None:
        """A run gives the empty update only to available channels, so an unavailable one must not depend on it.

        To count steps, stay available and give a value that means "not yet".
        """

        def check(channel: Probe, after: Operations) -> None:
            if channel.channel.is_available():
                return
            ticked = channel.derive("ticked", "channel.copy()", channel.channel.copy)
            for count in range(1, 1001):
                changed = attempt(ticked.channel, TICK) is True
                require(not ticked.channel.is_available(), f"It became available after {count} empty updates.")
                if count >= 32 and not changed:
                    break
            channel.lines.append(f"ticked.update([])  # {count} times")
            expect("What ticked shows from then on", sights(ticked.channel, after), sights(channel.channel, after))

        self._each_state(check)

    @law
    def test_the_hash_seed_does_not_matter(self) -> None:
        """Every process gets the same values from the same writes or snapshot. Sort sets, and avoid hash()."""

        def observe(case: tuple[Operations, Any]) -> list[Any]:
            sequence, snapshots = case
            channels = [self.make(), *(self.make().from_checkpoint(deepcopy(one)) for one in snapshots)]
            return [sight for channel in channels for sight in sights(channel, sequence)]

        def note(sequence: Operations) -> None:
            sequence, channel = self._accepted(sequence), self.make()
            for operation in sequence:
                attempt(channel, operation)
            snapshot = channel.checkpoint() if self._tracked() else MISSING
            cases.append((sequence, [] if snapshot is MISSING else [snapshot]))

        elsewhere = OtherSeeds(self._pytest_item, ValueCodec(self.registry), observe)
        cases: list[tuple[Operations, Any]] = []
        self._search(operations(self._batches()), note, share=0.5)
        if found := elsewhere.disagreement(cases, self.patience / 2):
            (sequence, snapshots), ours, theirs = found
            sources = ["make()", *(f"make().from_checkpoint({show(one)})" for one in snapshots)]
            with transcript(f"channel = {', and again '.join(sources)}", *(f"channel.{call(*op)}" for op in sequence)):
                expect("The list of its values in another process", theirs, ours)

    @law
    def test_an_empty_channel_is_like_a_new_one(self) -> None:
        """from_checkpoint(MISSING) behaves like a new channel with the same options, whatever the original holds."""

        def check(channel: Probe, after: Operations) -> None:
            source = "channel.from_checkpoint(MISSING)"
            empty = channel.derive("empty", source, partial(channel.channel.from_checkpoint, MISSING))
            channel.derive("new", "make()", self.make).require_alike(empty, after)

        self._each_state(check)

    @law
    def test_a_copy_behaves_like_the_original(self) -> None:
        """A copy behaves like the original from then on, options included."""
        self._each_state(
            lambda channel, after: channel.require_alike(
                channel.derive("twin", "channel.copy()", channel.channel.copy), after
            )
        )

    @law
    def test_channels_never_affect_each_other(self) -> None:
        """A channel, its copy, an empty one made from it and a new one never affect each other."""

        def check(channel: Probe, after: Operations) -> None:
            for source, make in {
                "channel.copy()": channel.channel.copy,
                "channel.from_checkpoint(MISSING)": partial(channel.channel.from_checkpoint, MISSING),
                "make()": self.make,
            }.items():
                channel.derive("other", source, make).require_apart(channel, after[:-1])
            channel.require_apart(channel.derive("other", "channel.copy()", channel.channel.copy), after[:-1])

        self._each_state(check)

    @law
    def test_a_restored_channel_behaves_like_the_original(self) -> None:
        """A channel restored from a snapshot behaves like the original from then on, options included."""
        self._needs_tracking()

        def check(channel: Probe, after: Operations) -> None:
            snapshot = deepcopy(channel.channel.checkpoint())
            channel.require_alike(self._restored(channel, snapshot, "channel.checkpoint()"), after)

        self._each_state(check)

    @law
    def test_snapshots_never_change(self) -> None:
        """A snapshot stays as it is, whatever happens to the original or to a channel restored from it."""
        self._needs_tracking()

        def check(channel: Probe, after: Operations) -> None:
            channel.lines.append("snapshot = channel.checkpoint()")
            snapshot = channel.channel.checkpoint()
            before = deepcopy(snapshot)
            for user in (channel, self._restored(channel, snapshot, "snapshot")):
                for operation in after[:-1]:
                    user.do(operation)
                    expect("The snapshot", snapshot, before)

        self._each_state(check)

    @law
    def test_snapshots_survive_the_codec(self) -> None:
        """Every snapshot can be stored, and what comes back from storage restores the channel."""
        self._needs_tracking()
        codec = ValueCodec(self.registry, [getattr(self.make(), "typ", Any)])

        def check(channel: Probe, after: Operations) -> None:
            snapshot = channel.channel.checkpoint()
            if snapshot is not MISSING:
                snapshot = codec.decode(codec.encode(snapshot, "the snapshot"), "the snapshot")
            channel.require_alike(self._restored(channel, snapshot, show(snapshot)), after)

        self._each_state(check)

    @law
    def test_a_paused_run_equals_an_unbroken_one(self) -> None:
        """A real graph that is stored and resumed at every step runs the same tasks on the same values as one not."""
        self._needs_tracking()

        def check(script: list[list[Any]]) -> None:
            unbroken, paused = (Scripted(self.make(), script, self.registry, pausing=p).run() for p in (False, True))
            for got, wanted in zip([*paused.seen, "nothing"], [*unbroken.seen, "nothing"], strict=False):
                expect("The paused run's next (step, node, value)", got, wanted)

        self._each_script(check)

    @law
    def test_nothing_untracked_is_stored(self) -> None:
        """Nothing written to a channel that declares tracked = False is stored, or comes back after a pause."""
        if self._tracked():
            inapplicable("the channel does not declare tracked = False.")

        def check(script: list[list[Any]]) -> None:
            new, paused = value_of(self.make()), Scripted(self.make(), script, self.registry, pausing=True).run()
            for *_, value in paused.seen:
                if value is not Raised.REFUSED:
                    expect("The value after a pause", value, new)
            for stored in paused.saver.list(None):
                names = [*stored.checkpoint["channel_values"], *(write[1] for write in stored.pending_writes or ())]
                require("subject" not in names, f"A checkpoint holds the channel: {show(stored)}.")

        self._each_script(check)
