"""A forked child's writes are kept, whatever was open at the fork and whatever the parent does next."""

import asyncio
import gc
import multiprocessing
import os
import threading
from contextlib import ExitStack, contextmanager

import pytest

import stepgraph
from durability.support import T, thread
from plugins.sqlite_support import connect, each_mode, forked, graph_on, in_a_child, needs_fork, run, threads_in
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from stepgraph.errors import StorageError

pytestmark = [needs_fork, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def opened(path):
    return stepgraph.checkpointer(f"sqlite:///{path}")


@contextmanager
def exposed(path):
    with opened(path) as saver:
        conn = saver.conn
        yield saver
        assert conn.execute("SELECT 1").fetchall() == [(1,)]


@contextmanager
def lent(path, **mode):
    with connect(path, **mode) as conn:
        yield SqliteSaver(conn)


@contextmanager
def beside_another_connection(path):
    with opened(path) as saver, connect(path) as other:
        saver.setup()
        other.execute("SELECT * FROM sqlite_master").fetchall()
        yield saver


@contextmanager
def on_aiosqlite(path, started=True):
    conn = pytest.importorskip("aiosqlite").connect(path)

    async def wait(awaitable):
        await awaitable

    if started:
        asyncio.run(wait(conn))
    try:
        with AsyncSqliteSaver(conn) as saver:
            yield saver
    finally:
        asyncio.run(conn.close())


def on_unstarted_aiosqlite(path):
    return on_aiosqlite(path, started=False)


def outlive_the_parent(path, context, inherits):
    """The parent closes the file between the child's two runs, and another saver comes and goes as well."""
    savers = []

    def early():
        savers.append(saver if inherits else opened(path))
        run(savers[0], "early")

    def late():
        asyncio.run(graph_on(savers[0]).ainvoke({"log": []}, thread("late")))

    with ExitStack() as parents:
        saver = parents.enter_context(context)
        run(saver, "before")
        with forked(early, late):
            run(saver, "after")
            parents.close()
            assert threads_in(path) == {"before", "early", "after"}
    assert threads_in(path) == {"before", "early", "after", "late"}


@pytest.mark.parametrize("inherits", [True, False])
@pytest.mark.parametrize(
    "make", [opened, exposed, lent, beside_another_connection, on_aiosqlite, on_unstarted_aiosqlite]
)
def test_a_child_goes_on_after_its_parent_has_closed_the_file(make, inherits, path):
    outlive_the_parent(path, make(path), inherits)


@each_mode
def test_a_lent_connection_in_any_mode_serves_the_child(mode, path):
    outlive_the_parent(path, lent(path, **mode), inherits=True)


def test_a_connection_that_has_outlived_its_saver_serves_the_child(path):
    with connect(path) as conn:
        run(SqliteSaver(conn), "before")
        gc.collect()
        with forked(lambda: None, lambda: run(SqliteSaver(conn), "late")):
            conn.close()
    assert threads_in(path) == {"before", "late"}


@pytest.mark.parametrize("make", [opened, lent])
def test_children_and_grandchildren_that_close_their_copies_harm_nobody(make, path):
    with make(path) as saver:

        def child():
            in_a_child(lambda: (run(saver, "grandchild"), saver.conn.close()))
            run(saver, "child")
            saver.conn.close()

        run(saver, "before")
        in_a_child(child)
        run(saver, "after")
        assert threads_in(path) == {"before", "grandchild", "child", "after"}


def test_a_child_may_change_folder_and_close_every_descriptor(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    with opened(path.name) as saver:
        run(saver, "before")
        if not (child := os.fork()):
            try:
                os.chdir("/")
                os.closerange(3, 1024)
                run(saver, "daemon")
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert threads_in(path) == {"before", "daemon"}


def test_a_saver_that_was_closed_stays_closed_across_a_fork(path):
    with opened(path) as saver:
        run(saver, "before")
        in_a_child(lambda: None)

    def use():
        with pytest.raises(StorageError, match="closed"):
            saver.head("before")

    use()
    in_a_child(use)


@pytest.mark.parametrize("make", [opened, lent, on_unstarted_aiosqlite])
def test_multiprocessing_forks_while_other_threads_write(make, path):
    stop, written = threading.Event(), []

    def keep_writing(name):
        while not stop.is_set():
            asyncio.run(saver.awrite(key := f"{name}-{len(written)}", "", {}, None, "token"))
            saver.write(key, "", {}, "token", "next")
            written.append(key)

    with make(path) as saver:
        writers = [threading.Thread(target=keep_writing, args=(name,)) for name in "xyz"]
        children = [multiprocessing.get_context("fork").Process(target=run, args=(saver, n)) for n in "abcdef"]
        run(saver, "before")
        for one in (*writers, *children):
            one.daemon = True
            one.start()
        stop.set()
        for one in (*writers, *children):
            one.join(30)
        assert [child.exitcode for child in children] == [0] * 6
        assert {saver.head(key) for key in written} == {"next"}
    assert threads_in(path) == {"before", *"abcdef"}


@pytest.mark.parametrize("url", ["memory", "sqlite:///:memory:"])
def test_a_fork_waits_for_a_write_in_progress_and_the_child_gets_a_copy_of_memory(url):
    inside, release = threading.Event(), threading.Event()

    class Slow(dict):
        def values(self):
            return self.stall(super().values())

        def items(self):
            return self.stall(super().items())

        def stall(self, result):
            inside.set()
            release.wait(30)
            return result

    def child():
        assert saver.head("slow") == "token"
        assert run(saver, "child") == {"log": ["a"]}

    with stepgraph.checkpointer(url) as saver:
        threading.Thread(target=saver.write, args=("slow", "", Slow(key=b"1"), None, "token")).start()
        assert inside.wait(30)
        threading.Timer(0.05, release.set).start()
        in_a_child(child)
        assert saver.head("child") is None


@each_mode
def test_a_child_forked_inside_a_transaction_is_refused_until_that_is_committed(mode, path):
    def refused():
        for one in (saver, opened(path)):
            with pytest.raises(StorageError, match="Commit before the fork"):
                graph_on(one).invoke({"log": []}, T)
        run(opened(path.with_name("other.db")), "unrelated")

    with lent(path, **mode) as saver:
        saver.setup()
        if not saver.conn.in_transaction:
            saver.conn.execute("BEGIN")
        saver.conn.execute("CREATE TABLE orders (item)")
        in_a_child(refused)
        saver.conn.execute("COMMIT")
        in_a_child(lambda: run(saver, "child"))
    assert threads_in(path) == {"child"}
