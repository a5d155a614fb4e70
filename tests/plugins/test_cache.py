"""The in-memory cache."""

import asyncio

import pytest

from stepgraph.cache.memory import InMemoryCache

A, B, OTHER = (("n",), "a"), (("n",), "b"), (("n", "m"), "a")


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(f"{InMemoryCache.__module__}.monotonic", lambda: now[0])
    return now


def test_only_held_keys_come_back():
    cache = InMemoryCache()
    cache.set({A: (b"", None)})
    assert cache.get([A, B]) == {A: b""}


def test_an_entry_lasts_for_its_ttl(clock):
    cache = InMemoryCache()
    cache.set({A: (1, 10), B: (2, None)})
    clock[0] = 9.9
    assert cache.get([A, B]) == {A: 1, B: 2}
    clock[0] = 10
    assert cache.get([A, B]) == {B: 2}


@pytest.mark.parametrize("ttl", [20, None])
def test_a_replaced_entry_outlives_its_old_ttl(clock, ttl):
    cache = InMemoryCache()
    cache.set({A: (1, 10)})
    cache.set({A: (2, ttl)})
    clock[0] = 15
    assert cache.get([A]) == {A: 2}


@pytest.mark.parametrize(("namespaces", "left"), [([("n",)], [OTHER]), ([], [A, OTHER]), (None, [])])
def test_clearing_takes_whole_namespaces_or_everything(namespaces, left):
    cache = InMemoryCache()

    async def main():
        await cache.aset({A: (1, 60), OTHER: (2, None)})
        await cache.aclear(namespaces)
        return await cache.aget([A, OTHER])

    assert list(asyncio.run(main())) == left
