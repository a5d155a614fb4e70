"""Stores and caches open by URL."""

import asyncio
import pickle

import pytest

import stepgraph
from stepgraph.cache.memory import InMemoryCache
from stepgraph.errors import PluginError
from stepgraph.store.memory import InMemoryStore

KINDS = pytest.mark.parametrize(
    ("kind", "open_it", "base"),
    [("stores", stepgraph.open_store, InMemoryStore), ("caches", stepgraph.open_cache, InMemoryCache)],
)


@KINDS
def test_a_name_alone_is_a_url(kind, open_it, base):
    assert type(open_it("memory")) is type(open_it("memory://")) is base


@KINDS
def test_a_plugin_is_given_its_url_and_options_and_is_closed_by_with(kind, open_it, base):
    events = []

    class Mine(base):
        @classmethod
        def from_url(cls, url, **options):
            events.append((url, options))
            return cls()

        def close(self):
            events.append("closed")

    async def use():
        async with open_it("mine", registry=registry):
            pass

    registry = stepgraph.Registry(overrides={kind: {"mine": Mine}})
    with open_it("mine://place?a=1", registry=registry, size=3):
        pass
    asyncio.run(use())
    assert events == [("mine://place?a=1", {"size": 3}), "closed", ("mine://", {}), "closed"]


@KINDS
def test_an_address_that_would_be_ignored_is_refused_without_being_repeated(kind, open_it, base):
    registry = stepgraph.Registry(overrides={kind: {"plain": lambda: base()}})
    assert type(open_it("plain", registry=registry)) is base
    for url in ("memory://me:secret@place", "plain://me:secret@place"):
        with pytest.raises(ValueError, match="takes no address") as raised:
            open_it(url, registry=registry)
        assert "secret" not in str(raised.value)


@KINDS
def test_a_path_or_a_misspelt_scheme_is_explained(kind, open_it, base, tmp_path):
    with pytest.raises(PluginError, match=f"A {kind[:-1]} URL starts with"):
        open_it("app.db")
    with pytest.raises(TypeError, match="opened by a URL"):
        open_it(tmp_path)
    with pytest.raises(PluginError, match="Did you mean 'memory'"):
        open_it("memroy://")


@KINDS
def test_one_with_an_opener_is_pickled_as_that(kind, open_it, base):
    class Shared(base):
        def opener(self):
            return base

    assert type(pickle.loads(pickle.dumps(Shared()))) is base
