"""Caches with one fault each, which the kit must find."""

from functools import partial
from threading import get_ident

import pytest

from stepgraph.cache.memory import InMemoryCache
from stepgraph.testing import CacheConformance
from testing.forgetful import CacheWithoutExpiry
from testing.rejection import laws, laws_proved, rejects

cache = partial(rejects, CacheConformance)


def setting(change):
    """A cache that keeps ``change(value, seconds)``."""

    class Broken(InMemoryCache):
        def set(self, pairs):
            super().set({key: change(*pair) for key, pair in pairs.items()})

    return Broken


def keyed(change):
    """A cache that keeps values under ``change(namespace, name)``."""

    class Broken(InMemoryCache):
        def set(self, pairs):
            super().set({change(*key): pair for key, pair in pairs.items()})

        def get(self, keys):
            found = super().get([change(*key) for key in keys])
            return {key: found[change(*key)] for key in keys if change(*key) in found}

    return Broken


class MissesAreNone(InMemoryCache):
    def get(self, keys):
        return dict.fromkeys(keys) | super().get(keys)


class EmptyMeansAll(InMemoryCache):
    def clear(self, namespaces=None):
        super().clear(namespaces or None)


class NeverClears(InMemoryCache):
    def clear(self, namespaces=None):
        pass


class OnePage(InMemoryCache):
    def get(self, keys):
        return super().get(keys[:999])


class OneThreadOnly(InMemoryCache):
    def __init__(self):
        super().__init__()
        self.owner = get_ident()

    def set(self, pairs):
        if get_ident() != self.owner:
            raise RuntimeError("the connection belongs to another thread")
        super().set(pairs)


class View(InMemoryCache):
    """Another cache's values, which it clears when it is closed."""

    def __init__(self, first):
        self.get, self.set, self.clear, self.close = first.get, first.set, first.clear, first.clear


TestNotACache = cache("it_is_a_cache", dict, "It returned {}")
TestNoneForAMiss = cache("it_gives_back_what_was_set", MissesAreNone, "is None, but should be 'absent'")
TestStripped = cache("it_gives_back_what_was_set", setting(lambda data, ttl: (data.strip(), ttl)), "b' a '")
TestCutShort = cache("it_gives_back_what_was_set", setting(lambda data, ttl: (data[: 1 << 20], ttl)), "'10'")
TestJoinedLabels = cache("different_keys_stay_apart", keyed(lambda ns, name: ((",".join(ns),), name)), "'x', 'y'")
TestNoNamespace = cache("different_keys_stay_apart", keyed(lambda ns, name: ((), name)), "should be")
TestClearsTooMuch = cache("clear_forgets_what_it_is_told", EmptyMeansAll, r"after clear\(\[\]\)")
TestStopsAt999 = cache("no_count_is_too_many", OnePage, "'999'")
TestNeverExpires = cache("values_expire", setting(lambda data, ttl: (data, None)), "'brief'")
TestMilliseconds = cache("values_expire", setting(lambda data, ttl: (data, ttl and ttl / 1000)), "'lasting'")
TestBoundToAThread = cache("threads_can_share_it", OneThreadOnly, "another thread")
TestOutlivesClear = cache("a_graph_reuses_results", NeverClears, "outlived clear_cache")
TestClearsOnClose = cache("reopening_loses_nothing", InMemoryCache, "was closed", reopen=lambda _, first: View(first))
TestPrivate = cache(
    "another_process_shares_it", InMemoryCache, "in the other process", reopen_elsewhere=lambda *_: InMemoryCache
)


class Remembers(InMemoryCache):
    """Answers from memory for the keys that it has read from the shared cache before."""

    def __init__(self, shared=None):
        self.shared, self.read = shared or InMemoryCache(), {}
        self.set, self.clear = self.shared.set, self.shared.clear

    def get(self, keys):
        self.read = self.shared.get(keys) | self.read
        return {key: self.read[key] for key in keys if key in self.read}


TestStale = cache("reopening_loses_nothing", Remembers, "b'old'", reopen=lambda _, first: Remembers(first.shared))


class TestExpiryIsNotStored(cache("expiry_outlives_the_process", None, "'brief'")):
    @pytest.fixture(autouse=True)
    def _file(self, tmp_path):
        self.make = partial(CacheWithoutExpiry, path=tmp_path / "cache.db")


def test_every_law_has_a_broken_plugin():
    assert laws_proved(globals(), CacheConformance) == laws(CacheConformance)
