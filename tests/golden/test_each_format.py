"""Threads that were stored in each format stay readable, and resume."""

import shutil
from pathlib import Path

import pytest

from durability.support import Log, chain, thread
from golden import threads
from golden.threads import page
from history.samples import SAMPLES, holder, portrait
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.types import Command


@pytest.fixture(params=["format-1.db", "format-2.db"])
def saver(request, tmp_path):
    copy = shutil.copyfile(Path(__file__).with_name(request.param), tmp_path / "runs.db")
    with SqliteSaver.from_conn_string(copy) as opened:
        yield opened


@pytest.mark.parametrize("name", SAMPLES)
def test_values_of_every_form(name, saver):
    if not SAMPLES[name]:
        pytest.skip("needs the time zone database")
    assert portrait(holder(saver).get_state(thread(f"values/{name}")).values["item"]) == portrait(SAMPLES[name])


def test_a_history_of_deltas(saver):
    graph, pages = threads.chat().compile(saver), [page(n) for n in range(80)]
    history = list(graph.get_state_history(thread("chat"), filter={"user": "ada", "source": "loop"}))
    assert [one.values["log"] for one in reversed(history)] == [pages[:n] for n in range(41)]
    assert [one.values for one in graph.get_state_history(thread("pruned"))] == [one.values for one in history[:2]]
    for name in ("chat", "pruned"):
        assert graph.invoke({"log": []}, thread(name)) == {"log": pages}


def test_a_full_record_in_the_middle_of_a_history(saver):
    history = holder(saver).get_state_history(thread("rewritten"))
    assert [one.values["item"] for one in history] == [letter * 8000 for letter in "ihgfedcba"]


def test_a_write_that_is_stored_as_a_delta(saver):
    (before,) = holder(saver).get_state_history(thread("edit"), filter={"step": 0})
    assert before.tasks[0].result == {"item": [page(0), page(1), page(2)]}


def test_a_pause_in_the_middle_of_a_step(saver):
    calls, config = [], thread("approval")
    graph = threads.approval(calls).compile(saver)
    state = graph.get_state(config)
    assert state.values == {"log": ["start", "edit", "done"]}
    assert {one.value for one in state.interrupts} == {"publish?", "ada 2?"}
    result = graph.invoke(Command(resume={one.id: one.value.upper() for one in state.interrupts}), config)
    assert result["log"] == ["start", "edit", "done", "draft", "PUBLISH?", "first", "ADA 2?", "joined", "last"]
    assert calls == ["joined", "last"]


def test_forks(saver):
    graph = chain(Log, "a", "b").compile(saver)
    history = list(graph.get_state_history(thread("forked")))
    assert [one.metadata["source"] for one in history] == ["update", "loop", "fork", "loop", "loop", "loop", "input"]
    assert history[0].parent_config == history[2].parent_config == history[4].config
    assert graph.invoke(None, thread("forked")) == {"log": ["a", "edit", "b"]}


def test_a_persistent_subgraph_and_private_state(saver):
    assert threads.memory().compile(saver).invoke({"log": []}, thread("memory")) == {"log": [(1, None), (2, "met")]}


def test_a_failure_a_finished_call_and_a_paused_error_handler(saver):
    calls = []
    graph = threads.failing(calls, down=False).compile(saver)
    assert "ConnectionError('down')" in [task.error for task in graph.get_state(thread("failing")).tasks]
    assert graph.invoke(Command(resume="yes"), thread("failing")) == {"log": ["KeyError('lost', 1)", "yes", 7]}
    assert not calls
