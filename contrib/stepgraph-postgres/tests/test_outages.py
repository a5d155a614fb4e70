"""Restarts, and requests or replies that the network loses."""

import asyncio
from contextlib import ExitStack
from itertools import count
from threading import Timer

import psycopg
import pytest
from programs import THREAD, both_ways, chain, thread
from psycopg.conninfo import make_conninfo
from psycopg_pool import AsyncConnectionPool, ConnectionPool
from stepgraph_postgres import AsyncPostgresSaver, PostgresSaver

from stepgraph.errors import StorageError, ThreadConflictError

DONE = {"log": ["in", *"abc"]}
WRITE, DELETE = b".stepgraph_write(", b".stepgraph_delete("


def history(graph, config):
    return [(snapshot.metadata["step"], snapshot.values) for snapshot in graph.get_state_history(config)]


@both_ways
@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_run_outlasts_a_restart(own_cluster, run, mode):
    ran, comeback = [], Timer(0.1, own_cluster.start)

    def during(name):
        ran.append(name)
        if name == "b":
            own_cluster.stop(mode)
            comeback.start()

    with PostgresSaver(own_cluster.url) as saver:
        graph = chain(saver, during=during)
        assert run(graph, {"log": ["in"]}) == graph.get_state(THREAD).values == DONE
    comeback.join()
    assert ran == [*"abc"]


def test_a_run_on_a_pool_outlasts_a_restart(own_cluster):
    def during(name):
        if name == "b":
            own_cluster.stop()
            own_cluster.start()

    async def main():
        async with AsyncConnectionPool(own_cluster.url, min_size=2, open=False) as pool:
            return await chain(AsyncPostgresSaver(pool), during=during).ainvoke({"log": ["in"]}, thread("async"))

    with ConnectionPool(own_cluster.url, min_size=2, open=False) as pool:
        assert chain(PostgresSaver(pool), during=during).invoke({"log": ["in"]}, THREAD) == DONE
    assert asyncio.run(main()) == DONE


@pytest.mark.parametrize("lent", [True, False])
@pytest.mark.filterwarnings("ignore:Leave out reconnect_timeout")
def test_a_run_that_cannot_reconnect_fails_clearly_and_resumes(own_cluster, lent):
    ran = []
    with ExitStack() as stack:
        conn = stack.enter_context(psycopg.connect(own_cluster.url)) if lent else own_cluster.url
        saver = stack.enter_context(PostgresSaver(conn, reconnect_timeout=3600 if lent else 0.2))
        graph = chain(saver, during=lambda name: name == "b" and own_cluster.stop())
        with pytest.raises(StorageError, match=r"Cannot use PostgreSQL for thread 't'.*may or may not") as caught:
            graph.invoke({"log": ["in"]}, THREAD)
    assert ("Given a URL or a pool, stepgraph reconnects" in str(caught.value)) == lent
    own_cluster.start()
    with PostgresSaver(own_cluster.url) as saver:
        assert chain(saver, during=ran.append).invoke(None, THREAD) == DONE
    assert ran == [*"bc"]


def test_a_write_survives_a_crash_though_the_session_turned_synchronous_commit_off(own_cluster):
    with psycopg.connect(own_cluster.url, autocommit=True) as db:
        db.execute("ALTER SYSTEM SET wal_writer_delay = '10s'")
        db.execute("SELECT pg_reload_conf()")
    with PostgresSaver(make_conninfo(own_cluster.url, options="-csynchronous_commit=off")) as saver:
        for number in range(5):
            saver.write(str(number), "", {"key": b"data"}, None, "token")
        own_cluster.stop("immediate")
        own_cluster.start()
        assert len(saver.logs()) == 5


@both_ways
@pytest.mark.parametrize("what", ["request", "reply"])
def test_losing_each_write_in_turn_changes_nothing(proxy, run, what):
    with PostgresSaver(proxy.url) as saver:
        ran = []
        graph = chain(saver, during=ran.append)
        run(graph, {"log": ["in"]})
        for skip in count():
            ran.clear()
            proxy.lose(what, WRITE, skip)
            assert run(graph, {"log": ["in"]}, thread(skip)) == DONE
            assert (ran, history(graph, thread(skip))) == ([*"abc"], history(graph, THREAD))
            if proxy.lost == skip:
                break
    assert proxy.lost >= 4


def test_a_lost_reply_on_a_pool_is_not_applied_twice(proxy):
    with ConnectionPool(proxy.url, min_size=2, open=False) as pool:
        graph = chain(PostgresSaver(pool))
        graph.invoke({"log": ["in"]}, thread("undisturbed"))
        proxy.lose("request", WRITE, meanwhile=lambda: proxy.lose("reply", WRITE))
        assert graph.invoke({"log": ["in"]}, THREAD) == DONE
        assert (proxy.lost, history(graph, THREAD)) == (2, history(graph, thread("undisturbed")))


def test_a_lost_reply_on_a_lone_connection_fails_and_resumes_without_repeating_the_node(proxy, saver):
    ran = []

    def during(name):
        ran.append(name)
        if name == "b":
            proxy.lose("reply", WRITE)

    with psycopg.connect(proxy.url, autocommit=True) as conn, pytest.raises(StorageError, match="may or may not"):
        chain(PostgresSaver(conn), during=during).invoke({"log": ["in"]}, THREAD)
    assert (chain(saver, during=ran.append).invoke(None, THREAD), ran) == (DONE, [*"abc"])


def test_a_write_overtaken_while_its_reply_was_lost_is_not_called_a_conflict(proxy, saver):
    with PostgresSaver(proxy.url) as unlucky:
        unlucky.setup()
        proxy.lose("reply", WRITE, meanwhile=lambda: saver.write("t", "", {"key": b"later"}, "mine", "theirs"))
        with pytest.raises(StorageError, match="may or may not have been stored") as caught:
            unlucky.write("t", "", {"key": b"first"}, None, "mine")
    assert not isinstance(caught.value, ThreadConflictError)
    assert (saver.head("t"), saver.read("t", "", "", "~", None)) == ("theirs", [("key", b"later")])


@pytest.mark.parametrize("what", ["request", "reply"])
def test_setup_reads_and_deletes_outlast_a_loss(proxy, what):
    with PostgresSaver(proxy.url) as saver:
        proxy.lose(what, b"CREATE TABLE")
        saver.write("t", "", {"key": b"data"}, None, "token")
        proxy.lose(what, b"SELECT token")
        assert saver.head("t") == "token"
        proxy.lose(what, DELETE)
        saver.delete_thread("t")
        assert (proxy.lost, saver.head("t"), saver.logs()) == (3, None, [])


def test_a_delete_whose_reply_was_lost_spares_a_thread_begun_since(proxy, saver):
    saver.write("t", "", {"key": b"old"}, None, "old")
    proxy.lose("reply", DELETE, meanwhile=lambda: saver.write("t", "", {"key": b"new"}, None, "new"))
    with PostgresSaver(proxy.url) as unlucky, pytest.raises(StorageError, match="another run has changed"):
        unlucky.delete_thread("t")
    assert (saver.head("t"), saver.read("t", "", "", "~", None)) == ("new", [("key", b"new")])
