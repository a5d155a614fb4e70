"""The store and the cache, beyond the kit's laws."""

import asyncio
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from threading import Barrier

import psycopg
import pytest
from programs import chain, thread
from psycopg.conninfo import make_conninfo
from stepgraph_postgres import PostgresCache, PostgresSaver

import stepgraph
from stepgraph.errors import StorageError
from stepgraph.store.base import PutOp, SearchOp
from stepgraph.store.memory import InMemoryStore
from stepgraph.store.postgres import AsyncPostgresStore, PostgresStore

NS = ("a",)


@pytest.fixture
def store(url):
    with PostgresStore(url) as opened:
        yield opened


def letters(texts):
    return [[text.count(letter) for letter in "xyz"] for text in texts]


INDEX = {"dims": 3, "embed": letters, "fields": ["text"]}


def at_once(*calls):
    start = Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: (start.wait(), call())[1], calls))


LEAVES = [
    None,
    True,
    False,
    0,
    1,
    1.0,
    -2.5,
    10,
    2**70,
    "",
    "1",
    " 9 ",
    "1e1",
    "a",
    "B",
    "é",
    "'%s\\",
    "a\0",
    "\\u0000",
]
PARTS = [*LEAVES, "\ud800", [], [1], ["a", {"x": 1}], {}, {"x": 1}, {"x": "a", "y": 2}, {"x": [1]}]


def test_filters_mean_what_they_mean_in_memory(store):
    values = [{}, {"p.x": 1}, {"p.x": None, "p": {"x": 1}}, *({"p": part} for part in PARTS)]
    comparisons = [{sign: leaf} for sign, leaf in product(["$eq", "$ne", "$gt", "$lte"], LEAVES)]
    wanted = [*PARTS, *comparisons, {"$eq": {"x": 1}}, {"$gte": 1, "$lt": 10}, [{"$gt": 0}], {"x": {"$ne": 1}}]
    filters = [*({"p": one} for one in wanted), *({name: one} for name in ("p.x", "p.0", "';--") for one in (1, None))]
    model = InMemoryStore()
    for one in (store, model):
        one.batch([PutOp(NS, str(key), value) for key, value in enumerate(values)])
    for one in filters:
        ours, theirs = ({item.key: item.value for item in s.search(NS, filter=one, limit=99)} for s in (store, model))
        assert ours == theirs, one


def test_namespaces_are_ordered_and_matched_as_in_memory(store):
    labels, model, draw = ["a", "a\1", "a!", "B", "é", "*", "NULL", '{"a",}'], InMemoryStore(), random.Random(0)

    def some(least):
        return tuple(draw.choices(labels, k=draw.randint(least, least + 2)))

    puts = [PutOp(some(1), "k", {}) for _ in range(80)]
    store.batch(puts), model.batch(puts)
    for _ in range(80):
        asked = {"prefix": some(0), "suffix": some(0)[:1], "max_depth": draw.choice([None, 0, 1, 2])}
        assert store.list_namespaces(**asked) == model.list_namespaces(**asked), asked
        ours, theirs = ({item.namespace for item in s.search(asked["prefix"], limit=99)} for s in (store, model))
        assert ours == theirs


def test_a_value_comes_back_as_it_was_written_and_the_newest_first(store):
    value = {"z": 1e300, "a": -0.0, "text": "a\0b\ud800\\u0000", "nested": {"y": 1, "x": 2}}
    store.batch([PutOp((key,), key, value) for key in "bcab"])
    assert [(item.key, repr(item.value)) for item in store.search(())] == [(key, repr(value)) for key in "bac"]


@pytest.mark.parametrize(("key", "message"), [("a\0", "NUL"), ("k" * 3000, "limit of 2,400")], ids=["nul", "long"])
def test_a_key_that_cannot_be_held_is_refused_with_its_whole_batch(store, key, message):
    with pytest.raises(ValueError, match=message):
        store.batch([PutOp(NS, "good", {}), PutOp(NS, key, {})])
    assert store.search(()) == []


def test_a_database_with_no_encoding_and_a_schema_with_an_odd_name_serve(server_url, schema):
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {schema} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
        url, odd = make_conninfo(server_url, dbname=schema), "a'\"%s{0}"
        with PostgresStore(url, schema=odd) as store, PostgresCache(url, schema=odd) as cache:
            store.put(("é",), "é", {"é": "\U0001f9ea"}, ttl=1)
            cache.set({(NS, "k"): (b"x", 60)})
            assert store.search(("é",), filter={"é": "\U0001f9ea"}) == [store.get(("é",), "é")]
            assert (store.list_namespaces(), cache.get([(NS, "k")])) == ([("é",)], {(NS, "k"): b"x"})
        admin.execute(f"DROP DATABASE {schema} WITH (FORCE)")


def test_savers_stores_and_caches_that_start_at_once_share_a_new_schema(server_url, schema):
    url = f"{server_url}{'&' if '?' in server_url else '?'}schema={schema}"
    plugins = [open_it(url) for open_it in (stepgraph.checkpointer, stepgraph.open_store, stepgraph.open_cache) * 3]
    at_once(*(plugin.setup for plugin in plugins))
    plugins[1].put(NS, "k", {"n": 1})
    assert plugins[4].get(NS, "k").value == {"n": 1}
    for plugin in plugins:
        plugin.close()
    with psycopg.connect(server_url) as conn:
        conn.execute(f"DROP SCHEMA {schema} CASCADE")


def test_a_saver_and_a_store_share_one_connection_among_threads(url, store):
    with psycopg.connect(url) as conn:
        lent = PostgresStore(conn)
        graph = chain(PostgresSaver(conn), during=lambda name: lent.put(NS, f"{name}{random.random()}", {}))
        at_once(*(lambda name=name: graph.invoke({"log": []}, thread(name)) for name in "pqrstu"))
        conn.rollback()
    assert len(store.search(NS, limit=99)) == 18


def test_writes_remove_what_has_expired_unless_it_is_to_be_shown(url, db):
    with PostgresStore(url, ttl={"default_ttl": 0}) as store, PostgresCache(url) as cache:
        for key in "abc":
            store.put(NS, key, {})
            cache.set({(NS, key): (b"", 0)})
    assert db.execute("SELECT count(*) FROM stepgraph_store_items").fetchall() == [(0,)]
    assert db.execute("SELECT count(*) FROM stepgraph_cache").fetchall() == [(1,)]
    with PostgresStore(url, ttl={"omit_expired": False}) as store:
        store.batch([PutOp(NS, "brief", {}, ttl=0), PutOp(NS, "lasting", {}, ttl=1e9)])
        assert (len(store.search(NS)), store.sweep_ttl(), len(store.search(NS))) == (2, 1, 1)


def test_pools_are_made_from_a_pool_config(url):
    async def main():
        async with AsyncPostgresStore.from_conn_string(url, pool_config={"max_size": 3}) as store:
            await store.setup()
            await store.start_ttl_sweeper()
            await asyncio.gather(*(store.aput(NS, key, {}) for key in "abcdef"))
            assert (await store.sweep_ttl(), await store.stop_ttl_sweeper(), store.conn.max_size) == (0, True, 3)

    asyncio.run(main())
    with PostgresStore.from_conn_string(url, pool_config={"kwargs": {"autocommit": True}}) as store:
        assert len(store.search(NS)) == 6
    assert store.conn.closed


def test_a_pickled_store_finds_the_schema_of_a_lent_session(server_url, store, schema):
    store.put(NS, "k", {"n": 1})
    with psycopg.connect(server_url, autocommit=True) as conn:
        conn.execute(f"SET search_path = {schema}")
        with pickle.loads(pickle.dumps(PostgresStore(conn))) as twin:
            assert twin.get(NS, "k").value == {"n": 1}


def test_it_reconnects(store, db, schema, url):
    with PostgresStore(make_conninfo(url, application_name=schema)) as named:
        named.put(NS, "k", {"n": 1})
        ended = db.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s", [schema]
        ).fetchall()
        named.put(NS, "k", {"n": 2})
    assert (ended, store.get(NS, "k").value) == ([(True,)], {"n": 2})


def test_a_newer_layout_is_refused(store, url, db):
    store.setup()
    db.execute("UPDATE stepgraph_store_layout SET version = 2")
    with PostgresStore(url) as later, pytest.raises(StorageError, match=r"layout 2.*Upgrade"):
        later.get(NS, "k")


def test_a_server_without_pgvector_is_named_as_the_cause(url, db):
    if db.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchall():
        pytest.skip("this server has pgvector")
    with PostgresStore(url, index=INDEX) as store, pytest.raises(StorageError, match="needs the pgvector extension"):
        store.setup()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"dims": None}, "'dims'"),
        ({"distance_type": "taxi"}, "distance_type must be"),
        ({"ann_index_config": {"kind": "hnsw", "nlist": 3}}, "no setting 'nlist'"),
        ({"ann_index_config": {"m": "1); DROP"}}, "'m' to be a whole number"),
    ],
)
def test_a_bad_index_is_refused(url, extra, message):
    with pytest.raises(ValueError, match=message):
        PostgresStore(url, index=INDEX | extra)


@pytest.mark.parametrize(
    ("distance", "scores"),
    [
        ("cosine", {"x": 1, "xxxy": 0.9487, "z": 0, "-": 0}),
        ("l2", {"x": 0, "-": -1, "z": -1.4142, "xxxy": -2.2361}),
        ("inner_product", {"xxxy": 3, "x": 1, "z": 0, "-": 0}),
    ],
)
def test_each_distance_has_its_score(vector_url, distance, scores):
    with PostgresStore(vector_url, index=INDEX | {"distance_type": distance}) as store:
        for text in ("x", "xxxy", "z", "-"):
            store.put(NS, text, {"text": text})
        found = store.search(NS, query="x")
    assert [(item.key, round(item.score, 4)) for item in found] == list(scores.items())


@pytest.mark.parametrize("ann", [{"kind": "hnsw", "m": 8, "vector_type": "halfvec"}, {"kind": "ivfflat", "nlist": 4}])
def test_an_approximate_index_is_used_and_a_filter_still_fills_its_page(vector_url, ann):
    def embed(texts):
        return [[1, int(text) / 100, 0] for text in texts]

    index = {"dims": 3, "embed": embed, "fields": ["n"], "distance_type": "l2"}
    flat = {"kind": "flat", "vector_type": ann.get("vector_type", "vector")}
    with PostgresStore(vector_url, index=index | {"ann_index_config": flat}) as store:
        store.batch([PutOp(NS, str(n), {"n": n}) for n in range(600)])
    with psycopg.connect(vector_url, autocommit=True) as conn:
        store = PostgresStore(conn, index=index | {"ann_index_config": ann})
        store.setup()
        conn.execute("ANALYZE stepgraph_store_items, stepgraph_store_vectors; SET enable_sort = off; BEGIN")
        near, far = store.batch([SearchOp(NS, query="0", limit=2), SearchOp(NS, {"n": {"$gte": 598}}, query="0")])
        scans = conn.execute("SELECT pg_stat_get_xact_numscans(%s::regclass)", [f"stepgraph_store_{ann['kind']}_l2"])
        assert scans.fetchone()[0] >= 1
    assert [item.key for item in near + far] == ["0", "1", "598", "599"]


def test_racing_writers_leave_only_the_vectors_of_the_value_that_won(vector_url):
    stores = [PostgresStore(vector_url, index=INDEX) for _ in "xyz"]

    def write(store, text):
        for _ in range(15):
            store.batch([PutOp(NS, key, {"text": text}) for key in random.sample("abc", 3)])

    at_once(*(lambda pair=pair: write(*pair) for pair in zip(stores, "xyz", strict=True)))
    for text in "xyz":
        found = stores[0].search(NS, query=text)
        assert [item.score for item in found] == [float(item.value["text"] == text) for item in found]
        assert len(found) == 3 and len({item.value["text"] for item in found}) == 1
    with PostgresStore(vector_url) as plain:
        plain.put(NS, "a", {"text": "no longer indexed"})
    assert len(stores[0].search(NS, query="x")) == 2
    with pytest.raises(StorageError, match=r"vector\(3\).*vector\(4\)"):
        PostgresStore(vector_url, index=INDEX | {"dims": 4}).setup()
    for store in stores:
        store.close()
