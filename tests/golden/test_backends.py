"""What version 0.2 left in each kind of database stays readable, and takes more.

A contrib package's database is tried where the package is installed, and its server, if it has one, is named.
"""

import os
from datetime import date
from importlib.util import find_spec
from uuid import uuid4

import msgpack
import pytest

from durability.large import everything, go_on, shown
from durability.support import thread
from golden import backends
from golden.backends import ITEMS, NOTES, PROGRAMS, RESULTS, THREAD
from golden.files import golden
from stepgraph.checkpoint.memory import InMemorySaver

POSTGRES, REDIS = os.environ.get("STEPGRAPH_POSTGRES_URL"), os.environ.get("STEPGRAPH_REDIS_URL")
WITH_A_STORE = ["on_sqlite", *["on_postgres"] * bool(POSTGRES), *["on_redis"] * bool(REDIS)]
ALL = [*WITH_A_STORE, *["encrypted"] * bool(find_spec("stepgraph_encryption"))]


def in_a_file(kind, folder):
    (folder / "copy.db").write_bytes(golden(f"backend-{kind}.db.xz"))
    return backends.opened(kind, f"sqlite:///{folder / 'copy.db'}")


@pytest.fixture
def on_sqlite(tmp_path):
    with in_a_file("sqlite", tmp_path) as backend:
        yield backend


@pytest.fixture
def encrypted(tmp_path):
    with in_a_file("encrypted", tmp_path) as backend:
        yield backend


@pytest.fixture
def on_postgres():
    import psycopg

    schema = f"test_{uuid4().hex}"
    with psycopg.connect(POSTGRES, autocommit=True) as conn:
        has_vectors = conn.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchall()
        if not (has_vectors or os.environ.get("STEPGRAPH_PGVECTOR_BIN")):
            pytest.skip("set STEPGRAPH_PGVECTOR_BIN to the programs of a PostgreSQL that has pgvector")
        conn.execute("CREATE EXTENSION IF NOT EXISTS vector")
        conn.execute(golden("backend-postgres.sql.xz").decode().replace(backends.HOME, schema))
        with backends.opened("postgres", POSTGRES, schema) as backend:
            yield backend
        conn.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def on_redis():
    import redis

    home = uuid4().hex
    with redis.Redis.from_url(REDIS) as client:
        for key, data in msgpack.unpackb(golden("backend-redis.msgpack.xz")):
            client.restore(home.encode() + key, 0, data)
        with backends.opened("redis", REDIS, home) as backend:
            yield backend
        client.delete(*client.scan_iter(f"{home}:*"))


@pytest.fixture
def backend(request):
    return request.getfixturevalue(request.param)


def about_rain(store):
    return [(item.key, round(item.score, 6)) for item in store.search((), query="rain")]


@pytest.mark.parametrize("backend", ALL, indirect=True)
def test_a_paused_thread_is_listed_and_goes_on_like_a_new_one(backend):
    def course(graph):
        history = [shown(state) for state in graph.get_state_history(config)]
        before = history, shown(graph.get_state(config, subgraphs=True)), len(everything(graph.checkpointer, THREAD))
        return before, go_on(graph, config)

    config = thread(THREAD)
    assert [one.thread_id for one in backend.saver.threads(status="paused")] == [THREAD]
    assert course(PROGRAMS.paused().compile(backend.saver)) == course(backends.write_thread(InMemorySaver()))
    assert [one.status for one in backend.saver.threads()] == ["finished"]


@pytest.mark.parametrize("backend", WITH_A_STORE, indirect=True)
def test_a_stores_items_are_found_in_each_way(backend):
    store = backend.store
    assert [(item.key, repr(item.value)) for item in store.search(NOTES)] == [
        (key, repr(value)) for key, value in reversed(ITEMS.items())
    ]
    assert store.list_namespaces() == [("teams",), NOTES]
    assert [item.key for item in store.search((), filter={"cup.size": "L"})] == ["drink"]
    assert about_rain(store) == [("weather", 1), ("drink", 0)]


@pytest.mark.parametrize("backend", WITH_A_STORE, indirect=True)
def test_a_stores_items_are_replaced_and_deleted(backend):
    store, created = backend.store, backend.store.get(NOTES, "drink").created_at
    assert created.date() == date(2026, 12, 31)
    store.put(NOTES, "drink", {"text": "drinks rain"})
    store.delete(NOTES, "weather")
    assert about_rain(store) == [("drink", 1)]
    assert store.get(NOTES, "drink").created_at == created


@pytest.mark.parametrize("backend", WITH_A_STORE, indirect=True)
def test_a_caches_results_are_found_and_cleared(backend):
    assert backend.cache.get([*RESULTS]) == RESULTS
    backend.cache.clear([("nodes", "look up")])
    assert backend.cache.get([*RESULTS]) == {}
