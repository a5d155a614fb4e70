"""Writers that wait on one file share a commit, and each still has an outcome of its own."""

import asyncio
import gc
import os
import signal
import sqlite3
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import stepgraph
from durability.support import T, sql
from plugins.sqlite_support import connect, graph_on
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError, ThreadConflictError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def saver(path):
    with SqliteSaver.from_conn_string(path) as made:
        made.setup()
        yield made


class Stalling(dict):
    """Records that hold their write inside its transaction, until they are released."""

    def __init__(self):
        super().__init__(key=b"slow")
        self.inside, self.release = threading.Event(), threading.Event()

    def items(self):
        self.inside.set()
        assert self.release.wait(30)
        return super().items()


def commits(path):
    """How many transactions the log holds: the last frame of each gives the database's size."""
    with open(f"{path}-wal", "rb") as log:
        data = log.read()
    frame = 24 + int.from_bytes(data[8:12])
    return sum(any(data[at + 4 : at + 8]) for at in range(32, len(data), frame))


def stored(path):
    return {name.decode(): data for name, data in sql(path, "SELECT thread, data FROM stepgraph_records")}


def put(saver, name, data=b"1", expect=None):
    return saver.awrite(name, "", {"first": b"0", "key": data} if data != b"1" else {"key": data}, expect, "token")


def behind_a_slow_write(saver, calls, meanwhile=lambda tasks: None):
    """The outcomes of calls that all start while a write is stuck. So the loop has to run in that time."""

    async def main():
        slow = Stalling()
        first = asyncio.create_task(saver.awrite("slow", "", slow, None, "token"))
        assert await asyncio.to_thread(slow.inside.wait, 30)
        tasks = [asyncio.create_task(call) for call in calls]
        await asyncio.sleep(0)
        assert not any(task.done() for task in (first, *tasks))
        meanwhile(tasks)
        await asyncio.sleep(0)
        slow.release.set()
        await first
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(main())


@pytest.mark.parametrize("count", [1, 5])
def test_coroutines_share_a_commit_through_any_number_of_savers(count, saver, path):
    with ExitStack() as stack:
        savers = [saver, *(stack.enter_context(SqliteSaver.from_conn_string(path)) for _ in range(count - 1))]
        before = commits(path)
        assert behind_a_slow_write(saver, [put(savers[n % count], str(n)) for n in range(50)]) == [None] * 50
        assert (commits(path) - before, len(stored(path))) == (2, 51)


def test_coroutines_that_are_ready_together_share_one_commit(saver, path):
    async def user(name):
        for turn in range(3):
            sum(range(20_000))  # long enough, over all users, for another thread to get a turn
            await put(saver, name, expect="token" if turn else None)

    async def main():
        await asyncio.gather(*map(user, map(str, range(50))))

    before = commits(path)
    asyncio.run(main())
    assert commits(path) - before < 10


def test_threads_share_commits_and_each_finds_its_write_stored_on_return(saver, path):
    slow, together = Stalling(), threading.Barrier(21)

    def write(name):
        together.wait(30)
        saver.write(name, "", {"key": b"1"}, None, "token")
        return name in stored(path)

    before = commits(path)
    with ThreadPoolExecutor(21) as pool:
        pool.submit(saver.write, "slow", "", slow, None, "token")
        assert slow.inside.wait(30)
        found = pool.map(write, map(str, range(20)))
        together.wait(30)
        threading.Timer(0.2, slow.release.set).start()
        assert all(found)
    assert commits(path) - before < 11


def test_each_write_has_its_own_token_check_in_the_order_of_arrival(saver, path):
    calls = [put(saver, "a"), put(saver, "a", b"2"), put(saver, "b", expect="none"), put(saver, "c")]
    before = commits(path)
    outcomes = behind_a_slow_write(saver, calls)
    assert [type(one) for one in outcomes] == [type(None), ThreadConflictError, ThreadConflictError, type(None)]
    assert (stored(path), commits(path) - before) == ({"slow": b"slow", "a": b"1", "c": b"1"}, 2)


def test_writes_that_keep_the_token_land_in_order_or_are_each_refused(saver, path):
    saver.write("a", "", {"gone": b"0"}, None, "old")
    writes = [
        ("", {"key": b"1", "gone": None}, "old", "old"),
        ("sub", {"key": b"2"}, "old", "old"),
        ("", {"key": b"3"}, "old", "old"),
        ("", {}, "old", "new"),
        ("", {"key": b"4"}, "old", "old"),
        ("", {"late": b"5"}, "old", "old"),
    ]
    outcomes = behind_a_slow_write(saver, [saver.awrite("a", *write) for write in writes])
    assert [type(one) for one in outcomes] == [type(None)] * 4 + [ThreadConflictError] * 2
    assert outcomes[4] is not outcomes[5]
    assert [saver.read("a", ns, "", "~", None) for ns in ("", "sub")] == [[("key", b"3")], [("key", b"2")]]


@pytest.mark.parametrize("fault", ["unstorable", "ABORT", "ROLLBACK", "full"])
def test_a_write_that_fails_halfway_leaves_nothing_and_harms_no_other(fault, saver, path):
    data = object() if fault == "unstorable" else bytes(500_000)
    if fault == "full":
        saver.conn.execute("PRAGMA max_page_count = 50")
    elif fault != "unstorable":
        action = f"BEGIN SELECT RAISE({fault}, 'refused'); END"
        sql(path, f"CREATE TRIGGER picky BEFORE INSERT ON stepgraph_records WHEN length(new.data) > 9 {action}")
    calls = [put(saver, "a"), put(saver, "bad", data), put(saver, "a", b"2"), put(saver, "c")]
    outcomes = behind_a_slow_write(saver, calls)
    assert [type(one) for one in outcomes] == [type(None), StorageError, ThreadConflictError, type(None)]
    assert "'bad'" in str(outcomes[1]) and saver.head("bad") is None
    assert stored(path) == {"slow": b"slow", "a": b"1", "c": b"1"}


def test_a_commit_that_fails_acknowledges_nothing(saver, path):
    def refuse_commits(action, what, *_):
        refuse = (action, what) == (sqlite3.SQLITE_TRANSACTION, "COMMIT")
        return sqlite3.SQLITE_DENY if refuse else sqlite3.SQLITE_OK

    async def main():
        return await asyncio.gather(*(put(saver, name) for name in "abc"), return_exceptions=True)

    saver.conn.set_authorizer(refuse_commits)
    assert ([type(one) for one in asyncio.run(main())], stored(path)) == ([StorageError] * 3, {})


def test_all_who_waited_for_a_locked_file_are_told_so(saver, path):
    async def main(hasty):
        return await asyncio.gather(*(put(hasty, name) for name in "abc"), return_exceptions=True)

    with connect(path) as other, stepgraph.checkpointer(f"sqlite:///{path}?timeout=0.01") as hasty:
        other.execute("BEGIN IMMEDIATE")
        for name, error in zip("abc", asyncio.run(main(hasty)), strict=True):
            assert type(error) is StorageError and f"'{name}'" in str(error) and "locked" in str(error)


def test_a_saver_that_is_closed_in_the_queue_harms_no_other(saver, path):
    with SqliteSaver.from_conn_string(path) as leaving:
        outcomes = behind_a_slow_write(saver, [put(leaving, "a"), put(saver, "b")], lambda _: leaving.close())
    assert ([type(one) for one in outcomes], set(stored(path))) == ([StorageError, type(None)], {"slow", "b"})


def test_reads_that_wait_together_each_get_their_own_answer_or_error(saver, path):
    for name in "ab":
        saver.write(name, "", {"key": name.encode()}, None, f"token-{name}")
    with SqliteSaver.from_conn_string(path) as closed:
        pass

    async def main(*more):
        reads = saver.ahead("a"), saver.aread("b", "", "", "~", None), saver.ahead("nobody")
        return await asyncio.gather(*reads, *more, saver.ahead("b"), return_exceptions=True)

    answers = ["token-a", [("key", b"b")], None, "token-b"]
    assert asyncio.run(main()) == answers
    for faulty in (saver.aread("a", "", object(), "~", None), closed.ahead("a")):
        outcomes = asyncio.run(main(faulty))
        assert isinstance(outcomes.pop(3), StorageError)
        assert outcomes == answers


def test_reads_that_wait_together_open_no_transaction_that_the_connections_owner_could_join(path):
    async def main():
        return await asyncio.gather(*map(lent.ahead, "ab"))

    with connect(path) as conn:
        lent, in_transaction = SqliteSaver(conn), []
        lent.write("a", "", {}, None, "token")
        conn.set_trace_callback(lambda statement: in_transaction.append(conn.in_transaction))
        assert asyncio.run(main()) == ["token", None]
    assert in_transaction == [False, False]


def test_a_blocked_event_loop_holds_up_no_other(saver, monkeypatch):
    monkeypatch.setattr("stepgraph_plugins.checkpointers.sqlite._queue._IDLE", 3600)

    async def two_reads():
        return await asyncio.wait_for(asyncio.gather(saver.ahead("a"), saver.ahead("b")), 30)

    async def block():
        with ThreadPoolExecutor(1) as other:
            return other.submit(asyncio.run, two_reads()).result()

    async def main():
        return await asyncio.gather(saver.ahead("first in line"), block())

    assert asyncio.run(main()) == [None, [None, None]]


def test_a_cancelled_write_that_has_not_begun_never_lands(saver, path):
    outcomes = behind_a_slow_write(saver, [put(saver, "a"), put(saver, "b")], lambda tasks: tasks[0].cancel())
    assert (type(outcomes[0]), set(stored(path))) == (asyncio.CancelledError, {"slow", "b"})


def test_a_cancelled_write_that_has_begun_ends_before_its_caller_does(saver, path):
    async def main():
        slow = Stalling()
        task = asyncio.create_task(saver.awrite("slow", "", slow, None, "token"))
        assert await asyncio.to_thread(slow.inside.wait, 30)
        for _ in range(5):
            task.cancel()
            await asyncio.sleep(0)
        assert not task.done()
        slow.release.set()
        await asyncio.wait([task])
        return task.cancelled(), stored(path)

    assert asyncio.run(main()) == (True, {"slow": b"slow"})


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_in_the_queue_harms_no_other(saver, path):
    slow = Stalling()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(saver.write, "slow", "", slow, None, "token")
        assert slow.inside.wait(30)
        previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()
                saver.write("interrupted", "", {"key": b"1"}, None, "token")
        finally:
            signal.signal(signal.SIGUSR1, previous)
            slow.release.set()
        first.result()
    saver.write("later", "", {"key": b"1"}, None, "token")
    assert set(stored(path)) == {"slow", "later"}


def test_async_graphs_need_none_of_the_loops_threads(saver):
    class NoThreads(ThreadPoolExecutor):
        def submit(self, *_):
            raise AssertionError("the default executor was used")

    async def main():
        asyncio.get_running_loop().set_default_executor(NoThreads())
        await put(saver, "a")
        return await saver.ahead("a"), await saver.aread("a", "", "", "~", None)

    assert asyncio.run(main()) == ("token", [("key", b"1")])


def test_async_graphs_go_through_the_methods_that_a_subclass_replaces(path):
    class Reversing(SqliteSaver):
        def head(self, thread):
            return super().head(thread + "!")

        def read(self, thread, *more):
            return [(key, data[::-1]) for key, data in super().read(thread + "!", *more)]

        def write(self, thread, ns, records, *more):
            super().write(thread + "!", ns, {key: data and data[::-1] for key, data in records.items()}, *more)

    with Reversing.from_conn_string(path) as saver:
        for _ in range(2):
            asyncio.run(graph_on(saver).ainvoke({"log": []}, T))
        assert (graph_on(saver).get_state(T).values, set(stored(path))) == ({"log": ["a", "a"]}, {"t!"})


def test_a_saver_that_is_dropped_leaves_no_thread_and_closes_its_file(path):
    before, saver = set(threading.enumerate()), stepgraph.checkpointer(f"sqlite:///{path}")
    asyncio.run(put(saver, "a"))
    gone = weakref.ref(saver)
    del saver
    for helper in set(threading.enumerate()) - before:
        helper.join(30)
        assert not helper.is_alive()
    gc.collect()
    assert (gone(), os.listdir(path.parent)) == (None, ["runs.db"])
