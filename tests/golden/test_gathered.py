"""Coroutines and classes are known again in another process, on any version of Python."""

import asyncio

import pytest

from durability.support import thread
from golden import gathered
from golden.files import golden
from history.samples import holder
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.types import Command


@pytest.fixture
def saver(tmp_path):
    (path := tmp_path / "runs.db").write_bytes(golden("format-2-gathered.db.xz"))
    with SqliteSaver.from_conn_string(path) as opened:
        yield opened


@pytest.mark.parametrize("stored", [True, False], ids=["stored", "new"])
@pytest.mark.parametrize("how", gathered.FLOWS)
def test_coroutines_that_start_in_another_order_find_their_results(saver, how, stored):
    calls, config = [], thread(how if stored else "new")
    if not stored:
        asyncio.run(gathered.flow(saver, how, "ab", []).ainvoke(1, config))
    result = asyncio.run(gathered.flow(saver, how, "ba", calls).ainvoke(Command(resume="yes"), config))
    assert result == {"a": "a", "b": "b", "own": "own", "answer": "yes"}
    assert calls == []


def test_classes_of_one_name_keep_apart(saver):
    kinds = gathered.verdicts()
    assert [*map(type, holder(saver).get_state(thread("verdicts")).values["item"])] == kinds
