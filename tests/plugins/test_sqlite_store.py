"""The store and the cache in a SQLite file, beyond the kit's laws."""

import asyncio
import dataclasses
import enum
import multiprocessing
import os
import pickle
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import date
from itertools import product
from typing import TypedDict
from uuid import UUID

import aiosqlite
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepgraph
from stepgraph.cache.sqlite import SqliteCache
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StepgraphWarning, StorageError
from stepgraph.graph import START, StateGraph
from stepgraph.store.base import GetOp, PutOp
from stepgraph.store.memory import InMemoryStore
from stepgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from stepgraph.types import CachePolicy

NS = ("a",)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "app.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


@pytest.fixture
def store(url):
    with stepgraph.open_store(url) as opened:
        yield opened


def sql(path, statement):
    with closing(sqlite3.connect(path)) as conn, conn:
        return conn.execute(statement).fetchall()


def letters(texts):
    return [[text.count(letter) for letter in "xyz"] for text in texts]


INDEX = {"dims": 3, "embed": letters, "fields": ["texts[*]"]}

labels = st.sampled_from(["a", "a\0", "a\1", "a\1\2", "a!", "é", "\ud800", "*"])
namespaces = st.lists(labels, min_size=1, max_size=3).map(tuple)
patterns = st.lists(labels, max_size=2).map(tuple)
leaves = st.sampled_from([None, True, 1, 2.5, "2", "é\n", '"', "\ud800", "\0"])
parts = leaves | st.lists(leaves, max_size=1) | st.dictionaries(st.just("x"), leaves)
tests = parts | st.dictionaries(st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), leaves, min_size=1)


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(namespaces, st.dictionaries(st.sampled_from("pq"), parts)), min_size=5, max_size=12),
    st.lists(st.dictionaries(st.sampled_from(["p", "q", "p.x"]), tests, max_size=1), min_size=5, max_size=5),
    patterns,
    patterns,
    st.none() | st.integers(0, 3),
    st.integers(0, 2),
)
def test_it_finds_what_the_store_in_memory_finds(items, filters, prefix, suffix, depth, offset):
    def answers(store):
        store.batch([PutOp(namespace, str(key), value) for key, (namespace, value) in enumerate(items)])
        searches = [store.search((), filter=one, limit=99) for one in filters] + [store.search(prefix, limit=99)]
        return [{item.key: (item.namespace, item.value) for item in found} for found in searches], [
            store.list_namespaces(prefix=prefix[:1], max_depth=depth, offset=offset),
            store.list_namespaces(suffix=suffix[:1], max_depth=depth),
            store.list_namespaces(prefix=prefix, suffix=suffix),
        ]

    with stepgraph.open_store("sqlite:///:memory:") as store:
        assert answers(store) == answers(InMemoryStore())


def test_numbers_are_compared_exactly_and_as_text_too(store):
    numbers, model = (
        [None, False, -0.0, 0.1, 1, "1", " 2 ", "x", 2**53 + 1, 2**70, 1e308, [1], {"n": 1}],
        InMemoryStore(),
    )
    for one in (store, model):
        one.batch([PutOp(NS, str(key), {"n": number}) for key, number in enumerate(numbers)])
    for operator, bound in product(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"], [*numbers, 2**53, 10**400]):
        found = [{item.key for item in s.search(NS, filter={"n": {operator: bound}}, limit=99)} for s in (store, model)]
        assert found[0] == found[1], (operator, bound)


def test_the_newest_item_comes_first(store):
    store.batch([PutOp((key,), key, {"n": 1}) for key in "bcab"])
    assert [item.key for item in store.search(())] == ["b", "a", "c"]
    assert [item.key for item in store.search((), filter={"n": 1}, offset=1, limit=sys.maxsize)] == ["a", "c"]


def test_ranking_spans_chunks_and_items_with_several_texts(url):
    items = [
        PutOp(NS, str(n), {"texts": ["x" * (n % 17) + "y" * (n % 5) + "z"] + ["yz"] * (n % 3)}) for n in range(700)
    ]
    with stepgraph.open_store(url, index=INDEX) as store:
        model = InMemoryStore(index=INDEX)
        store.batch(items), model.batch(items)
        ours, wanted = ({item.key: item.score for item in s.search(NS, query="xy", limit=999)} for s in (store, model))
        assert ours == pytest.approx(wanted, abs=1e-6)
        assert list(ours.values()) == sorted(ours.values(), reverse=True)


def test_vectors_of_another_model_or_with_no_number_are_refused(url):
    with stepgraph.open_store(url, index=INDEX) as store:
        store.put(NS, "k", {"texts": ["x"]})
    for vector, dims, message in [([1, 0], 2, "stored one has 3"), ([1, 0], 3, "dims=3"), ([1, 0, 1e999], 3, "NaN")]:
        index = {"dims": dims, "embed": lambda _, vector=vector: [vector]}
        with stepgraph.open_store(url, index=index) as store, pytest.raises(ValueError, match=message):
            store.search(NS, query="x")


def test_a_search_by_meaning_says_when_numpy_is_missing(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", None)
    with stepgraph.open_store(url, index=INDEX) as store:
        store.put(NS, "k", {"texts": ["x"]})
        with pytest.raises(ImportError, match="pip install numpy"):
            store.search(NS, query="x")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (date(2020, 1, 2), "2020-01-02"),
        (UUID(int=0), str(UUID(int=0))),
        (enum.Enum("Colour", {"RED": "r"}).RED, "r"),
        (dataclasses.make_dataclass("Point", ["x"])(1), {"x": 1}),
        (float("nan"), None),
        ({1: 2}, {"1": 2}),
    ],
)
def test_what_json_would_change_is_kept_with_a_warning(store, given, kept):
    with pytest.warns(StepgraphWarning, match=r"holds JSON.* at \['v'\]\[0\]") as caught:
        store.put(NS, "k", {"v": (given,)})
    assert (store.get(NS, "k").value, caught[0].filename) == ({"v": [kept]}, __file__)


def test_a_batch_with_a_value_that_cannot_be_kept_changes_nothing(store):
    loop = []
    loop.append(loop)
    for bad, message in [({1}, r"set at \['v'\]"), (b"x", "bytes"), ({1: 0, "1": 0}, "two keys"), (loop, "nested")]:
        with pytest.raises((TypeError, ValueError), match=f"'bad'.*{message}"):
            store.batch([PutOp(NS, "good", {}), PutOp(NS, "bad", {"v": bad})])
    assert store.search(()) == []


def test_a_batch_that_the_database_refuses_changes_nothing(store, path):
    store.put(NS, "k", {"n": 0})
    refuse = "WHEN new.value = '{}' BEGIN SELECT raise(ABORT, 'no'); END"
    sql(path, f"CREATE TRIGGER refuse BEFORE INSERT ON stepgraph_store_items {refuse}")
    with pytest.raises(StorageError, match=r"app\.db"):
        store.batch([PutOp(NS, "k", {"n": 1}), PutOp(NS, "l", {})])
    assert store.batch([GetOp(NS, "k"), PutOp(NS, "k", None)])[0].value == {"n": 0}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"ttl": {"default": 1}}, "ttl takes"), ({"ttl": {"default_ttl": -1}}, "minutes"), ({"indx": 1}, "no option")],
)
def test_a_bad_setting_is_refused(url, options, message):
    with pytest.raises(ValueError, match=message):
        stepgraph.open_store(url, **options)


def test_writes_remove_what_has_expired(url, path):
    with stepgraph.open_store(url, index=INDEX, ttl={"default_ttl": 0}) as store, stepgraph.open_cache(url) as cache:
        for key in "abc":
            store.put(NS, key, {"texts": ["x"]})
            cache.set({(NS, key): (b"", 0)})
        assert (store.get(NS, "c"), store.search(NS, query="x"), store.list_namespaces()) == (None, [], [])
    for table in ("store_items", "store_vectors", "cache"):
        assert sql(path, f"SELECT count(*) FROM stepgraph_{table}") == [(1,)]


def test_with_omit_expired_off_an_item_stays_until_it_is_swept(url):
    with stepgraph.open_store(url, ttl={"omit_expired": False, "refresh_on_read": False}) as store:
        store.put(NS, "brief", {}, ttl=0)
        store.put(NS, "lasting", {}, ttl=60)
        assert (len(store.search(NS)), store.sweep_ttl(), len(store.search(NS))) == (2, 1, 1)


def test_the_sweeper_sweeps_until_it_is_stopped_cancelled_or_closed(store, path):
    store.put(NS, "k", {}, ttl=0)
    ended, deadline = store.start_ttl_sweeper(0.0001), time.monotonic() + 60
    assert store.start_ttl_sweeper() is ended
    while sql(path, "SELECT 1 FROM stepgraph_store_items"):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert store.stop_ttl_sweeper() and ended.done()
    assert store.start_ttl_sweeper().cancel()
    ended = store.start_ttl_sweeper()
    store.close()
    assert ended.done()


def test_async_upkeep_is_awaited_on_an_aiosqlite_connection(path):
    async def main():
        async with aiosqlite.connect(path) as conn, AsyncSqliteStore(conn, index=INDEX) as store:
            await store.setup()
            sweeping = await store.start_ttl_sweeper()
            await asyncio.gather(*(store.aput(NS, text, {"texts": [text]}) for text in "xyz"))
            await store.aput(NS, "brief", {}, ttl=0)
            assert (await store.sweep_ttl(), await store.stop_ttl_sweeper(), await sweeping) == (1, True, None)
        async with AsyncSqliteStore.from_conn_string(path, index=INDEX) as store:
            return (await store.asearch(NS, query="y"))[0].key

    assert asyncio.run(main()) == "y"


def remember(state, store):
    store.put(NS, state["name"], {"pid": os.getpid()})
    assert store.get(NS, state["name"])


def remembering(saver, store, cache):
    builder = (
        StateGraph(TypedDict("State", {"name": str}))
        .add_node(remember, cache_policy=CachePolicy())
        .add_edge(START, "remember")
    )
    graph = builder.compile(saver, store=store, cache=cache)
    return lambda name: graph.invoke({"name": name}, {"configurable": {"thread_id": name}})


def test_a_saver_and_a_store_share_one_connection_among_threads(path):
    with closing(sqlite3.connect(path, check_same_thread=False)) as conn, SqliteCache(path=path) as cache:
        store = SqliteStore(conn)
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(remembering(SqliteSaver(conn), store, cache), map(str, range(40))))
        assert len(store.search(NS, limit=99)) == 40


WORKER = """
import runpy, sys, stepgraph
remembering, url = runpy.run_path(sys.argv[1])["remembering"], sys.argv[2]
print(flush=True)
name = input()
run = remembering(stepgraph.checkpointer(url), stepgraph.open_store(url), stepgraph.open_cache(url))
for turn in range(8):
    run(f"{name}{turn}")
"""


def test_processes_that_start_at_once_share_a_new_file_with_their_savers(url):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        command = [sys.executable, "-c", WORKER, __file__, url]
        workers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
        for worker in workers:
            worker.stdout.readline()
        for worker in workers:
            print(worker.pid, file=worker.stdin, flush=True)
    assert [worker.returncode for worker in workers] == [0] * 3
    with stepgraph.open_store(url) as store:
        assert len(store.search(NS, limit=99)) == 24


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_goes_on_with_its_parents_store(store):
    store.put(NS, "parent", {})
    child = multiprocessing.get_context("fork").Process(target=store.put, args=(NS, "child", {}))
    child.start()
    child.join()
    assert [item.key for item in store.search(NS)] == ["child", "parent"]


def test_a_reader_without_the_right_to_write_reads_items_that_expire(url, path):
    with stepgraph.open_store(url) as store:
        assert (store.get(NS, "k"), store.search(NS), sql(path, "SELECT * FROM sqlite_master")) == (None, [], [])
        store.put(NS, "k", {"n": 1}, ttl=60)
    with stepgraph.open_store(f"{url}?mode=ro") as reader:
        assert reader.get(NS, "k").value == {"n": 1}
        with pytest.raises(StorageError, match="mode=ro"):
            reader.delete(NS, "k")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE stepgraph_store_layout SET version = 2", "layout 2.*Upgrade"),
        ("UPDATE stepgraph_store_items SET value = '{'", "item 'k' in .* is damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_explained(store, url, path, damage, message):
    store.put(NS, "k", {})
    sql(path, damage)
    with stepgraph.open_store(url) as later, pytest.raises(StorageError, match=message):
        later.get(NS, "k")


@pytest.mark.parametrize("open_it", [stepgraph.open_store, stepgraph.open_cache])
def test_a_pickled_one_never_takes_another_file_at_its_path_for_its_own(open_it, url, path):
    with open_it(url) as original:
        pickled = pickle.dumps(original)
    pickle.loads(pickled).close()
    path.unlink()
    with pytest.raises(StorageError, match="not at that path here"):
        pickle.loads(pickled)
    assert not path.exists()
    with open_it(url) as other:
        other.setup()
    with pytest.raises(StorageError, match="not at that path here"):
        pickle.loads(pickled)


def test_the_cache_takes_any_path_and_only_bytes(tmp_path):
    with stepgraph.open_cache(f"sqlite:///{tmp_path}/a %41#é.db", timeout=1) as cache:
        cache.set({(NS, "k"): (b"x", None)})
        with pytest.raises(TypeError, match="holds bytes"):
            cache.set({(NS, "k"): ("x", None)})
    assert [file.name for file in tmp_path.iterdir()] == ["a %41#é.db"]
    with pytest.raises(StorageError, match="closed"):
        cache.get([(NS, "k")])


class Meddled(sqlite3.Connection):
    """Calls ``meddle`` before the second statement that reads the store's items, as another thread might."""

    meddle, reads = None, 0

    def cursor(self):
        return super().cursor(MeddledCursor)


class MeddledCursor(sqlite3.Cursor):
    def execute(self, statement, *values):
        conn = self.connection
        if conn.meddle and "stepgraph_store" in statement:
            conn.reads += 1
            if conn.reads == 2:
                conn.meddle()
        return super().execute(statement, *values)


@pytest.fixture
def meddled(path):
    with closing(sqlite3.connect(path, check_same_thread=False, factory=Meddled)) as conn:
        store = SqliteStore(conn)
        store.batch([PutOp(NS, key, {"n": 1}) for key in "ab"])
        yield conn, lambda: [item.value["n"] for item in store.batch([GetOp(NS, key) for key in "ab"])]
        assert conn.reads >= 2


def test_a_batch_of_reads_sees_one_moment(meddled, path):
    conn, read = meddled
    with SqliteStore.from_conn_string(str(path)) as other:
        conn.meddle = lambda: other.batch([PutOp(NS, key, {"n": 2}) for key in "ab"])
        assert (read(), read()) == ([1, 1], [2, 2])


def test_a_read_does_not_commit_what_the_connections_owner_writes_meanwhile(meddled):
    conn, read = meddled
    conn.execute("CREATE TABLE orders (n)")
    conn.meddle = lambda: conn.execute("INSERT INTO orders VALUES (1)")
    assert read() == [1, 1]
    conn.rollback()
    assert conn.execute("SELECT count(*) FROM orders").fetchall() == [(0,)]
