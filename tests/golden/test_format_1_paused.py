"""Threads that release 260301c left paused in a subgraph go on, and are pruned, like those of this version."""

import pytest

from durability.support import thread
from golden.files import golden
from golden.paused_threads import STEPS, TEAMS, team, worker
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.types import Command


@pytest.fixture
def saver(tmp_path):
    (tmp_path / "runs.db").write_bytes(golden("format-1-paused.db.xz"))
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as opened:
        yield opened


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("answered", [False, True])
@pytest.mark.parametrize("name", TEAMS)
def test_each_persistent_subgraph_remembers_the_turn_that_was_paused(saver, name, answered, pruned):
    heard = []
    graph = team(TEAMS[name], heard).compile(saver)
    saver.prune([name] if pruned else [])
    if answered:
        graph.invoke(Command(resume="yes"), thread(name))
    heard.clear()
    graph.invoke({"log": [3]}, thread(name))
    assert heard[1:] == [[1, 2, 3] if persistent else [3] for persistent in TEAMS[name]]


def test_pruning_drops_the_past_steps_of_the_paused_subgraph(saver):
    saver.prune(["worker"])
    assert len(list(saver.list(thread("worker")))) == 2
    result = worker().compile(saver).invoke(Command(resume="yes"), thread("worker"))
    assert result == {"log": [*map(str, range(STEPS)), "yes"]}
