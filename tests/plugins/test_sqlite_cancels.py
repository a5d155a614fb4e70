"""A run is cancelled while its write waits in line. The write gets some patience, and never lands after the run."""

import asyncio

import pytest

from durability.support import T, chain, says
from plugins.test_sqlite_sharing import Stalling
from stepgraph._effects import shield
from stepgraph.checkpoint.sqlite import SqliteSaver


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
