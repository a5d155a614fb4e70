"""Channels and joins with one fault each, which the kit must find."""

import itertools
import threading
from copy import copy
from functools import partial

from hypothesis import strategies as st

from stepgraph.channels import MISSING, BaseChannel, NamedBarrierValue, UntrackedValue
from stepgraph.errors import EmptyChannelError, InvalidUpdateError
from stepgraph.testing import ChannelConformance, JoinConformance
from testing.rejection import laws, laws_proved, rejects

channel = partial(rejects, ChannelConformance, updates=st.integers(0, 9), examples=200)


def join(law, cls, saying):
    return rejects(JoinConformance, law, lambda: cls(str, JoinConformance.sources), saying)


class Window(BaseChannel):
    """Sound, until a subclass breaks it."""

    def __init__(self, size=3):
        super().__init__(int)
        self.size, self.items = size, []

    def update(self, values):
        self.items = [*self.items, *values][-self.size :]
        return bool(values)

    def get(self):
        if not self.items:
            raise EmptyChannelError
        return list(self.items)

    def from_checkpoint(self, checkpoint):
        twin = copy(self)
        twin.items = [] if checkpoint is MISSING else list(checkpoint)
        return twin


class TestTheSoundWindowPasses(ChannelConformance):
    updates, examples = st.integers(0, 9), 20

    def make(self):
        return Window()


class Fussy(Window):
    def update(self, values):
        if values:
            raise InvalidUpdateError("never")
        return False


class Hollow(Window):
    def get(self):
        raise EmptyChannelError


TestNotAChannel = channel("it_has_the_protocol", dict, "dict lacks from_checkpoint")
TestAClass = channel("it_has_the_protocol", lambda: Window, "returned a class")
TestOneInstance = channel("it_has_the_protocol", lambda made=Window(): made, "same object twice")  # noqa: B008
TestRefusesEverything = channel("it_takes_some_writes", Fussy, "Every write was refused")
TestNeverHasAValue = channel("it_takes_some_writes", Hollow, "never gave a value")


class ReportsByLength(Window):
    def update(self, values):
        before = len(self.items)
        super().update(values)
        return len(self.items) != before


class ReturnsNone(Window):
    def update(self, values):
        super().update(values)


class ConsumesQuietly(Window):
    def consume(self):
        self.items = []
        return False


class FinishesQuietly(Window):
    def finish(self):
        self.items = self.items[-1:]
        return False


class Crashes(Window):
    def update(self, values):
        return super().update([values[0], *values[1:]])


TestAFullWindowReportsNothing = channel("every_change_is_reported", ReportsByLength, "returned False, but")
TestNotABool = channel("every_change_is_reported", ReturnsNone, "returned None")
TestQuietConsume = channel("every_change_is_reported", ConsumesQuietly, r"consume\(\) returned False")
TestQuietFinish = channel("every_change_is_reported", FinishesQuietly, r"finish\(\) returned False")
TestACrash = channel("every_change_is_reported", Crashes, r"IndexError.*channel.update\(\[\]\)")


class AlwaysChanged(Window):
    def update(self, values):
        return super().update(values) or True


class AlwaysFinishing(Window):
    def finish(self):
        return True


class FalsyIsAbsent(Window):
    def is_available(self):
        return any(self.items)


class DrainedByReading(Window):
    def get(self):
        items, self.items = super().get(), self.items[1:]
        return items


class Mute(Window):
    def describe(self):
        pass


class AdoptsItsFirstWrite(Window):
    def update(self, values):
        for value in values:
            self.items = self.items or value
            self.items.append(0)
        return bool(values)


class DecaysUndeclared(Window):
    needs_tick = False

    def update(self, values):
        before, self.items = self.items, [*self.items[1:], *values]
        return bool(before or values)


TestInventedUpdate = channel("no_change_is_invented", AlwaysChanged, r"update\(\[\]\) returned True")
TestInventedFinish = channel("no_change_is_invented", AlwaysFinishing, r"finish\(\) returned True")
TestZeroIsUnavailable = channel("is_available_agrees_with_get", FalsyIsAbsent, r"False, but get\(\) gives \[0\]")
TestDestructiveGet = channel("reading_changes_nothing", DrainedByReading, "second reading")
TestNoPhrase = channel("reading_changes_nothing", Mute, r"describe\(\) returned None")
TestEditsAWrite = channel("writes_are_left_alone", AdoptsItsFirstWrite, "list of writes", updates=st.just([1]))
TestFalseNeedsTick = channel("a_declared_needs_tick_is_true", DecaysUndeclared, "empty update is True")


class LosesItsSize(Window):
    def __init__(self, size=99):
        super().__init__(size)

    def from_checkpoint(self, checkpoint):
        return Window().from_checkpoint(checkpoint)


class LosesItsGuard(Window):
    def update(self, values):
        if len(values) > 1:
            raise InvalidUpdateError("one at a time")
        return super().update(values)

    def copy(self):
        return Window().from_checkpoint(self.checkpoint())


class NeverEmpties(Window):
    def from_checkpoint(self, checkpoint):
        return super().from_checkpoint(self.items if checkpoint is MISSING else checkpoint)


class ForgetsItsCountdown(Window):
    """Expires after ten steps, but the count is not in the snapshot."""

    age = 0

    def update(self, values):
        self.age = 0 if values else self.age + 1
        expired = self.age == 10 and bool(self.items)
        self.items = [] if expired else self.items
        return super().update(values) or expired

    def from_checkpoint(self, checkpoint):
        twin = super().from_checkpoint(checkpoint)
        twin.age = 0
        return twin


class InPlace(Window):
    def update(self, values):
        self.items += values
        return bool(values)


class ShallowCopy(InPlace):
    def copy(self):
        return copy(self)


class LiveSnapshot(InPlace):
    def checkpoint(self):
        return self.items


class AdoptsTheSnapshot(InPlace):
    def from_checkpoint(self, checkpoint):
        twin = copy(self)
        twin.items = [] if checkpoint is MISSING else checkpoint
        return twin


def sharing_one_list(items=[]):  # noqa: B006
    made = InPlace()
    made.items = items
    del items[5:]
    return made


TestEmptyLosesOptions = channel("an_empty_channel_is_like_a_new_one", LosesItsSize, r"empty.get\(\) is")
TestEmptyKeepsState = channel("an_empty_channel_is_like_a_new_one", NeverEmpties, "should be EmptyChannelError")
TestCopyLosesOptions = channel("a_copy_behaves_like_the_original", LosesItsSize, r"twin.get\(\) is")
TestCopyLosesTheGuard = channel("a_copy_behaves_like_the_original", LosesItsGuard, "should be InvalidUpdateError")
TestCopySharesState = channel("channels_never_affect_each_other", ShallowCopy, r"other = channel.copy\(\)")
TestNewOnesShareState = channel("channels_never_affect_each_other", sharing_one_list, r"other = make\(\)")
TestRestoreLosesOptions = channel("a_restored_channel_behaves_like_the_original", LosesItsSize, "restored.get")
TestRestoreLosesState = channel("a_restored_channel_behaves_like_the_original", ForgetsItsCountdown, "restored")
TestSnapshotFollowsTheOriginal = channel("snapshots_never_change", LiveSnapshot, "The snapshot is")
TestSnapshotFollowsTheRestored = channel("snapshots_never_change", AdoptsTheSnapshot, "restored.update")


class Unstorable(Window):
    def checkpoint(self):
        return (self.items, threading.Event)

    def from_checkpoint(self, checkpoint):
        return super().from_checkpoint(checkpoint if checkpoint is MISSING else checkpoint[0])


class NumbersItsWrites(Window):
    def __init__(self):
        super().__init__()
        self.numbers = itertools.count()

    def update(self, values):
        return super().update([next(self.numbers) for _ in values])

    def from_checkpoint(self, checkpoint):
        twin = super().from_checkpoint(checkpoint)
        twin.numbers = itertools.count()
        return twin


class OutlivesItsRun(UntrackedValue):
    def from_checkpoint(self, checkpoint):
        return self


TestUnstorableSnapshot = channel("snapshots_survive_the_codec", Unstorable, "Cannot store the snapshot")
TestPausingShows = channel("a_paused_run_equals_an_unbroken_one", NumbersItsWrites, "paused run's next.*step 1 writes")
TestUntrackedComesBack = channel("nothing_untracked_is_stored", partial(OutlivesItsRun, int), "after a pause is 0")


class OpensAtTheEndRegardless(NamedBarrierValue):
    def finish(self):
        self.seen = set(self.names)
        return True


class NeverCloses(NamedBarrierValue):
    def consume(self):
        return False


class ForgetsWhenWokenOtherwise(NamedBarrierValue):
    def consume(self):
        had, self.seen = bool(self.seen), set()
        return had


class WaitsForEveryone(NamedBarrierValue):
    def waiting_for(self):
        return self.names


class StragglersFireAgain(NamedBarrierValue):
    def is_available(self):
        return bool(self.seen)


class NeverOpens(NamedBarrierValue):
    def is_available(self):
        return False


TestOpensWithNoSource = join("it_starts_closed", OpensAtTheEndRegardless, "It is available")
TestWaitsFromTheStart = join("it_starts_closed", WaitsForEveryone, "warning")
TestStaysOpen = join("consuming_closes_it", NeverCloses, "still available")
TestConsumedWhileClosed = join("consuming_closes_it", ForgetsWhenWokenOtherwise, "while it was closed")
TestWaitsForArrivals = join("waiting_for_names_absent_sources", WaitsForEveryone, "are absent")
TestFiresTwice = join("it_fires_once_a_round", StragglersFireAgain, "after run 1 is 2")
TestNeverFires = join("it_fires_once_a_round", NeverOpens, "after run 1 is 0")


class Debounce(Window):
    """Shows its writes once 50 steps have passed without another."""

    quiet = 0

    def update(self, values):
        before, self.quiet = self.quiet, 50 if values else max(self.quiet - 1, 0)
        return super().update(values) or self.quiet != before

    def get(self):
        if self.quiet:
            raise EmptyChannelError
        return super().get()

    def checkpoint(self):
        return list(self.items)


class Stamps(Window):
    """Notes the step of each write, by counting every step from the first."""

    step = 0

    def update(self, values):
        self.step += 1
        super().update([(self.step, value) for value in values])
        return True


class Distinct(Window):
    def get(self):
        return list(set(super().get()))


class RemembersHashes(Window):
    """Counts distinct writes, the same in any one process."""

    def update(self, values):
        before, self.items = self.items, sorted({*self.items, *map(hash, values)})
        return self.items != before

    def get(self):
        return len(super().get())

    def checkpoint(self):
        return list(self.items)


letters = st.sampled_from("abc")

TestNeverTicked = channel("it_counts_no_steps_while_unavailable", Debounce, "available after 50 empty updates")
TestMissesEarlySteps = channel("it_counts_no_steps_while_unavailable", Stamps, "What ticked shows")
TestOrderOfASet = channel("the_hash_seed_does_not_matter", Distinct, "in another process", updates=letters)
TestHashInSnapshot = channel("the_hash_seed_does_not_matter", RemembersHashes, "from_checkpoint", updates=letters)


def test_every_law_has_a_broken_plugin():
    for suite in (ChannelConformance, JoinConformance):
        assert laws_proved(globals(), suite) == laws(suite)
