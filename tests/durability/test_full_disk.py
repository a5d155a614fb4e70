"""A full disk raises at the step that meets it, and the thread resumes once there is room."""

import os
import random
import sqlite3
from contextlib import closing

import pytest

from durability.support import Calls, Log, T, chain, run_python
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError
from stepgraph.graph import END

STEPS = 12
EXPECTED = {"log": [random.Random(n).randbytes(20_000) for n in range(STEPS)]}


def filling(saver, calls):
    def step(state):
        calls.append(len(state["log"]))
        return {"log": [EXPECTED["log"][calls[-1]]]}

    builder = chain(Log, step=step)
    return builder.add_conditional_edges("step", lambda s: "step" if len(s["log"]) < STEPS else END).compile(saver)


def fill_then_resume(saver, asynchronous, make_room):
    calls = []
    graph = Calls(filling(saver, calls), asynchronous)
    with pytest.raises(StorageError, match=r"thread 't'.*(full|I/O)"):
        graph.invoke({"log": []}, T)
    failed = calls[-1]
    assert 0 < failed < STEPS - 1
    assert graph.get_state(T).values == {"log": EXPECTED["log"][:failed]}
    make_room()
    assert graph.invoke(None, T) == EXPECTED
    assert calls == [*range(failed + 1), *range(failed, STEPS)]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_database_at_its_page_limit(asynchronous, tmp_path):
    with closing(sqlite3.connect(tmp_path / "runs.db", check_same_thread=False)) as connection:
        connection.execute("PRAGMA max_page_count = 50")
        fill_then_resume(
            SqliteSaver(connection), asynchronous, lambda: connection.execute("PRAGMA max_page_count = 100000")
        )


def under_a_file_size_limit(path):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, before[1]))
    with SqliteSaver.from_conn_string(path) as saver:
        fill_then_resume(saver, False, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, before))


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_a_file_that_the_system_will_not_let_grow(tmp_path):
    code = "import sys; from durability.test_full_disk import under_a_file_size_limit as run; run(sys.argv[1])"
    run_python("-c", code, tmp_path / "runs.db")
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        assert filling(saver, []).get_state(T).values == EXPECTED
