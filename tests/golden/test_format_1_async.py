"""The coroutines of threads that release 260301c left find what they had stored."""

import asyncio
import sys

import pytest

from durability.support import thread
from golden.async_threads import killed, remembering, timed
from golden.files import golden
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.types import Command

as_written = pytest.mark.skipif(sys.version_info >= (3, 12), reason="wait_for makes a task only on Python 3.11")


@pytest.fixture(params=["whole", "pruned"])
def saver(tmp_path, request):
    (tmp_path / "runs.db").write_bytes(golden("format-1-async.db.xz"))
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as opened:
        opened.prune(["timed", "remembering", "killed"] if request.param == "pruned" else [])
        yield opened


@as_written
def test_calls_in_and_after_wait_for(saver):
    calls = []
    result = asyncio.run(timed(calls).compile(saver).ainvoke(Command(resume="yes"), thread("timed")))
    assert (result, calls) == ({"log": ["ann", "bob", "cy", "yes"]}, [])


@as_written
def test_persistent_subgraphs_in_wait_for(saver):
    result = asyncio.run(remembering().compile(saver).ainvoke({"log": [2]}, thread("remembering")))
    assert result["log"][-1] == [[1, 2], [1, 2]]


def test_calls_of_a_node_that_was_killed_before_it_had_a_record(saver):
    calls = []
    graph = killed(calls).compile(saver)
    asyncio.run(graph.ainvoke(None, thread("killed")))
    result = asyncio.run(graph.ainvoke(Command(resume="yes"), thread("killed")))
    assert (result, calls) == ({"log": ["ann", "bob", "yes"]}, [])
