"""What the store does beyond the kit's laws."""

import pickle

import pytest
from stepgraph_redis import RedisStore

import stepgraph
from stepgraph.errors import StorageError
from stepgraph.store.base import PutOp


@pytest.fixture
def store(shared, prefix):
    with stepgraph.open_store(shared.url, prefix=prefix) as opened:
        yield opened


def keys(items):
    return [item.key for item in items]


def test_a_search_gives_the_newest_first_across_namespaces(store):
    store.batch([PutOp(("a", f"n{number % 3}"), str(number), {"odd": number % 2}) for number in range(6)])
    store.put(("a", "n1"), "1", {"odd": 1})
    assert keys(store.search(("a",))) == [*"154320"]
    assert keys(store.search(("a",), offset=1, limit=2)) == [*"54"]
    assert keys(store.search(("a",), filter={"odd": 1}, offset=1)) == [*"53"]


def test_expired_and_deleted_items_leave_no_key_behind(store, shared, prefix):
    store.put(("a", "b"), "deleted", {}, ttl=5)
    store.delete(("a", "b"), "deleted")
    store.batch([PutOp(("a", str(number % 7)), str(number), {}, ttl=0) for number in range(1200)])
    assert store.sweep_ttl() == 1200
    assert shared.client.keys(f"{prefix}*") == []


def test_no_read_meets_an_expired_item_though_nothing_has_swept(store):
    store.batch([PutOp(("kept",), "k", {}), *(PutOp(("gone",), str(number), {}, ttl=0) for number in range(1200))])
    assert keys(store.search((), limit=1)) == ["k"]
    assert store.list_namespaces() == [("kept",)]


def test_keeping_expired_items_is_refused(shared):
    with pytest.raises(ValueError, match="omit_expired"):
        RedisStore(shared.url, ttl={"omit_expired": False})


def test_ranking_covers_more_than_one_page_of_items(shared, prefix):
    index = {"dims": 2, "fields": ["n"], "embed": lambda texts: [[float(text), 1000] for text in texts]}
    with RedisStore(shared.url, prefix=prefix, index=index) as store:
        store.batch([PutOp(("a",), str(number), {"n": number}) for number in range(1200)])
        assert keys(store.search(("a",), query="-500", offset=1, limit=2)) == ["1", "2"]


def test_a_query_from_another_model_is_refused(shared, prefix):
    def opened(dims):
        return RedisStore(shared.url, prefix=prefix, index={"embed": lambda texts: [[1] * dims for _ in texts]})

    with opened(4) as old, opened(2) as new:
        old.put(("a",), "k", {})
        with pytest.raises(ValueError, match="has 2 numbers, but a stored one has 4"):
            new.search(("a",), query="x")


def test_a_damaged_item_is_named(store, shared, prefix):
    store.put(("a",), "k", {})
    shared.client.hset(prefix.encode() + b"item:a.\xffk", "value", "{")
    with pytest.raises(StorageError, match=r"'k' in \('a',\) is damaged"):
        store.get(("a",), "k")


def test_items_outlast_a_killed_server_and_can_be_read_while_it_is_full(server):
    with RedisStore(server.url) as store:
        store.put(("a",), "k", {"n": 1}, ttl=60)
        server.kill()
        server.start()
        server.client.config_set("maxmemory", 1)
        with pytest.raises(StorageError, match="maxmemory"):
            store.put(("a",), "k", {"n": 2})
        assert store.get(("a",), "k").value == store.search(("a",))[0].value == {"n": 1}


def test_a_store_and_a_cache_can_be_sent_to_a_remote_worker(store, shared, prefix):
    key = (("node",), "k")
    with stepgraph.open_cache(shared.url, prefix=prefix) as cache:
        cache.set({key: (b"result", None)})
        store.put(("a",), "k", {"n": 1})
        with pickle.loads(pickle.dumps(store)) as far_store, pickle.loads(pickle.dumps(cache)) as far_cache:
            assert (far_store.get(("a",), "k").value, far_cache.get([key])) == ({"n": 1}, {key: b"result"})
