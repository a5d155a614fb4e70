"""URLs, connections and pools, from sync and async code."""

import asyncio
import os
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote, urlencode

import cluster
import psycopg
import pytest
from programs import THREAD, State, ainvoke, both_ways, chain, is_waited_for, thread
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row, scalar_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

import stepgraph
from stepgraph.checkpoint.postgres import PostgresSaver
from stepgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from stepgraph.errors import StorageError
from stepgraph.graph import START, StateGraph
from stepgraph.types import Send

DONE = {"log": [*"abc"]}
SECRET = "hunter" + "2x"  # in two parts, since a traceback quotes source lines


def as_url(conninfo, scheme="postgresql"):
    return f"{scheme}://?{urlencode(conninfo_to_dict(conninfo), quote_via=quote)}"


def sessions(db, name):
    return db.execute("SELECT count(*) FROM pg_stat_activity WHERE application_name = %s", [name]).fetchone()[0]


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "aiopostgres"])
def test_the_scheme_names_the_plugin(url, saver, scheme):
    with stepgraph.checkpointer(as_url(url, scheme), max_connections=1) as named:
        chain(named).invoke({"log": []}, THREAD)
    assert chain(saver).get_state(THREAD).values == DONE


def test_the_command_line_takes_a_url(url, saver, tmp_path):
    (tmp_path / "app.py").write_text("import programs\ngraph = programs.chain(None)\n")

    def shell(*arguments):
        command = [Path(sys.executable).with_name("stepgraph"), *arguments, "--checkpointer", as_url(url)]
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    shell("run", "app.py:graph", "--input", '{"log": []}', "--thread", "from-the-shell")
    assert chain(saver).get_state(thread("from-the-shell")).values == DONE
    assert "from-the-shell" in shell("threads")


def test_from_conn_string_closes_at_the_end_of_the_block(url):
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        assert chain(saver).invoke({"log": []}, THREAD) == DONE
    with pytest.raises(StorageError, match="is closed"):
        saver.head("t")


def test_async_calls_on_a_url_use_no_thread(url):
    class NoThreads(ThreadPoolExecutor):
        def submit(self, *_):
            raise AssertionError("a thread was used")

    async def node(_):
        return {"log": ["a"]}

    async def main():
        async with AsyncPostgresSaver.from_conn_string(url) as saver:
            await saver.setup()  # looking up a host name does take a thread
            asyncio.get_running_loop().set_default_executor(NoThreads())
            graph = StateGraph(State).add_node(node).add_edge(START, "node").compile(checkpointer=saver)
            return await graph.ainvoke({"log": []}, THREAD)

    assert asyncio.run(main()) == {"log": ["a"]}


def test_many_runs_on_one_loop_after_another_share_a_few_connections(url, db, schema):
    async def main(graph, batch):
        return await asyncio.gather(*(graph.ainvoke({"log": []}, thread(f"{batch}{n}")) for n in range(8)))

    with PostgresSaver(make_conninfo(url, application_name=schema), max_connections=2) as saver:
        for batch in "xy":
            assert asyncio.run(main(chain(saver), batch)) == [DONE] * 8
        assert sessions(db, schema) == 2


@pytest.mark.parametrize("autocommit", [True, False])
@pytest.mark.parametrize("pooled", [True, False])
def test_sync_calls_on_the_loop_of_an_async_handle_do_not_deadlock(url, pooled, autocommit):
    builder = StateGraph(State).add_node("work", lambda n: {"log": [n]})
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(4)])
    options = {"autocommit": autocommit, "row_factory": dict_row, "prepare_threshold": 0}

    async def main():
        if pooled:
            handle = AsyncConnectionPool(url, kwargs=options, min_size=1, open=False)
        else:
            handle = await psycopg.AsyncConnection.connect(url, **options)
        async with handle, AsyncPostgresSaver(handle) as saver:
            await saver.setup()
            graph = builder.compile(checkpointer=saver)
            busy = asyncio.create_task(graph.ainvoke({"log": []}, thread("async")))
            await asyncio.sleep(0)  # it now holds the only connection
            assert graph.invoke({"log": []}, THREAD) == await busy == {"log": [0, 1, 2, 3]}
            assert graph.get_state(thread("async")).values == (await graph.aget_state(THREAD)).values

    asyncio.run(main())


def test_sync_calls_follow_the_search_path_of_an_async_session(server_url, db, schema):
    async def main():
        conn = await psycopg.AsyncConnection.connect(server_url, autocommit=True)
        async with conn, AsyncPostgresSaver(conn) as saver:
            await conn.execute(f"SET search_path = {schema}")
            await saver.setup()
            chain(saver).invoke({"log": []}, THREAD)

    asyncio.run(main())
    assert db.execute("SELECT thread FROM stepgraph_heads").fetchall() == [(b"t",)]


def test_a_sync_call_does_not_guess_where_an_async_session_wants_its_tables(url):
    async def main():
        async with await psycopg.AsyncConnection.connect(url) as conn, AsyncPostgresSaver(conn) as saver:
            with pytest.raises(StorageError, match=r"await saver.setup\(\)"):
                saver.head("t")

    asyncio.run(main())


@both_ways
def test_a_lent_connection_is_left_as_it_was(url, run):
    with psycopg.connect(url, row_factory=scalar_row, prepare_threshold=0) as conn:
        with PostgresSaver(conn) as saver:
            assert run(chain(saver), {"log": []}) == chain(saver).get_state(THREAD).values == DONE
        assert (conn.info.transaction_status, conn.autocommit) == (TransactionStatus.IDLE, False)
        assert conn.execute("SELECT count(*) FROM pg_prepared_statements", prepare=False).fetchone() == 0


def test_a_transaction_left_open_survives_reads_and_is_committed_by_a_write(url, saver):
    saver.setup()
    with psycopg.connect(url) as conn:
        conn.execute("SELECT 1")
        lent = PostgresSaver(conn)
        assert lent.head("t") is None
        assert conn.info.transaction_status == TransactionStatus.INTRANS
        lent.write("t", "", {}, None, "token")
        assert saver.head("t") == "token"


@pytest.mark.parametrize(("block", "message"), [("transaction", "Transaction context"), ("pipeline", "pipeline mode")])
def test_a_block_that_would_hold_the_commit_back_is_refused(url, saver, block, message):
    saver.setup()
    with psycopg.connect(url) as conn, getattr(conn, block)(), pytest.raises(StorageError, match=message):
        PostgresSaver(conn).write("t", "", {}, None, "token")
    assert saver.head("t") is None


def test_a_pool_that_is_exhausted_or_closed_says_so(url):
    with ConnectionPool(url, min_size=1, open=False) as pool, pool.connection():
        pool.timeout = 0.01
        with pytest.raises(StorageError, match="couldn't get a connection"):
            PostgresSaver(pool).setup()
    with pytest.raises(StorageError, match="closed"):
        PostgresSaver(pool).setup()


def test_a_write_is_one_round_trip(proxy):
    with PostgresSaver(proxy.url) as saver:
        saver.setup()
        before = proxy.round_trips
        saver.write("t", "", {"a": b"1", "b": None, "c": b"3"}, None, "token")
        assert proxy.round_trips == before + 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connections_alone(url, db, schema):
    query = f"SELECT pid FROM pg_stat_activity WHERE application_name = '{schema}'"
    with PostgresSaver(make_conninfo(url, application_name=schema), reconnect_timeout=0) as saver:
        saver.setup()
        [parents] = db.execute(query).fetchall()
        if not (child := os.fork()):
            try:
                saver.head("t")
                saver.write("t", "", {}, None, f"{psycopg.connect(url).execute(query).rowcount} sessions")
                saver.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert saver.head("t") == "2 sessions"
        assert parents in db.execute(query).fetchall()


def test_a_cancelled_write_frees_its_connection_and_never_lands(url, db):
    async def main(saver):
        await saver.awrite("t", "", {}, None, "old")
        with db.transaction():
            db.execute("SELECT FROM stepgraph_heads FOR UPDATE")
            blocked = asyncio.create_task(saver.awrite("t", "", {"a": b"1"}, "old", "new"))
            while not (is_waited_for(db) or blocked.done()):
                await asyncio.sleep(0.001)
            blocked.cancel()
            with pytest.raises(asyncio.CancelledError):
                await blocked
        return await saver.ahead("t")

    with PostgresSaver(url, max_connections=1) as saver:
        assert asyncio.run(main(saver)) == "old"


def told(error):
    """All that the error reveals, with the variables of the frames from this package inwards."""
    frames = error.__traceback__
    while "stepgraph_postgres" not in frames.tb_frame.f_code.co_filename:
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames, capture_locals=isinstance(error, StorageError))
    return "".join(report.format()) + repr(error.__context__)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:{}%zz@127.0.0.1:{port}/db",
        "postgresql://me:x@{}@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{port}/{}@127.0.0.1/db",
        "postgresql://me:{}@[127.0.0.1/db",
        "postgresql://me:{}@127.0.0.1:{port}/db?nonsense=1",
        "postgresql://me:{}\ud800@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{}",
        "postgresql:me:{}@127.0.0.1",
        "host=127.0.0.1 port={port} password=two {}",
    ],
)
def test_a_malformed_address_is_refused_without_being_quoted(template):
    with pytest.raises(ValueError, match="percent-encode") as caught:
        PostgresSaver(template.format(SECRET, port=cluster.free_port()))
    assert SECRET not in told(caught.value)


@both_ways
def test_a_failed_login_or_connection_gives_the_cause_but_no_password(own_cluster, run):
    saver = stepgraph.checkpointer(own_cluster.url.replace(own_cluster.password, SECRET), reconnect_timeout=3600)
    with pytest.raises(StorageError, match="password authentication failed") as refused:
        run(chain(saver), {"log": []})
    own_cluster.stop()
    with pytest.raises(StorageError, match=str(own_cluster.port)) as down:
        run(chain(saver), {"log": []})
    assert SECRET not in told(refused.value) + told(down.value) + repr(saver) + repr(vars(saver))


@pytest.mark.parametrize(
    "options", [{"schema": ""}, {"schema": "x" * 64}, {"max_connections": 0}, {"reconnect_timeout": -1}]
)
def test_a_bad_option_is_named(url, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        PostgresSaver(url, **options)


def test_something_that_is_no_connection_is_refused_without_being_quoted():
    with pytest.raises(TypeError, match="connection or pool, not <class 'dict'>") as caught:
        PostgresSaver({"password": SECRET})
    assert SECRET not in str(caught.value)


def test_one_saver_serves_sync_and_async_runs_in_turn(saver):
    graph = chain(saver, "a")
    graph.invoke({"log": []}, THREAD)
    ainvoke(graph, {"log": []})
    assert graph.invoke({"log": []}, THREAD) == {"log": [*"aaa"]}
