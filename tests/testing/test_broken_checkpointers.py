"""Savers with one fault each, which the kit must find."""

import asyncio
import re
from functools import partial
from threading import Event, RLock

import pytest

from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.errors import ThreadConflictError
from stepgraph.testing import CheckpointerConformance
from testing import file_savers
from testing.rejection import laws, laws_proved, rejects

saver = partial(rejects, CheckpointerConformance, examples=4)


class Sound(BaseCheckpointSaver):
    def __init__(self):
        self.lock, self.heads, self.rows = RLock(), {}, {}

    def head(self, thread):
        with self.lock:
            return self.heads.get(thread)

    def read(self, thread, ns, start, stop, limit):
        with self.lock:
            rows = [(at[2], data) for at, data in self.rows.items() if at[:2] == (thread, ns) and start <= at[2] < stop]
        return sorted(rows, reverse=True)[:limit]

    def check(self, thread, expect):
        if self.head(thread) != expect:
            raise ThreadConflictError(thread)

    def put(self, thread, ns, key, data):
        with self.lock:
            self.rows.pop((thread, ns, key), None)
            if data is not None:
                self.rows[thread, ns, key] = data

    def write(self, thread, ns, records, expect, head):
        with self.lock:
            self.check(thread, expect)
            for key, data in records.items():
                self.put(thread, ns, key, data)
            self.heads[thread] = head

    def logs(self, thread=None):
        with self.lock:
            return list({at[:2] for at in self.rows if thread in (None, at[0])})

    def delete(self, thread):
        with self.lock:
            self.heads.pop(thread, None)
            self.rows = {at: data for at, data in self.rows.items() if at[0] != thread}


class TestTheSoundSaverPasses(CheckpointerConformance):
    examples = 40

    def make(self):
        return Sound()


def reading(change):
    """A saver whose reads go through ``change(read, start, stop, limit)``."""

    class Broken(Sound):
        def read(self, thread, ns, *bounds):
            return change(partial(super().read, thread, ns), *bounds)

    return Broken


def naming(threads=str, namespaces=str):
    """A saver that stores threads and namespaces under altered names."""

    class Broken(Sound):
        def read(self, thread, ns, *bounds):
            return super().read(threads(thread), namespaces(ns), *bounds)

        def put(self, thread, ns, key, data):
            super().put(threads(thread), namespaces(ns), key, data)

    return Broken


def putting(change):
    """A saver that stores ``change(key, old, new)``."""

    class Broken(Sound):
        def put(self, thread, ns, key, data):
            super().put(thread, ns, key, change(key, self.rows.get((thread, ns, key)), data))

    return Broken


class Unguarded(Sound):
    def check(self, thread, expect):
        pass


class KeepsTheToken(Sound):
    def delete(self, thread):
        heads = dict(self.heads)
        super().delete(thread)
        self.heads = heads


class DeletesOnlyTheRoot(Sound):
    def delete(self, thread):
        self.heads.pop(thread, None)
        self.rows = {at: data for at, data in self.rows.items() if at[:2] != (thread, "")}


class DeletesByPrefix(Sound):
    def delete(self, thread):
        for name in list(self.heads):
            if name.startswith(thread):
                super().delete(name)


class RefusesTooLate(Sound):
    def write(self, thread, ns, records, expect, head):
        for key, data in records.items():
            self.put(thread, ns, key, data)
        super().write(thread, ns, {}, expect, head)


class BrokenOnlyWhenAsync(Sound):
    async def aread(self, thread, ns, start, stop, limit):
        return self.read(thread, ns, start, stop, None)


never_deletes = putting(lambda key, old, new: old if new is None else new)
never_replaces = putting(lambda key, old, new: new if old is None or new is None else old)
loses_task_results = putting(lambda key, old, new: None if key.startswith("t/") else new)
oldest_first = reading(lambda read, start, stop, limit: read(start, stop, None)[::-1][:limit])

TestNoGuard = saver("it_stores_what_it_is_given", Unguarded, "should raise ThreadConflictError", examples=200)
TestNoDeletion = saver("it_stores_what_it_is_given", never_deletes, "read.*None")
TestNoReplacement = saver("it_stores_what_it_is_given", never_replaces, "read")
TestEmptyBytesDelete = saver("it_stores_what_it_is_given", putting(lambda key, old, new: new or None), "b''")
TestTokenOutlivesThread = saver("it_stores_what_it_is_given", KeepsTheToken, "head")
TestSubgraphsOutliveThread = saver("it_stores_what_it_is_given", DeletesOnlyTheRoot, "'sub'")
TestRefusedWriteLands = saver("it_stores_what_it_is_given", RefusesTooLate, "read")
TestAscending = saver("reads_are_ranges", oldest_first, "read")
TestStopIncluded = saver("reads_are_ranges", reading(lambda read, a, b, n: read(a, b + "\0", n)), "read")
TestZeroMeansNoLimit = saver("reads_are_ranges", reading(lambda read, a, b, n: read(a, b, n or None)), ", 0")
TestOnePageOnly = saver("reads_are_ranges", reading(lambda read, *bounds: read(*bounds)[:1000]), "many")
TestLocaleOrder = saver(
    "reads_are_ranges",
    reading(lambda read, *bounds: sorted(read(*bounds), key=lambda row: row[0].lower(), reverse=True)),
    "read",
)
TestCaseFolded = saver("any_text_is_a_name", naming(namespaces=str.lower), "read")
TestNamesCutShort = saver("any_text_is_a_name", naming(threads=lambda name: name[:255]), "should be")
TestNamesEndAtNul = saver("any_text_is_a_name", naming(namespaces=lambda name: name.partition("\0")[0]), "read")
TestWildcardDelete = saver("any_text_is_a_name", DeletesByPrefix, r"head\('a '\) is None")


class TestAsyncTwinsAreChecked(saver("reads_are_ranges", BrokenOnlyWhenAsync, "read")):
    def test_reads_are_ranges(self, saver, run):
        check = super() if run.asynchronous else super(type(self).__base__, self)
        check.test_reads_are_ranges(saver=saver, run=run)


class RowByRow(Sound):
    """Guards the token, but commits each record by itself."""

    def write(self, thread, ns, records, expect, head):
        super().write(thread, ns, {}, expect, head)
        for key, data in records.items():
            self.put(thread, ns, key, data)


class ChecksThenWrites(Sound):
    def write(self, thread, ns, records, expect, head):
        self.check(thread, expect)
        records = dict(records)
        with self.lock:
            super().write(thread, ns, records, self.head(thread), head)


class RewritesTheWholeStore(Sound):
    def write(self, thread, ns, records, expect, head):
        before, records = dict(self.rows), dict(records)
        with self.lock:
            self.rows = before
            super().write(thread, ns, records, expect, head)


class Buffers(Sound):
    """Shares its tokens at once, but its records only when it is closed."""

    def reopened(self):
        other = Buffers()
        other.heads = self.heads
        return other


no_rollback = putting(lambda key, old, new: None if new is None else bytes(new))

TestNoRollback = saver("a_failed_write_changes_nothing", no_rollback, "one unusable record")
TestHalfAWriteShows = saver("writes_are_atomic", RowByRow, "A reader saw")
TestTwoWinners = saver("one_racing_writer_wins", ChecksThenWrites, "number of writers")
TestLostUpdate = saver("parallel_writes_all_land", RewritesTheWholeStore, "stored keys")
TestLastRunWins = saver("a_run_that_is_overtaken_loses", Unguarded, "no error")
TestUnflushed = saver("another_saver_takes_over", Buffers, "StorageError", reopen=lambda self, first: first.reopened())


class DeletesItsNeighbours(Sound):
    def put(self, thread, ns, key, data):
        if data is None:
            self.rows = {at: row for at, row in self.rows.items() if at[:2] != (thread, ns) or at[2] < key}
        super().put(thread, ns, key, data)


class KeepsTwoResults(Sound):
    """Keeps at most two task results for a checkpoint."""

    def put(self, thread, ns, key, data):
        folder = key.rpartition("/")[0]
        if folder == "c" or len(self.read(thread, ns, f"{folder}/", f"{folder}/~", None)) < 2:
            super().put(thread, ns, key, data)


class AppendsOnly(Sound):
    """Reads back only the newest checkpoints, as a store of one line of history would."""

    def read(self, thread, ns, start, stop, limit):
        newest = {key for key, _ in super().read(thread, ns, "c/", "c/~", 5)}
        return [row for row in super().read(thread, ns, start, stop, limit) if row[0] in newest or row[0] > "d"]


class FailsOnce(Sound):
    def write(self, thread, ns, records, expect, head):
        super().write(thread, ns, records, expect, head)
        if any(b"third time" in data for data in records.values()):
            raise ConnectionError("the reply was lost")


TestPruneKeepsAll = saver("reading_after_a_prune", never_deletes, "The history")
TestPruneCannotRebase = saver("reading_after_a_prune", never_replaces, "StorageError")
TestPruneTakesTooMuch = saver("reading_after_a_prune", DeletesItsNeighbours, "StorageError")
TestDeletedIdIsSpent = saver("copying_and_deleting_threads", KeepsTheToken, "StorageError")
TestShortHistory = saver("a_thread_carries_on_across_runs", AppendsOnly, "StorageError")
TestColumnTooNarrow = saver("values_keep_their_types", putting(lambda key, old, new: new[:65535]), "StorageError")
TestSecondAnswerIsLost = saver("repeated_interrupts", never_replaces, "open questions")
TestSiblingsAreLost = saver("finished_siblings_do_not_run_again", KeepsTwoResults, "StorageError")
TestForksAreLost = saver("sibling_forks", AppendsOnly, "StorageError")
TestNamespacesCollide = saver("subgraphs_pause_and_resume", naming(namespaces=lambda ns: ns[:4]), "StorageError")
TestFailureIsLost = saver("a_failed_step_changes_nothing", loses_task_results, "StorageError")
TestRecordsCutShort = saver(
    "fan_out_keeps_every_result_in_order", putting(lambda key, old, new: new[:300]), "StorageError"
)
TestLostReply = saver("retries", FailsOnce, "reply was lost")


def comparing(part):
    """A saver that compares only ``part(token)``."""

    class Broken(Sound):
        def check(self, thread, expect):
            if part(self.head(thread) or "") != part(expect or ""):
                raise ThreadConflictError(thread)

    return Broken


class KeysCutShort(Sound):
    def put(self, thread, ns, key, data):
        super().put(thread, ns, key[:255], data)


class ListsOnePage(Sound):
    def logs(self, thread=None):
        return super().logs(thread)[:1000]


class DeletesOnePage(Sound):
    def delete(self, thread):
        self.heads.pop(thread, None)
        for at in [at for at in self.rows if at[0] == thread][:1000]:
            del self.rows[at]


class ShowsEachBatch(Sound):
    def write(self, thread, ns, records, expect, head):
        keys = list(records)
        for start in range(0, len(keys), 1000):
            super().write(thread, ns, {key: records[key] for key in keys[start : start + 1000]}, expect, head)
            expect = head


class AwaitsBetweenRecords(Sound):
    async def awrite(self, thread, ns, records, expect, head):
        for key, data in records.items():
            self.put(thread, ns, key, data)
            await asyncio.sleep(0)
        self.write(thread, ns, {}, expect, head)


class DeletesTheTokenFirst(Sound):
    """Lets a reader in between the token and the records."""

    def __init__(self):
        super().__init__()
        self.seen, self.noticed, self.deleting = Event(), False, False

    def head(self, thread):
        token = super().head(thread)
        self.noticed = self.deleting and token is None
        return token

    def read(self, thread, *args):
        found = super().read(thread, *args)
        if self.noticed:
            self.seen.set()
        return found

    def delete(self, thread):
        self.deleting = True
        self.heads.pop(thread, None)
        self.seen.wait()
        super().delete(thread)


TestHalfDeleted = saver("a_thread_is_deleted_whole", DeletesTheTokenFirst, "the token gone")
TestTornByCancelling = saver("a_cancelled_write_is_whole_or_absent", AwaitsBetweenRecords, "was cancelled")
TestTokenPrefix = saver("the_whole_token_is_compared", comparing(lambda token: token[:36]), "a write that expects")
TestTokenSuffix = saver("the_whole_token_is_compared", comparing(lambda token: token[-8:]), "a write that expects")
TestTokenCase = saver("the_whole_token_is_compared", comparing(str.lower), "BEEF")
TestStripped = saver("records_are_kept_whole", putting(lambda key, old, new: new.rstrip(b"\0")), r"read\('t', ''")
TestMediumBlob = saver("records_are_kept_whole", putting(lambda key, old, new: new[: 2**24 - 1]), r"read\('t', 'huge'")
TestLongKeys = saver("records_are_kept_whole", KeysCutShort, r"read\('t', 'keys'")
TestStopsReading = saver("no_count_is_too_many", reading(lambda read, *to: read(*to)[:10_000]), "has 10000 items")
TestStopsListing = saver("no_count_is_too_many", ListsOnePage, "logs.*has 1000 items")
TestStopsDeleting = saver("no_count_is_too_many", DeletesOnePage, r"should be \[\]")
TestShowsBatches = saver("a_large_write_shows_whole", ShowsEachBatch, "A reader saw")


class Indexed(Sound):
    """Sound. It keeps its index beside its tokens, as a saver on a store of keys and values would."""

    def __init__(self):
        super().__init__()
        self.index = set()

    def note(self, thread, ns, old, new):
        self.index = self.index - {(thread, old)} | {(thread, new)}

    def write(self, thread, ns, records, expect, head):
        with self.lock:
            super().write(thread, ns, records, expect, head)
            self.note(thread, ns, expect, head)

    def delete(self, thread):
        with self.lock:
            self.index.discard((thread, self.heads.get(thread)))
            super().delete(thread)

    def tokens_by_mark(self, mark, before, limit):
        with self.lock:
            rows = [row for row in self.index if row[1].partition("!")[2][:1] == mark and row[1] < before]
        return sorted(rows, key=lambda row: row[1], reverse=True)[:limit]


class TestTheSoundIndexPasses(CheckpointerConformance):
    """The other laws are those that ``Sound`` passes."""

    vars().update(dict.fromkeys(law for law in laws(CheckpointerConformance) if not re.search("index|listed", law)))

    def make(self):
        return Indexed()


def listing(change):
    """A saver whose index is read through ``change(find, mark, before, limit)``."""

    class Broken(Indexed):
        def tokens_by_mark(self, *args):
            return change(super().tokens_by_mark, *args)

    return Broken


class KeepsOldTokens(Indexed):
    def note(self, thread, ns, old, new):
        self.index.add((thread, new))


class IndexesOnlyTheRoot(Indexed):
    def note(self, thread, ns, old, new):
        if not ns:
            super().note(thread, ns, old, new)


class IndexesFirst(Indexed):
    def write(self, thread, ns, records, expect, head):
        self.note(thread, ns, expect, head)
        super().write(thread, ns, records, expect, head)


class IndexOutlivesThread(Indexed):
    delete = Sound.delete


class SplitsItsEntries(Indexed):
    def note(self, thread, ns, old, new):
        super().note(thread.partition(":")[0], ns, old, new)


class IndexIsWrongWhenAsync(Indexed):
    async def atokens_by_mark(self, mark, before, limit):
        return self.tokens_by_mark(mark, before, 10**6)


ranged, follows = partial(saver, "the_index_is_a_range"), partial(saver, "the_index_follows_the_token")

TestIndexAscends = ranged(listing(lambda find, *args: find(*args)[::-1]), "tokens_by_mark")
TestIndexIncludesItsBound = ranged(listing(lambda find, m, b, n: find(m, b + "\0", n)), "9!F', 1")
TestIndexHasNoLimit = ranged(listing(lambda find, m, b, n: find(m, b, None)), ", 1\\)")
TestIndexLacksTheUnmarked = ranged(listing(lambda find, m, b, n: find(m, b, n) if m else []), r"\(''")
TestIndexCutsIds = ranged(SplitsItsEntries, r"\('P'")
TestIndexKeepsOldTokens = follows(KeepsOldTokens, "2!L")
TestIndexMissesSubgraphs = follows(IndexesOnlyTheRoot, "'sub'")
TestIndexTakesRefusedWrites = follows(IndexesFirst, "was refused")
TestIndexOutlivesThread = follows(IndexOutlivesThread, "was deleted")
TestIndexStops = saver("no_count_is_too_many", listing(lambda find, *args: find(*args)[:1000]), "has 1000 items")
TestIndexIsEmpty = saver("threads_are_listed_by_status", listing(lambda *_: []), "finished threads")


class TestTheIndexTwinIsChecked(ranged(IndexIsWrongWhenAsync, ", 1\\)")):
    def test_the_index_is_a_range(self, saver, run):
        check = super() if run.asynchronous else super(type(self).__base__, self)
        check.test_the_index_is_a_range(saver=saver, run=run)


class Joining(Sound):
    """Writes ``others`` through ``spread``."""

    def write(self, thread, ns, records, expect, head, others=None):
        with self.lock:
            self.check(thread, expect)
            self.spread(thread, {**(others or {}), ns: records}, ns)
            self.heads[thread] = head

    def spread(self, thread, logs, own):
        rows = [(ns, key, data and bytes(data)) for ns, records in logs.items() for key, data in records.items()]
        for row in rows:
            self.put(thread, *row)


class TestTheSoundJoinerPasses(CheckpointerConformance):
    vars().update(dict.fromkeys(law for law in laws(CheckpointerConformance) if "others" not in law))

    def make(self):
        return Joining()


class IgnoresOthers(Joining):
    def spread(self, thread, logs, own):
        super().spread(thread, {own: logs[own]}, own)


class WritesOthersApart(Joining):
    def spread(self, thread, logs, own):
        for ns in logs:
            super().spread(thread, {ns: logs[ns]}, own)


class WritesOthersFirst(Joining):
    def write(self, thread, ns, records, expect, head, others=None):
        self.spread(thread, others or {}, ns)
        super().write(thread, ns, records, expect, head)


TestIgnoresOthers = saver("others_share_the_write", IgnoresOthers, "after two writes")
TestWritesOthersFirst = saver("others_share_the_write", WritesOthersFirst, "was refused")
TestWritesOthersApart = saver("others_share_the_write", WritesOthersApart, "was unusable")


class OnAFile:
    @pytest.fixture(autouse=True)
    def _file(self, tmp_path):
        self.open = partial(self.kind, tmp_path / "saver.db")

    def make(self):
        return self.open()

    def reopen(self, first):
        return self.open()

    def reopen_elsewhere(self, first):
        return self.open


class TestTheSoundFileSaverPasses(OnAFile, CheckpointerConformance):
    kind, examples = file_savers.OnFile, 20


def on_file(law, kind, saying):
    return type("Rejection", (OnAFile, saver(law, None, saying)), {"kind": getattr(file_savers, kind)})


TestLostOnOpen = on_file("reopening_loses_nothing", "WipesOnOpen", "ThreadConflictError")
TestLostOnSetup = on_file("setup_loses_nothing", "WipesOnSetup", "after setup")
TestLostOnClose = on_file("reopening_loses_nothing", "WipesOnClose", "after its writer was closed")
TestLostOnLastClose = on_file("the_store_outlives_its_savers", "WipesOnClose", "after the saver was closed")
TestStaleToken = on_file("reopening_brings_nothing_back", "RemembersTokens", "token of a deleted thread")
TestRevived = on_file("reopening_brings_nothing_back", "RevivesOnOpen", "after another instance was opened")
TestPiecemeal = on_file("a_large_write_fails_whole", "CommitsInBatches", "after 2500 records")
TestPiecemealByWeight = on_file("a_large_write_fails_whole", "CommitsByWeight", "after 12 MiB")
TestCommitsOnControlC = on_file("a_large_write_fails_whole", "CommitsWhenInterrupted", "Ctrl-C")
TestTornByAKill = on_file("a_killed_writer_leaves_whole_writes", "CommitsInBatches", "after its writer died")
TestAcknowledgesEarly = on_file("a_killed_writer_leaves_whole_writes", "WritesBehind", "after its writer died")
TestLocksOneProcess = on_file("one_racing_process_wins", "ChecksOutsideTheTransaction", "both succeeded")


def test_every_law_has_a_broken_plugin():
    assert laws_proved(globals(), CheckpointerConformance) == laws(CheckpointerConformance)
