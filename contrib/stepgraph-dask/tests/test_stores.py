"""Nodes on workers use the graph's store and cache."""

import os
import threading
from uuid import uuid4

import pytest

import stepgraph
from dask_support import fan_out, single
from stepgraph.func import task
from stepgraph.types import CachePolicy


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'app.db'}"
    return os.environ.get("STEPGRAPH_POSTGRES_URL") or pytest.skip("STEPGRAPH_POSTGRES_URL names no database")


def test_workers_read_and_write_the_store_through_one_instance_each(dask, url, invoke):
    namespace = (uuid4().hex,)

    def work(item, store):
        store.put(namespace, item, store.get(namespace, "seed").value)
        return {"log": [(os.getpid(), id(store))]}

    with stepgraph.open_store(url) as store:
        store.put(namespace, "seed", {"n": 1})
        users = set(invoke(fan_out(work, range(8)).compile(executor=dask, store=store), {})["log"])
        assert [item.value for item in store.search(namespace)] == [{"n": 1}] * 9
    assert len(users) <= 2 and os.getpid() not in dict(users)


def test_a_task_inside_a_remote_node_is_cached(dask, url):
    @task(cache_policy=CachePolicy())
    def draw(item):
        return uuid4().hex

    with stepgraph.open_cache(url) as cache:
        graph = single(lambda state: {"item": draw(state["item"]).result()}).compile(executor=dask, cache=cache)
        assert graph.invoke({"item": 1}) == graph.invoke({"item": 1}) != graph.invoke({"item": 2})


def test_a_node_may_hold_a_store_and_search_it_by_meaning(dask, tmp_path):
    index = {"embed": lambda texts: [[text.count("x"), text.count("y")] for text in texts]}
    with stepgraph.open_store(f"sqlite:///{tmp_path / 'app.db'}", index=index) as notes:
        for key in "xy":
            notes.put(("a",), key, {"v": key})
        graph = single(lambda _: {"item": notes.search(("a",), query="x")[0].key}).compile(executor=dask)
        assert graph.invoke({})["item"] == "x"


def test_a_store_that_cannot_travel_fails_only_the_nodes_that_use_it(dask, tmp_path):
    lock = threading.Lock()
    with stepgraph.open_store(
        f"sqlite:///{tmp_path / 'app.db'}", index={"embed": lambda _: [[lock.locked()]]}
    ) as store:
        assert single(lambda _: {"item": 1}).compile(executor=dask, store=store).invoke({})["item"] == 1
        with pytest.raises(RuntimeError, match=r"'work' runs on a remote worker.*cannot be pickled"):
            single(lambda _, store: store.get(("a",), "k")).compile(executor=dask, store=store).invoke({})
