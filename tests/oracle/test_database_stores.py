"""The stores and the cache in databases answer as LangGraph's do."""

import asyncio
import importlib
import runpy
from pathlib import Path
from typing import TypedDict

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

PACKAGES = ("langgraph", "stepgraph")
FILTERS = [
    None,
    {"kind": "cat"},
    {"kind": "cat", "n": 2},
    {"on": True},
    {"n": {"$gt": 2}},
    {"n": {"$gte": 2, "$lt": 5}},
    {"kind": {"$ne": "cat"}},
    {"kind": {"$eq": "dog"}},
    {"tags": ["x"]},
]
LISTINGS = [
    {},
    {"prefix": ("a",)},
    {"suffix": ("x",)},
    {"prefix": ("*", "y")},
    {"max_depth": 1},
    {"limit": 2, "offset": 1},
]


@pytest.fixture(scope="module")
def server():
    cluster = runpy.run_path(str(Path(__file__).parents[2] / "contrib/stepgraph-postgres/tests/cluster.py"))
    with cluster["database_url"](cluster["PGVECTOR"]) as url:
        yield url


@pytest.fixture
def schemas(server):
    """A connection string for each package."""
    with psycopg.connect(server, autocommit=True) as conn:
        if not conn.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchall():
            pytest.skip("set STEPGRAPH_PGVECTOR_BIN to the programs of a PostgreSQL that has pgvector")
        conn.execute("CREATE EXTENSION IF NOT EXISTS vector; CREATE SCHEMA of_langgraph; CREATE SCHEMA of_stepgraph")
        yield {name: make_conninfo(server, options=f"-csearch_path=of_{name},public") for name in PACKAGES}
        conn.execute("DROP SCHEMA of_langgraph, of_stepgraph CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """The module's name, and a connection string for each package."""
    if request.param == "postgres":
        return "postgres", request.getfixturevalue("schemas")
    return "sqlite", {name: str(tmp_path / f"{name}.db") for name in PACKAGES}


def store_class(package, module, prefix=""):
    return getattr(importlib.import_module(f"{package}.store.{module}"), f"{prefix}{module.title()}Store")


def test_searches_and_listings_agree(database):
    def answers(package):
        with store_class(package, database[0]).from_conn_string(database[1][package]) as store:
            store.setup()
            for n, namespace in enumerate(map(tuple, ["a", "ax", "ay", "ayx", "b", "by", "ax"])):
                value = {"n": n, "kind": "cat" if n % 2 == 0 else "dog", "on": n > 3, "tags": ["x"] * (n % 3)}
                store.put(namespace, f"k{n}", value | {"owner": {"name": "Ann" if n < 2 else "Bo"}})
            store.delete(("b",), "k4")
            searches = [store.search(prefix, filter=one) for one in FILTERS for prefix in [(), ("a",), ("a", "y")]]
            found = [{item.key: (item.namespace, item.value, item.score) for item in items} for items in searches]
            return found, [store.list_namespaces(**options) for options in LISTINGS], store.get(("b",), "k4")

    assert answers("stepgraph") == answers("langgraph")


def test_an_async_program_with_expiry_runs_alike(database):
    async def answers(package):
        kind = store_class(package, database[0], "Async")
        async with kind.from_conn_string(database[1][package], ttl={"default_ttl": 60}) as store:
            await store.setup()
            await store.start_ttl_sweeper()
            await store.aput(("a",), "k", {"t": (1, 2)})
            item = await store.aget(("a",), "k")
            await store.stop_ttl_sweeper(timeout=0)
            return item.value, item.namespace, await store.sweep_ttl(), await store.alist_namespaces()

    assert asyncio.run(answers("stepgraph")) == asyncio.run(answers("langgraph"))


@pytest.mark.parametrize("distance", ["cosine", "l2", "inner_product"])
def test_order_and_scores_agree_on_postgresql(schemas, distance):
    def embed(texts):
        return [[float(text.count(letter)) for letter in "xyz"] for text in texts]

    def answers(package):
        index = {"dims": 3, "embed": embed, "fields": ["texts[*]"], "distance_type": distance}
        with store_class(package, "postgres").from_conn_string(schemas[package], index=index) as store:
            store.setup()
            for texts in (["xx"], ["zzz", "xxxxy"], ["xyyz"]):
                store.put(("a",), texts[0], {"texts": texts})
            store.put(("a",), "unindexed", {"texts": ["x"]}, index=False)
            return [
                [(item.key, item.score and round(item.score, 5)) for item in store.search(("a",), **options)]
                for options in ({}, {"query": "x"}, {"query": "x", "offset": 1, "limit": 1})
            ]

    assert answers("stepgraph") == answers("langgraph")


def test_langgraphs_items_are_never_taken_for_an_empty_store(database):
    from stepgraph.errors import StorageError

    theirs, ours = (store_class(name, database[0]).from_conn_string(database[1]["langgraph"]) for name in PACKAGES)
    with theirs as store:
        store.setup()
    with ours as store, pytest.raises(StorageError, match="holds LangGraph's store"):
        store.get(("a",), "k")


class State(TypedDict):
    n: int


@pytest.mark.parametrize("package", PACKAGES)
def test_a_result_cached_in_sqlite_serves_a_later_graph(package, tmp_path):
    graph, types, caches = (importlib.import_module(f"{package}.{name}") for name in ("graph", "types", "cache.sqlite"))
    builder = graph.StateGraph(State).add_node("work", lambda state: {"n": 1}, cache_policy=types.CachePolicy(ttl=600))
    builder.set_entry_point("work")
    first, second = (
        list(builder.compile(cache=caches.SqliteCache(path=str(tmp_path / "cache.db"))).stream({"n": 0})) for _ in "ab"
    )
    assert (first, second) == ([{"work": {"n": 1}}], [{"work": {"n": 1}, "__metadata__": {"cached": True}}])
