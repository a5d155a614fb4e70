"""SIGKILL at any moment, then resume: the result of an undisturbed run."""

import os

import pytest

from durability import programs
from durability.support import T, run_python
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")

KILLS = [(name, 41 if name.startswith(("subgraphs", "interrupts")) else 13, "inside") for name in programs.PROGRAMS]


@pytest.mark.parametrize(
    ("name", "stride", "where"), [*KILLS, ("fan_out", 11, "outside"), ("subgraphs", 37, "outside")]
)
def test_a_killed_run_resumes_to_the_same_result(name, stride, where, tmp_path):
    expected = programs.undisturbed(name, InMemorySaver())
    moments = run_python("-m", "durability.victim", name, tmp_path, stride, where).split()
    assert len(moments) >= 3
    for moment in moments:
        before, after = (tmp_path / f"{moment}.notes").read_text().split(), []
        with SqliteSaver.from_conn_string(tmp_path / f"{moment}.db") as saver:
            stored = programs.stored_labels(saver, T)
            graph = programs.build(name, saver, after.append)
            assert programs.finish(name, graph, T) == expected, f"killed at moment {moment}"
            assert next(graph.get_state_history(T)).values == expected
            assert programs.stored_labels(saver, T) >= set(expected["log"])
        if programs.saves_each_step(name):
            programs.check_only_work_in_flight_is_repeated(before, stored, after)
