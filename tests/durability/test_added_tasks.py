"""A Command adds a task to a step that had one. The run is cut short with one of the two finished, and resumed."""

import asyncio
from contextlib import suppress

import pytest

from durability.support import T, chain, says
from golden.files import golden
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.types import Command, Send

GOTOS = {"node": "added", "send": Send("added", {}), "send to the same node": Send("due", {})}


def build(saver, hangs=lambda name, state: None):
    def node(name):
        async def act(state):
            await (hangs(name, state) or asyncio.sleep(0))
            return {"log": [name if state else f"{name}, sent"]}

        return act

    builder = chain(first=says("first"), due=node("due"), last=says("last")).add_node("added", node("added"))
    return builder.compile(saver, interrupt_before=["due"])


async def cut_and_resumed(saver, goto, slow, durability):
    """``slow`` is "due" or "added": the task that the first try does not finish."""
    never = asyncio.Event()
    graph = build(saver, lambda name, state: ((name == "due" and bool(state)) == (slow == "due")) and never.wait())
    await graph.ainvoke({"log": []}, T)
    run = asyncio.ensure_future(graph.ainvoke(Command(goto=goto), T))
    while not any(task.result for task in (await graph.aget_state(T)).tasks):
        await asyncio.sleep(0)
    run.cancel()
    with suppress(asyncio.CancelledError):
        await run
    return await build(saver).ainvoke(None, T, durability=durability)


def results_of_the_step(graph):
    [step] = [snapshot for snapshot in graph.get_state_history(T) if len(snapshot.tasks) == 2]
    return [(task.name, task.result) for task in step.tasks]


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("slow", ["due", "added"])
@pytest.mark.parametrize("goto", GOTOS)
def test_each_task_has_its_own_result_in_the_history(goto, slow, durability, tmp_path):
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        log = asyncio.run(cut_and_resumed(saver, GOTOS[goto], slow, durability))["log"]
    name = "due" if "same" in goto else "added"
    said = name if goto == "node" else f"{name}, sent"
    assert sorted(log) == sorted(["first", "due", said, "last"])
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        assert build(saver).get_state(T).values == {"log": log}
        found = results_of_the_step(build(saver))
    assert sorted(found, key=str) == sorted([("due", {"log": ["due"]}), (name, {"log": [said]})], key=str)


def test_no_checkpoint_carries_a_result_beside_two_tasks(tmp_path, monkeypatch):
    """The first readers of format 2 refuse one that does."""
    from stepgraph._storage.chain import Chain

    made, add = [], Chain.add
    monkeypatch.setattr(Chain, "add", lambda *args: made.append(args[2]) or add(*args))
    for slow in ("due", "added"):
        with SqliteSaver.from_conn_string(tmp_path / f"{slow}.db") as saver:
            asyncio.run(cut_and_resumed(saver, "added", slow, "sync"))
    assert [record.result for record in made if len(record.ran) == 2] == [None, None]


def test_a_stored_one_that_does_is_read(tmp_path):
    """Commit 59280ae wrote the file, with ``cut_and_resumed(saver, "added", "added", "sync")``."""
    (tmp_path / "runs.db").write_bytes(golden("format-2-added-task.db.xz"))
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        graph = build(saver)
        assert graph.get_state(T).values == {"log": ["first", "added", "due", "last"]}
        assert results_of_the_step(graph) == [("due", {"log": ["due"]}), ("added", {"log": ["added"]})]
        assert graph.invoke({"log": ["more"]}, T)["log"][-2:] == ["more", "first"]
