"""The built-in savers: how they are made, and that any text is only data to them."""

import asyncio
import sqlite3
import sys
from contextlib import closing

import pytest

import stepgraph
from durability.support import Log, T, asks, chain, sql, thread, world_fixture  # noqa: F401
from stepgraph.checkpoint.memory import InMemorySaver, MemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from stepgraph.errors import StepgraphWarning, StorageError
from stepgraph.types import Command

TEXTS = ["", " ", "a", "A", "a ", "a\x00", "a\x00b", "a%", "a_", "a*", "a/b", "~", "1", "01", "1.0", "é", "e\u0301"]
TEXTS += ["\ud800", "🙂", "'; DROP TABLE stepgraph_records; --", '"', "$.a", "a.b", "a\nb", "x" * 5000]


def test_thread_ids_of_any_text_stay_apart(world):
    graph = world.compile(chain(Log, "a"))
    for text in TEXTS:
        graph.invoke({"log": [text]}, thread(text))
    assert {one.config["configurable"]["thread_id"] for one in world.saver.list(None)} == set(TEXTS)
    for text in TEXTS:
        assert graph.get_state(thread(text)).values == {"log": [text, "a"]}
        world.saver.delete_thread(text)
    assert world.saver.list(None) == []


def test_namespaces_of_any_text_stay_apart(world):
    names = [text for text in TEXTS if text.strip()]
    builder = chain(Log, "first")
    for name in names:
        builder.add_node(name, chain(Log, ask=asks(name)).compile(), writes_only=True).add_edge("first", name)
    graph = world.compile(builder)
    asked = graph.invoke({"log": []}, T)["__interrupt__"]
    for task in graph.get_state(T).tasks:
        assert [one.value for one in graph.get_state(task.state).interrupts] == [task.name]
    result = graph.invoke(Command(resume={one.id: one.value for one in asked}), T)
    assert result == {"log": ["first", *sorted(names)]}


def test_filter_keys_and_values_of_any_text_match_only_themselves(world):
    graph = world.compile(chain(Log, "a"))
    for text in TEXTS:
        graph.update_state({**T, "metadata": {text: text}}, {"log": [text]}, as_node="a")
    for text in TEXTS:
        assert [one.values["log"][-1] for one in graph.get_state_history(T, filter={text: text})] == [text]
        assert len(world.saver.list(T, filter={text: text})) == 1


def test_checkpoint_ids_and_namespaces_of_any_text_find_nothing(world):
    graph = world.compile(chain(Log, "a"))
    graph.invoke({"log": []}, T)
    for text in filter(None, TEXTS):
        assert world.saver.get_tuple(thread(checkpoint_id=text)) is None
        assert world.saver.get_tuple(thread(checkpoint_ns=text)) is None
        assert len(graph.get_state_history(T, before=thread(checkpoint_id=text))) in (0, 3)


def test_a_url_names_the_saver(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert type(stepgraph.checkpointer("memory://")) is InMemorySaver is MemorySaver
    with stepgraph.checkpointer("sqlite:///my runs.db") as saver:
        chain(Log, "a").compile(checkpointer=saver).invoke({"log": []}, T)
    with stepgraph.checkpointer(f"sqlite:///{tmp_path}/my runs.db") as saver:
        assert saver.get(T)["channel_values"]["log"] == ["a"]


def test_a_memory_url_that_seems_to_name_a_store_warns():
    with pytest.warns(StepgraphWarning, match="new and empty") as caught:
        assert type(stepgraph.checkpointer("memory://shared")) is InMemorySaver
    assert [one.filename for one in caught] == [__file__]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: stepgraph.checkpointer("sqlite://runs.db"), ValueError, "sqlite:///relative.db"),
        (lambda: stepgraph.checkpointer("sqlite:///no/such/folder/runs.db"), StorageError, "folder exist"),
        (lambda: SqliteSaver("runs.db"), TypeError, "from_conn_string"),
        (lambda: AsyncSqliteSaver("runs.db"), TypeError, "aiosqlite or sqlite3 connection"),
        (lambda: chain(Log, "a").compile(SqliteSaver.from_conn_string(":memory:")), TypeError, "with"),
    ],
)
def test_a_saver_that_is_made_wrongly_says_how_to_make_it(make, error, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        make()


def test_each_step_is_synced_and_visible_to_others_before_the_next_starts(tmp_path):
    def look(state):
        with SqliteSaver.from_conn_string(tmp_path / "runs.db") as other:
            return {"log": [other.get(T)["channel_values"]["log"]]}

    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        graph = chain(Log, "a", look=look).compile(checkpointer=saver)
        for durability in (None, "sync", "async"):
            assert graph.invoke({"log": []}, T, durability=durability) == {"log": ["a", ["a"]]}
            saver.delete_thread("t")
        assert [saver.conn.execute(f"PRAGMA {name}").fetchone() for name in ("journal_mode", "synchronous")] == [
            ("wal",),
            (2,),
        ]


@pytest.mark.parametrize("options", [{}, *([{"autocommit": True}] if sys.version_info >= (3, 12) else [])])
def test_a_connection_of_ones_own_keeps_its_tables_its_settings_and_its_life(options, tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db", check_same_thread=False, **options)) as connection:
        connection.row_factory = lambda cursor, row: {"row": row}
        connection.execute("CREATE TABLE users (name)")
        connection.execute("INSERT INTO users VALUES ('ada')")
        with SqliteSaver(connection) as saver:
            graph = chain(Log, "a").compile(checkpointer=saver)
            graph.invoke({"log": []}, T)
            assert graph.get_state(T).values == {"log": ["a"]}
        assert connection.execute("SELECT name FROM users").fetchall() == [{"row": ("ada",)}]
    assert sql(tmp_path / "app.db", "SELECT name FROM users") == [("ada",)]


def test_reading_adds_nothing_to_a_file_and_sees_what_another_saver_adds_later(tmp_path):
    path = tmp_path / "app.db"
    sql(path, "CREATE TABLE users (name)")
    before = path.read_bytes()
    with SqliteSaver.from_conn_string(path) as reader, SqliteSaver.from_conn_string(path) as writer:
        assert (reader.get(T), list(reader.list(None)), path.read_bytes()) == (None, [], before)
        chain(Log, "a").compile(checkpointer=writer).invoke({"log": []}, T)
        assert reader.get(T)["channel_values"] == {"log": ["a"]}


def test_a_connection_that_is_tied_to_one_thread_gets_a_hint():
    with closing(sqlite3.connect(":memory:")) as connection, pytest.raises(StorageError, match="check_same_thread"):
        asyncio.run(chain(Log, "a").compile(checkpointer=SqliteSaver(connection)).ainvoke({"log": []}, T))


def test_a_saver_that_was_closed_says_so():
    with SqliteSaver.from_conn_string(":memory:") as saver:
        graph = chain(Log, "a").compile(checkpointer=saver)
    with pytest.raises(StorageError, match="closed"):
        graph.invoke({"log": []}, T)


def test_async_savers_are_built_from_a_path_or_an_aiosqlite_connection(tmp_path):
    aiosqlite = pytest.importorskip("aiosqlite")

    async def main():
        async with AsyncSqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
            await saver.setup()
            await chain(Log, "a").compile(checkpointer=saver).ainvoke({"log": []}, T)
        async with aiosqlite.connect(tmp_path / "runs.db") as connection, AsyncSqliteSaver(connection) as saver:
            graph = chain(Log, "a").compile(checkpointer=saver)
            await graph.ainvoke({"log": []}, T)
            return graph.get_state(T).values

    assert asyncio.run(main()) == {"log": ["a", "a"]}
