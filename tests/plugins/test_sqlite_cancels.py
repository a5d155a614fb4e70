"""A run is cancelled while its call to SQLite waits. The call gets some patience, and never goes on after the run."""

import asyncio
import threading

import pytest

from durability.support import T, chain, says
from plugins.test_sqlite_sharing import Stalling
from stepgraph._effects import shield
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph_plugins.checkpointers.sqlite import _tables


async def cancelled_in_line(saver, *, patient):
    """What is due in the thread, once the run has ended and the line has cleared."""
    slow, blockers = Stalling(), []

    async def block(state):
        blockers.append(asyncio.create_task(saver.awrite("slow", "", slow, None, "token")))
        assert await asyncio.to_thread(slow.inside.wait, 30)
        return {"log": ["block"]}

    graph = chain(block=block, after=says("after")).compile(saver)
    run = asyncio.create_task(graph.ainvoke({"log": []}, T))
    while not (slow.inside.is_set() and saver._queue._waiting):
        await asyncio.sleep(0)
    for _ in range(5):
        run.cancel()
        await asyncio.sleep(0)
    if patient:
        assert not run.done()
        slow.release.set()
    with pytest.raises(asyncio.CancelledError):
        await run
    slow.release.set()
    await blockers[0]
    await saver.awrite("last in line", "", {}, None, "token")
    assert asyncio.all_tasks() == {asyncio.current_task()}
    return (await graph.aget_state(T)).next


def test_the_step_that_had_finished_is_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(shield, "PATIENCE", 60)
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        assert asyncio.run(cancelled_in_line(saver, patient=True)) == ("after",)


def test_a_write_that_outlasts_the_patience_is_withdrawn(tmp_path, monkeypatch):
    monkeypatch.setattr(shield, "PATIENCE", 0.01)
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        assert asyncio.run(cancelled_in_line(saver, patient=False)) == ("block",)


def test_a_loop_that_shuts_down_waits_for_a_write_that_has_begun(tmp_path, monkeypatch):
    """``asyncio.run`` cancels every task that is left, including any that has not had its first turn."""
    inside, release, events, write = threading.Event(), threading.Event(), [], _tables.write

    def slow_write(*args):
        inside.set()
        assert release.wait(30)
        write(*args)
        events.append("written")

    async def call(graph):
        try:
            await graph.ainvoke({"log": []}, T)
        finally:
            events.append("left")

    async def main(graph):
        run = asyncio.create_task(call(graph))
        assert await asyncio.to_thread(inside.wait, 30)
        run.cancel()
        threading.Timer(0.1, release.set).start()

    monkeypatch.setattr(_tables, "write", slow_write)
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        asyncio.run(main(chain(a=says("a")).compile(saver)))
    assert events == ["written", "left"]


def test_a_read_that_has_begun_ends_before_its_caller_does(tmp_path, monkeypatch):
    """The caller may go on to close the connection."""
    inside, release = threading.Event(), threading.Event()

    async def main(graph):
        monkeypatch.setattr(_tables, "head", lambda *_: inside.set() or (release.wait(30) and None))
        reading = asyncio.create_task(graph.aget_state(T))
        assert await asyncio.to_thread(inside.wait, 30)
        for _ in range(5):
            reading.cancel()
            await asyncio.sleep(0)
        was_done = reading.done()
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await reading
        return was_done

    monkeypatch.setattr(shield, "PATIENCE", 60)
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        saver.setup()
        assert not asyncio.run(main(chain(a=says("a")).compile(saver)))
