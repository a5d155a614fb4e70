"""What only format 2 can hold stays readable, and resumes."""

import asyncio
import shutil
from pathlib import Path

import pytest

from durability.support import thread
from golden import format_2
from history.samples import holder
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.types import Command


@pytest.fixture
def saver(tmp_path):
    copy = shutil.copyfile(Path(__file__).with_name("format-2.db"), tmp_path / "runs.db")
    with SqliteSaver.from_conn_string(copy) as opened:
        yield opened


def test_newer_values(saver):
    found, expected = holder(saver).get_state(thread("newer values")).values["item"], format_2.newer_values()
    assert found.pop("frame").equals(expected.pop("frame"))
    assert [(type(value), repr(value)) for value in found.values()] == [(type(v), repr(v)) for v in expected.values()]


@pytest.mark.parametrize("pruned", [False, True])
def test_items_that_sends_and_subgraphs_share(saver, pruned):
    graph, config = format_2.sharing().compile(saver), thread("sharing")
    saver.prune(["sharing"] if pruned else [])
    state = graph.get_state(config, subgraphs=True)
    assert [task.state.values for task in state.tasks] == [{"log": [*format_2.PAGES, "start"]}] * 2
    answers = {one.id: one.value for one in state.interrupts}
    assert graph.invoke(Command(resume=answers), config) == {"log": [*format_2.PAGES, "start", 61, 61]}


def test_the_calls_of_coroutines_in_a_second_attempt(saver):
    calls = []
    result = asyncio.run(format_2.gathering(calls).compile(saver).ainvoke(Command(resume="yes"), thread("gathering")))
    assert (result, calls) == ({"log": [["a", None], ["b", "yes"]]}, [])


def test_a_deadline_and_a_stalled_run(saver):
    graph = format_2.expiring().compile(saver, **format_2.OWNED)
    found = [(one.thread_id, one.status, one.metadata) for one in saver.threads(graph="golden")]
    assert found == [("stalled", "stalled", {}), ("expiring", "paused", {"team": "red"})]
    assert graph.get_state(thread("expiring")).interrupts[0].expires_at == format_2.DEADLINE
    graph.recover()
    graph.recover()
    assert graph.get_state(thread("expiring")).values == {"log": ["a", "no", "b"]}
    assert graph.get_state(thread("stalled")).next == ("b",)


def test_a_step_that_was_open_across_a_migration(saver):
    graph, expected = format_2.migrated(saver), {"cents": 335, "seen": ["x"]}
    assert graph.get_state(thread("migrated further")).values == expected
    assert graph.invoke(Command(resume=20), thread("migrated")) == expected
    assert len(saver.threads(metadata={"team": "blue"}, status="finished")) == 2
