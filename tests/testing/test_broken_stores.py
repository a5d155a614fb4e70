"""Stores with one fault each, which the kit must find, and a sound one whose items expire."""

from dataclasses import replace
from functools import partial
from threading import RLock, get_ident
from time import monotonic

import pytest

from stepgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, PutOp, SearchOp
from stepgraph.store.memory import InMemoryStore
from stepgraph.testing import StoreConformance
from testing.forgetful import StoreWithoutExpiry
from testing.rejection import laws, laws_proved, rejects

store = partial(rejects, StoreConformance)


class Wrapper(BaseStore):
    """Sound, until a subclass changes how one operation is carried out."""

    def __init__(self, inner=None):
        self.inner, self.lock = inner or InMemoryStore(), RLock()

    def batch(self, ops):
        with self.lock:
            return [self.one(op) for op in ops]

    def one(self, op):
        return self.inner.batch([op])[0]


def asking(kind, base=Wrapper, **changes):
    """A store that changes fields of one kind of operation, each by a function of the operation."""

    class Broken(base):
        def one(self, op):
            fields = {name: change(op) for name, change in changes.items()} if isinstance(op, kind) else {}
            return super().one(op._replace(**fields))

    return Broken


def answering(kind, change):
    """A store that gives ``change(result)`` for one kind of operation."""

    class Broken(Wrapper):
        def one(self, op):
            result = super().one(op)
            return change(result) if isinstance(op, kind) and result else result

    return Broken


class Expiring(Wrapper):
    supports_ttl = True

    def __init__(self):
        super().__init__()
        self.lives = {}

    def one(self, op):
        for address, (minutes, since) in list(self.lives.items()):
            if minutes and monotonic() > since + minutes * 60:
                super().one(PutOp(*address, None))
                del self.lives[address]
        if isinstance(op, PutOp):
            self.lives[op.namespace, op.key] = op.ttl, monotonic()
            return super().one(op._replace(ttl=None))
        result = super().one(op)
        for item in result if isinstance(result, list) else [result]:
            if isinstance(item, Item) and op.refresh_ttl:
                self.lives[item.namespace, item.key] = self.lives[item.namespace, item.key][0], monotonic()
        return result


class TestTheSoundStorePasses(StoreConformance):
    def make(self):
        return Expiring()

    def reopen(self, first):
        return Wrapper(first.inner)


class Merges(Wrapper):
    def one(self, op):
        if isinstance(op, PutOp) and op.value and (old := self.inner.get(op.namespace, op.key)):
            op = op._replace(value=old.value | op.value)
        return super().one(op)


class Remembers(Wrapper):
    """Gives the same object for every reading of an item."""

    def one(self, op):
        if isinstance(op, GetOp):
            return vars(self).setdefault("read", {}).setdefault(op, super().one(op))
        return super().one(op)


class ReadsItsInputTwice(Wrapper):
    def batch(self, ops):
        return super().batch(ops) if all(ops) else []


class SkipsPuts(Wrapper):
    def batch(self, ops):
        return [result for result in super().batch(ops) if result is not None] or [None]


class FiltersThePage(Wrapper):
    def one(self, op):
        if not isinstance(op, SearchOp):
            return super().one(op)
        passing = super().one(op._replace(limit=1000, offset=0))
        return [item for item in super().one(op._replace(filter=None)) if item in passing]


class OneThreadOnly(Wrapper):
    def one(self, op):
        if vars(self).setdefault("owner", get_ident()) != get_ident():
            raise RuntimeError("the connection belongs to another thread")
        return super().one(op)


class SetupDrops(Wrapper):
    def setup(self):
        self.batch([PutOp(item.namespace, item.key, None) for item in self.search(())])


def indexed(broken):
    return {"make_indexed": lambda self, index: broken(InMemoryStore(index=index))}


TestNotAStore = store("it_is_a_store", dict, "It returned {}")
TestPutMerges = store("it_gives_back_what_was_put", Merges, "'text'.*but should be {'int'")
TestEmptyDeletes = store("it_gives_back_what_was_put", asking(PutOp, value=lambda op: op.value or None), "be {}")
TestCreatedAgain = store(
    "items_have_their_address_and_times",
    answering(GetOp, lambda item: replace(item, created_at=item.updated_at)),
    "created_at changed",
)
TestNoZone = store(
    "items_have_their_address_and_times",
    answering(GetOp, lambda item: replace(item, created_at=item.created_at.replace(tzinfo=None))),
    "no zone",
)
TestSharedValue = store("it_holds_copies", Remembers, "that was got was edited")
TestCaseFolded = store("different_addresses_stay_apart", asking(PutOp | GetOp, key=lambda op: op.key.lower()), "'A'")
TestKeysCutShort = store("different_addresses_stay_apart", asking(PutOp | GetOp, key=lambda op: op.key[:255]), "keys")
TestNeedsAList = store("a_batch_answers_in_order", ReadsItsInputTwice, r"six puts is \[\]")
TestResultsLeftOut = store("a_batch_answers_in_order", SkipsPuts, "six puts")
TestNoFilter = store("search_filters", asking(SearchOp, filter=lambda op: None), "'kind': 'cat'")
TestLimitFirst = store("search_filters", FiltersThePage, "pages of 1")
TestUnsorted = store("namespaces_are_listed", answering(ListNamespacesOp, lambda found: found[::-1]), r"is \['b x'")
TestNoDepth = store("namespaces_are_listed", asking(ListNamespacesOp, max_depth=lambda op: None), "max_depth")
TestStopsAt1000 = store("no_count_is_too_many", answering(SearchOp, lambda found: found[:1000]), "1000 items, not 1100")
TestNoOffset = store("no_count_is_too_many", asking(SearchOp, offset=lambda op: 0), "pages of 400")
TestBoundToAThread = store("parallel_nodes_share_it", OneThreadOnly, "another thread")
TestSeconds = store("items_expire", asking(PutOp, Expiring, ttl=lambda op: op.ttl and op.ttl / 60), "at once|keys left")
TestWorstFirst = store(
    "search_ranks_by_meaning", Wrapper, "The ranking", **indexed(answering(SearchOp, lambda found: found[::-1]))
)
TestIndexesAll = store("search_ranks_by_meaning", Wrapper, "unindexed", **indexed(asking(PutOp, index=lambda op: None)))
TestDropsOnSetup = store("reopening_loses_nothing", Wrapper, "setup", reopen=lambda _, first: SetupDrops(first.inner))
TestPrivate = store(
    "another_process_shares_it", InMemoryStore, "other process is None", reopen_elsewhere=lambda *_: InMemoryStore
)


class DeletesBelow(Wrapper):
    def one(self, op):
        if isinstance(op, PutOp) and op.value is None:
            for item in self.inner.search(op.namespace, limit=99):
                if item.key == op.key:
                    self.inner.delete(item.namespace, item.key)
        return super().one(op)


class RanksOnePage(Wrapper):
    """Compares the query with the first 1,000 items only."""

    def one(self, op):
        if not (isinstance(op, SearchOp) and op.query):
            return super().one(op)
        page = set(super().one(op._replace(query=None, limit=1000)))
        return [item for item in super().one(op._replace(limit=5000)) if item in page][: op.limit]


class ReopensWithoutVectors(Wrapper):
    def opener(self):
        return lambda: asking(SearchOp, query=lambda op: None)(self.inner)


def with_wildcards(op):
    return [
        rule._replace(path=tuple("*" if "%" in label else label for label in rule.path)) for rule in op.match_conditions
    ]


TestLike = store("names_are_not_patterns", asking(ListNamespacesOp, match_conditions=with_wildcards), "prefix 'a%'")
TestDeletesBelow = store("names_are_not_patterns", DeletesBelow, "left after deleting")
TestNeedsAPrefix = store(
    "the_empty_prefix_covers_everything",
    asking(SearchOp, namespace_prefix=lambda op: op.namespace_prefix or ("default",)),
    r"is \[\]",
)
TestRanksOnePage = store("ranking_covers_every_item", Wrapper, "1102 items", **indexed(RanksOnePage))
TestVectorsLost = store("vectors_outlive_the_instance", Wrapper, "another instance", **indexed(ReopensWithoutVectors))
TestStale = store("reopening_loses_nothing", Remembers, "'n': 0", reopen=lambda _, first: Wrapper(first.inner))


class TestExpiryIsNotStored(store("expiry_outlives_the_process", None, "'brief'")):
    @pytest.fixture(autouse=True)
    def _file(self, tmp_path):
        self.make = partial(StoreWithoutExpiry.from_url, f"sqlite:///{tmp_path / 'store.db'}")


def test_every_law_has_a_broken_plugin():
    assert laws_proved(globals(), StoreConformance) == laws(StoreConformance)
