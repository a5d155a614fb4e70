"""The reader in docs/storage-format.md, which does not use stepgraph, sees what stepgraph sees."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from durability.support import Log, chain, thread
from fuzz.subjects import large
from golden import threads
from stepgraph._storage.formats.compression import DICTIONARY
from stepgraph.checkpoint.sqlite import SqliteSaver

PAGE = Path(__file__).parents[2] / "docs" / "storage-format.md"


@pytest.fixture
def db(tmp_path):
    copy = shutil.copyfile(Path(threads.__file__).with_name("format-1.db"), tmp_path / "runs.db")
    with closing(sqlite3.connect(copy, check_same_thread=False)) as connection:
        yield connection


def formats_read(db, name):
    """Compare the log at every checkpoint of every namespace."""
    example, defined = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[-1], {}
    exec(example.partition("\ndb = ")[0], defined)
    assert defined["DICTIONARY"] == DICTIONARY
    reader, saver, formats = defined["Thread"](db, name), SqliteSaver(db), set()
    assert reader.newest() == saver.get(thread(name))["id"]
    for one in saver.list(thread(name)):
        state = reader.state(one.config["configurable"]["checkpoint_ns"], one.checkpoint["id"])
        assert state.keys() == one.checkpoint["channel_values"].keys()
        assert state.get("log") == one.checkpoint["channel_values"].get("log")
        formats.add(one.checkpoint["v"])
    return formats


@pytest.mark.parametrize("name", ["chat", "pruned", "approval", "forked", "rewritten"])
def test_format_1(db, name):
    assert formats_read(db, name) == {1}


def test_a_thread_that_went_on_in_format_2(db):
    threads.chat().compile(SqliteSaver(db)).invoke({"log": []}, thread("chat"))
    assert formats_read(db, "chat") == {1, 2}


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("builder", [large(), chain(Log, "a", "b")], ids=["shared with a subgraph", "appended to"])
def test_large_values(db, builder, pruned):
    saver = SqliteSaver(db)
    builder.compile(saver).invoke({"log": [f"{n} " * 30_000 for n in range(20)]}, thread("large"))
    if pruned:
        saver.prune(["large"])
    assert len(saver.read("large", "", "i/", "i0", None)) > 1
    assert formats_read(db, "large") == {2}
