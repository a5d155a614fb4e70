"""The SQLite saver on other people's connections, on URLs with options, and on files that it may not write."""

import asyncio
import os
import random
import sqlite3
import sys
import tempfile
from pathlib import Path

import pytest

import stepgraph
from durability.support import T, run_python, sql, thread
from plugins.sqlite_support import connect, each_mode, graph_on, in_a_child, needs_fork, run, threads_in
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from stepgraph.errors import StepgraphWarning, StorageError

DONE = {"log": ["a"]}


@pytest.fixture
def path(tmp_path):
    """A file that holds the thread "t"."""
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        run(saver, "t")
    return tmp_path / "runs.db"


@pytest.fixture
def aiosqlite():
    return pytest.importorskip("aiosqlite")


def begin_an_order(conn):
    if not conn.in_transaction:
        conn.execute("BEGIN")
    conn.execute("INSERT INTO orders VALUES ('tea')")


@each_mode
def test_a_read_leaves_the_owners_transaction_open_and_a_write_commits_it(mode, path):
    sql(path, "CREATE TABLE orders (item)")
    with connect(path, **mode) as conn:
        saver, was_in_transaction = SqliteSaver(conn), conn.in_transaction
        begin_an_order(conn)
        assert graph_on(saver).get_state(T).values == DONE
        assert conn.in_transaction and sql(path, "SELECT * FROM orders") == []
        run(saver, "new")
        assert (sql(path, "SELECT * FROM orders"), threads_in(path)) == ([("tea",)], {"t", "new"})
        assert conn.in_transaction == was_in_transaction
        conn.commit()


@each_mode
def test_a_lent_connection_sees_what_others_write_after_it_has_read(mode, tmp_path):
    with connect(tmp_path / "new.db", **mode) as conn, SqliteSaver.from_conn_string(tmp_path / "new.db") as other:
        graph = graph_on(SqliteSaver(conn))
        for name in "abc":
            assert graph.get_state(thread(name)).values == {}
            run(other, name)
            assert graph.get_state(thread(name)).values == DONE


@each_mode
def test_an_owners_transaction_that_cannot_be_committed_is_not_rolled_back(mode, path):
    sql(path, "CREATE TABLE items (name PRIMARY KEY)")
    sql(path, "CREATE TABLE orders (item REFERENCES items DEFERRABLE INITIALLY DEFERRED)")
    with connect(path, **mode) as conn:
        if conn.in_transaction:
            conn.execute("COMMIT")
        conn.execute("PRAGMA foreign_keys=ON")
        begin_an_order(conn)
        with pytest.raises(StorageError, match="FOREIGN KEY"):
            run(SqliteSaver(conn), "new")
        assert conn.execute("SELECT * FROM orders").fetchall() == [("tea",)]


def test_a_text_factory_neither_matters_nor_changes(path):
    with connect(path) as conn:
        conn.text_factory = bytes
        assert run(SqliteSaver(conn), "t") == {"log": ["a", "a"]}
        assert conn.text_factory is bytes


def test_syncs_reach_the_drive_on_macos_too(path):
    with connect(path) as conn, SqliteSaver.from_conn_string(path) as own:
        for saver in (SqliteSaver(conn), own):
            run(saver, "t")
            assert saver.conn.execute("PRAGMA fullfsync").fetchall() == [(1,)]


@each_mode
@pytest.mark.parametrize("in_memory", [False, True])
def test_an_aiosqlite_connection_is_itself_used(aiosqlite, mode, in_memory, tmp_path):
    async def main():
        async with aiosqlite.connect(":memory:" if in_memory else tmp_path / "new.db", **mode) as conn:
            await conn.execute("CREATE TABLE orders (item)")
            await conn.execute("INSERT INTO orders VALUES ('tea')")
            graph = graph_on(AsyncSqliteSaver(conn))
            await asyncio.gather(*(graph.ainvoke({"log": []}, thread(name)) for name in "abc"))
            await conn.rollback()
            assert graph_on(AsyncSqliteSaver(conn)).get_state(thread("b")).values == DONE
            return await conn.execute_fetchall("SELECT item, count(*) FROM orders, stepgraph_heads")

    assert asyncio.run(main()) == [("tea", 3)]


@pytest.mark.parametrize("started", [False, True])
def test_an_aiosqlite_connection_keeps_the_options_of_its_uri(aiosqlite, started, path):
    async def main():
        conn = aiosqlite.connect(f"{path.as_uri()}?mode=ro", uri=True)
        try:
            async with AsyncSqliteSaver(await conn if started else conn) as saver:
                assert (await graph_on(saver).aget_state(T)).values == DONE
                with pytest.raises(StorageError, match="readonly"):
                    await saver.adelete_thread("t")
        finally:
            await conn.close()

    asyncio.run(main())
    assert threads_in(path) == {"t"}


def test_a_closed_aiosqlite_connection_still_names_its_file_but_its_memory_is_gone(aiosqlite, path):
    async def used_and_closed(where):
        async with aiosqlite.connect(where) as conn:
            graph = graph_on(AsyncSqliteSaver(conn))
            await graph.ainvoke({"log": []}, thread("new"))
        return graph

    assert asyncio.run(used_and_closed(path)).get_state(thread("new")).values == DONE
    with pytest.raises(StorageError, match="closed"):
        asyncio.run(used_and_closed(":memory:")).get_state(T)


def test_a_program_that_never_awaits_or_closes_its_aiosqlite_connection_exits(aiosqlite, path):
    program = """
import aiosqlite, signal, sys
from plugins.sqlite_support import run
from stepgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
getattr(signal, "alarm", int)(30)
saver = AsyncSqliteSaver(aiosqlite.connect(sys.argv[1]))
run(saver, "new")
"""
    run_python("-c", program, path)
    assert threads_in(path) == {"t", "new"}


@pytest.mark.parametrize("name", ["runs.db", "100% #1 & more.db", "é%20.db"])
def test_a_query_is_no_part_of_the_files_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with stepgraph.checkpointer(f"sqlite:///{name}?mode=rwc&timeout=5") as saver:
        run(saver, "t")
        assert saver.conn.execute("PRAGMA busy_timeout").fetchall() == [(5000,)]
    assert (os.listdir(), threads_in(name)) == ([name], {"t"})


@pytest.mark.parametrize(
    ("query", "error", "message"),
    [
        ("mod=ro", ValueError, "no option 'mod'"),
        ("timeout=soon", ValueError, "number of seconds"),
        ("timeout=-1", ValueError, "number of seconds"),
        ("mode=read", StorageError, "no such access mode"),
        ("mode=rw", StorageError, "unable to open"),
    ],
)
def test_a_bad_option_is_named_and_makes_no_file(query, error, message, tmp_path):
    with pytest.raises(error, match=message):
        stepgraph.checkpointer(f"sqlite:///{tmp_path}/runs.db?{query}")
    assert os.listdir(tmp_path) == []


@pytest.mark.skipif(sys.platform == "win32", reason="no name has a question mark there")
def test_a_file_that_is_named_with_a_query_still_opens_until_it_is_renamed(path):
    odd = path.rename(f"{path}?timeout=5")
    with pytest.warns(StepgraphWarning, match="Rename"), stepgraph.checkpointer(f"sqlite:///{odd}") as saver:
        assert graph_on(saver).get_state(T).values == DONE
    odd.rename(path)
    with stepgraph.checkpointer(f"sqlite:///{odd}") as saver:
        assert graph_on(saver).get_state(T).values == DONE


def test_a_wait_for_another_writer_ends_at_the_timeout(path):
    with connect(path) as other, stepgraph.checkpointer(f"sqlite:///{path}", timeout=0.01) as saver:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StorageError, match="end that one's transaction"):
            run(saver, "new")
        other.rollback()
        assert run(saver, "new") == DONE


def check_it_reads_and_refuses_writes(saver):
    saver.setup()
    assert graph_on(saver).get_state(T).values == DONE
    with pytest.raises(StorageError, match="To write, open it again"):
        run(saver, "new")


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
@pytest.mark.parametrize("option", ["mode=ro", "immutable=1"])
def test_a_file_that_is_opened_read_only_is_read_and_unchanged(journal, option, path):
    sql(path, f"PRAGMA journal_mode={journal}")
    before, uri = path.read_bytes(), f"{path.as_uri()}?{option}"
    with (
        stepgraph.checkpointer(f"sqlite:///{path}?{option}") as by_url,
        SqliteSaver.from_conn_string(uri) as by_uri,
        connect(uri, uri=True) as conn,
    ):
        for saver in (by_url, by_uri, SqliteSaver(conn)):
            check_it_reads_and_refuses_writes(saver)
    assert path.read_bytes() == before


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
@pytest.mark.parametrize(("file_mode", "folder_mode"), [(0o444, 0o555), (0o644, 0o555), (0o444, 0o755)])
def test_files_and_folders_that_may_not_be_written_are_read(journal, file_mode, folder_mode, path):
    def as_an_ordinary_user():
        if not os.geteuid():
            os.setuid(65534)
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            copy = Path(folder, "copy.db")
            copy.write_bytes(whole)
            copy.chmod(file_mode)
            os.chmod(folder, folder_mode)
            with SqliteSaver.from_conn_string(copy) as own, connect(copy) as conn:
                check_it_reads_and_refuses_writes(own)
                check_it_reads_and_refuses_writes(SqliteSaver(conn))
            for one in (Path(folder), *Path(folder).iterdir()):
                one.chmod(0o755)
            with SqliteSaver.from_conn_string(copy) as saver:
                run(saver, "new")
            assert threads_in(copy) == {"t", "new"}

    assert threads_in(path) == {"t"}  # imports all that the child will need
    sql(path, f"PRAGMA journal_mode={journal}")
    whole = path.read_bytes()
    in_a_child(as_an_ordinary_user)


def fill_and_prune(saver):
    graph = graph_on(saver)
    for name in ("kept", "dropped"):
        graph.invoke({"log": [random.Random(name).randbytes(1_000_000 if name == "dropped" else 10)]}, thread(name))
    saver.prune(["dropped"], strategy="delete")


def on_disk(path):
    return sum(file.stat().st_size for file in path.parent.iterdir())


@each_mode
def test_vacuum_gives_freed_space_back_while_others_have_the_file_open(mode, path):
    with connect(path, **mode) as conn, SqliteSaver.from_conn_string(path) as own:
        for vacuum in (SqliteSaver(conn).vacuum, lambda: asyncio.run(own.avacuum())):
            fill_and_prune(own)
            history = list(own.list(None))
            assert on_disk(path) > 1_000_000
            vacuum()
            assert on_disk(path) < 100_000
            assert list(own.list(None)) == history


def test_vacuum_says_when_a_reader_keeps_the_file_from_shrinking(path):
    with connect(path) as reader, stepgraph.checkpointer(f"sqlite:///{path}?timeout=0") as saver:
        fill_and_prune(saver)
        reader.execute("BEGIN").execute("SELECT count(*) FROM stepgraph_heads").fetchall()
        with pytest.raises(StorageError, match="End it, and vacuum again"):
            saver.vacuum()
        reader.rollback()
        saver.vacuum()
        assert on_disk(path) < 100_000


def test_the_log_shrinks_again_after_a_large_write(path):
    with SqliteSaver.from_conn_string(path) as saver:
        saver.write("large", "", {"key": bytes(12_000_000)}, None, "token")
        run(saver, "new")
        assert os.path.getsize(f"{path}-wal") <= 4 << 20


def test_a_subclass_may_keep_and_wrap_the_connection(path):
    class Mine(SqliteSaver):
        def __init__(self, conn):
            super().__init__(conn)
            self.raw, self.conn = self.conn, "wrapped"

    with Mine.from_conn_string(path) as saver:
        assert (run(saver, "new"), saver.conn) == (DONE, "wrapped")
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        saver.raw.execute("SELECT 1")
