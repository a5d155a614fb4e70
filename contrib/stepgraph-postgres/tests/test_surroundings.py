"""Forks, failovers, rights, the environment, Windows' event loop, and giving space back."""

import asyncio
import multiprocessing
import random
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from urllib.parse import quote, urlencode

import psycopg
import pytest
from programs import THREAD, ainvoke, both_ways, chain, invoke, is_waited_for, thread
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg_pool import ConnectionPool
from stepgraph_postgres import AsyncPostgresSaver, PostgresSaver

from stepgraph.errors import StepgraphWarning, StorageError

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
DONE = {"log": [*"abc"]}


@contextmanager
def by_url(url, **options):
    with PostgresSaver(url, **options) as saver:
        yield saver


@contextmanager
def by_connection(url, **options):
    with psycopg.connect(url) as conn, PostgresSaver(conn, **options) as saver:
        yield saver


@contextmanager
def by_pool(url, **options):
    with ConnectionPool(url, min_size=3, open=False) as pool, PostgresSaver(pool, **options) as saver:
        pool.wait()
        yield saver


@contextmanager
def by_async_connection(url, **options):
    conn = asyncio.run(psycopg.AsyncConnection.connect(url))
    with AsyncPostgresSaver(conn, **options) as saver:
        yield saver
    asyncio.run(conn.close())


def in_children(*works):
    children = [multiprocessing.get_context("fork").Process(target=work, daemon=True) for work in works]
    for child in children:
        child.start()
    for child in children:
        child.join(30)
    assert [child.exitcode for child in children] == [0] * len(works)


def as_url(conninfo):
    return f"postgresql://?{urlencode(conninfo_to_dict(conninfo), quote_via=quote)}"


@pytest.mark.parametrize("make", [by_url, by_connection, by_pool, by_async_connection])
def test_forked_children_never_share_a_session(make, url, db):
    def child(name, run):
        def work():
            assert run(chain(saver), {"log": []}, thread(name)) == DONE
            if saver.conn is not None:
                assert run(chain(PostgresSaver(saver.conn)), {"log": []}, thread(name)) == {"log": [*"abcabc"]}
            saver.close()

        return work

    with make(url) as saver:
        ainvoke(chain(saver), {"log": []}, thread("before"))
        db.execute("ALTER TABLE stepgraph_heads ADD session int DEFAULT pg_backend_pid()")
        in_children(child("sync", invoke), child("async", ainvoke))
        assert ainvoke(chain(saver), {"log": []}, thread("after")) == DONE
        query = "SELECT count(DISTINCT session) FROM stepgraph_heads WHERE thread <> 'before'"
        assert db.execute(query).fetchone() == (3,)


@pytest.mark.parametrize("make", [by_url, by_connection])
def test_a_child_is_not_held_up_by_a_call_that_its_parent_was_making(make, url, db):
    with make(url, **({"max_connections": 1} if make is by_url else {})) as saver:
        saver.write("t", "", {}, None, "old")
        blocked = threading.Thread(target=saver.write, args=("t", "", {}, "old", "new"))
        with db.transaction():
            db.execute("SELECT FROM stepgraph_heads FOR UPDATE")
            blocked.start()
            while not is_waited_for(db):
                blocked.join(0.001)
            in_children(lambda: saver.write("child", "", {}, None, "token"))
        blocked.join()
        assert (saver.head("t"), saver.head("child")) == ("new", "token")


def test_a_pool_that_is_opened_after_the_fork_is_used(url):
    def work():
        with pool:
            assert invoke(chain(saver), {"log": []}) == DONE
            assert pool.get_stats()["requests_num"] > 3

    saver = PostgresSaver(pool := ConnectionPool(url, min_size=1, open=False))
    in_children(work)


def test_a_child_does_not_guess_where_its_parents_session_wants_its_tables(url):
    def refused():
        with pytest.raises(StorageError, match="before any fork"):
            saver.head("t")

    with by_connection(url) as saver:
        in_children(refused)
        saver.setup()
        in_children(lambda: saver.head("t"))


def let_new_sessions_write(db, allowed):
    db.execute(f"ALTER DATABASE postgres SET default_transaction_read_only = {not allowed}")


@pytest.mark.parametrize("make", [by_url, by_pool])
def test_connections_to_a_server_that_takes_no_writes_are_replaced(make, own_cluster):
    with psycopg.connect(own_cluster.url, autocommit=True) as db, PostgresSaver(own_cluster.url) as first:
        first.setup()
        for name, run in enumerate([invoke, ainvoke]):
            let_new_sessions_write(db, False)
            with make(own_cluster.url, reconnect_timeout=3600) as saver:
                with pytest.raises(StorageError, match=r"read-only.*primary"):  # at once: it never could write
                    run(chain(saver), {"log": []}, thread(name))
                saver.head("t"), asyncio.run(saver.ahead("t"))
                let_new_sessions_write(db, True)
                assert run(chain(saver), {"log": []}, thread(name)) == DONE


def test_a_run_waits_while_its_server_is_demoted(own_cluster):
    def demote(name):
        if name == "b":
            let_new_sessions_write(db, False)
            db.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'run'")
            threading.Timer(0.5, let_new_sessions_write, (db, True)).start()

    with (
        psycopg.connect(own_cluster.url, autocommit=True) as db,
        PostgresSaver(make_conninfo(own_cluster.url, application_name="run")) as saver,
    ):
        assert invoke(chain(saver, during=demote), {"log": []}) == DONE


@pytest.mark.parametrize("make", [by_connection, by_pool])
def test_a_connection_that_is_read_only_on_purpose_writes_nothing(make, url, saver):
    def read_only(conn):
        conn.read_only = True

    saver.setup()
    with psycopg.connect(url) as conn, ConnectionPool(url, min_size=1, configure=read_only, open=False) as pool:
        read_only(conn)
        with pytest.raises(StorageError, match="read-only"):
            PostgresSaver(pool if make is by_pool else conn).write("t", "", {}, None, "token")
        assert (conn.closed, saver.head("t")) == (False, None)


def test_the_rights_that_a_refusal_lists_are_enough(own_cluster):
    grants = [
        "USAGE ON SCHEMA",
        "EXECUTE ON ALL FUNCTIONS IN SCHEMA",
        "SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA",
    ]
    with psycopg.connect(own_cluster.url, autocommit=True) as db, PostgresSaver(own_cluster.url, schema="s") as owner:
        owner.setup()
        db.execute("REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA s FROM PUBLIC; CREATE ROLE app LOGIN PASSWORD 'app'")
        for grant in grants:
            db.execute(f"GRANT {grant} s TO app")
        with PostgresSaver(make_conninfo(own_cluster.url, user="app", password="app"), schema="s") as saver:
            for grant in grants:
                db.execute(f"REVOKE {grant} s FROM app")
                with pytest.raises(StorageError, match=f"permission denied.*{grant[:5]}"):
                    invoke(chain(saver), {"log": []})
                db.execute(f"GRANT {grant} s TO app")
                assert invoke(chain(saver), {"log": []}) == DONE
                saver.delete_thread("t")
            with pytest.raises(StorageError, match="Connect as their owner"):
                saver.vacuum()
        owner.vacuum()


@pytest.mark.parametrize(
    ("variables", "given", "expected"),
    [
        ({}, "", ("10", "30")),
        ({"PGCONNECT_TIMEOUT": "3"}, "", ("3", "30")),
        ({"PGCONNECT_TIMEOUT": "3"}, "connect_timeout=4", ("4", "30")),
        ({"PGSERVICE": "mine"}, "", ("5", "77")),
        ({}, "service=mine", ("10", "77")),
    ],
)
def test_the_savers_defaults_give_way_to_the_environment(variables, given, expected, url, tmp_path, monkeypatch):
    def watching(*args, **options):
        conn = connect(*args, **options)
        seen.update(conn.info.get_parameters(), **{k: str(v) for k, v in options.items()})
        return conn

    seen, connect = {}, psycopg.Connection.connect
    (tmp_path / "services").write_text("[mine]\nconnect_timeout=5\nkeepalives_idle=77\n")
    for name, value in {"PGSERVICEFILE": str(tmp_path / "services"), **variables}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(psycopg.Connection, "connect", watching)
    with PostgresSaver(f"{url} {given}") as saver:
        saver.setup()
    assert (seen["connect_timeout"], seen["keepalives_idle"]) == expected


def test_the_whole_address_may_come_from_the_environment(url, saver, monkeypatch):
    for name, value in conninfo_to_dict(url).items():
        monkeypatch.setenv("PGDATABASE" if name == "dbname" else f"PG{name.upper()}", value)
    with PostgresSaver("postgresql://") as bare:
        invoke(chain(bare), {"log": []})
    assert chain(saver).get_state(THREAD).values == DONE


def test_the_command_line_refuses_in_a_line_and_its_advice_can_be_followed(url, db, schema):
    def threads(address):
        command = [sys.executable, "-m", "stepgraph", "threads", "--checkpointer", address]
        return subprocess.run(command, capture_output=True, text=True)

    for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes"):
        db.execute(f"CREATE TABLE {table} (thread_id text)")
    [line] = threads(as_url(url)).stderr.splitlines()
    assert line.startswith("stepgraph: ") and "URL's query, schema=" in line
    own = f"{schema} &é"
    try:
        with PostgresSaver(url, schema=own) as saver:
            invoke(chain(saver), {"log": []}, thread("visitor"))
        assert "visitor" in threads(f"{as_url(url)}&schema={quote(own)}").stdout
        assert "visitor" in threads(as_url(url).replace("?", f"?schema={quote(own)}&")).stdout
    finally:
        db.execute(f'DROP SCHEMA "{own}" CASCADE')
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        [line] = threads(f"postgresql://127.0.0.1:{unheard.getsockname()[1]}/none?schema=s").stderr.splitlines()
    assert line.startswith("stepgraph: Cannot use PostgreSQL")


def test_a_schema_in_a_url_is_checked_like_any_other():
    with pytest.raises(ValueError, match="only one"):
        PostgresSaver("postgresql://127.0.0.1/db?schema=one", schema="other")
    with pytest.raises(ValueError, match="1 to 63"):
        PostgresSaver("postgresql://127.0.0.1/db?schema=")
    PostgresSaver("postgresql://user:a?schema=b@127.0.0.1/db", schema="other").close()


def test_async_calls_work_on_the_loop_that_psycopg_refuses(url, monkeypatch):
    class ProactorEventLoop(asyncio.SelectorEventLoop):
        pass

    async def main():
        with monkeypatch.context() as windows:
            windows.setattr(sys, "platform", "win32")
            with pytest.raises(psycopg.InterfaceError, match="ProactorEventLoop"):
                await psycopg.AsyncConnection.connect(url)
            await saver.awrite("t", "", {}, None, "token")
            return await saver.ahead("t")

    monkeypatch.setattr(asyncio, "ProactorEventLoop", ProactorEventLoop, raising=False)
    with PostgresSaver(url) as saver, asyncio.Runner(loop_factory=ProactorEventLoop) as runner:
        assert runner.run(main()) == "token"


def test_a_pipeline_warns_its_caller(url):
    async def main():
        async with AsyncPostgresSaver.from_conn_string(url, pipeline=True) as saver:
            await saver.setup()

    with pytest.warns(StepgraphWarning, match="pipeline") as caught:
        asyncio.run(main())
        with PostgresSaver.from_conn_string(url, pipeline=True) as saver:
            assert invoke(chain(saver), {"log": []}) == DONE
    assert [one.filename for one in caught] == [__file__] * 2


@pytest.mark.parametrize(
    ("make", "option"),
    [(by_connection, "max_connections"), (by_connection, "reconnect_timeout"), (by_pool, "max_connections")],
)
def test_an_option_about_connections_that_the_saver_will_not_open_warns(make, option, url):
    with pytest.warns(StepgraphWarning, match=f"Leave out {option},") as caught, make(url, **{option: 2}) as saver:
        assert invoke(chain(saver), {"log": []}) == DONE
    assert [one.filename for one in caught] == [__file__]


def test_a_write_on_a_pool_without_autocommit_is_one_round_trip(proxy):
    with ConnectionPool(proxy.url, min_size=1, open=False) as pool:
        (saver := PostgresSaver(pool)).setup()
        before = proxy.round_trips
        saver.write("t", "", {"a": b"1"}, None, "token")
        assert proxy.round_trips == before + 1
        with pool.connection() as conn:
            assert not conn.autocommit


@both_ways
@pytest.mark.parametrize("make", [by_url, by_connection, by_pool])
def test_vacuum_gives_freed_space_back(make, run, url, db):
    def size():
        return db.execute("SELECT pg_total_relation_size('stepgraph_records')").fetchone()[0]

    with make(url) as saver:
        invoke(chain(saver), {"log": [random.Random(0).randbytes(1_000_000)]}, thread("dropped"))
        invoke(chain(saver), {"log": []})
        saver.prune(["dropped"], strategy="delete")
        assert size() > 1_000_000
        saver.vacuum() if run is invoke else asyncio.run(saver.avacuum())
        assert size() < 100_000
        assert chain(saver).get_state(THREAD).values == DONE
