"""Damaged or foreign data gives an error, never another value, and is left as it is."""

import itertools
import random
import re
import shutil

import pytest

from durability import programs
from durability.support import Log, T, asks, chain, sql, thread
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError
from stepgraph.types import Command

NAMES_BOTH = re.compile(r"Checkpoint '.*' of thread 't'")


def interrupted(graph):
    first = graph.invoke({"turn": 1}, T)["__interrupt__"][-1]
    graph.invoke(Command(resume={first.id: "early"}, update={"log": ["edited"]}), T)


def edited_in_the_past(graph):
    graph.invoke({"turn": 1}, T)
    graph.invoke(Command(update={"log": ["edited"]}), T)


BEGINNINGS = {
    "interrupts": interrupted,
    "remembering": lambda graph: graph.invoke({"turn": 1}, T),
    "breakpoints": edited_in_the_past,
}


def nested_values(state):
    return state.values, state.next, [nested_values(task.state) for task in state.tasks if task.state]


READINGS = {
    "state": lambda graph, name: nested_values(graph.get_state(T, subgraphs=True)),
    "questions": lambda graph, name: graph.get_state(T).interrupts,
    "history": lambda graph, name: list(graph.get_state_history(T)),
    "result": lambda graph, name: programs.finish(name, graph, T),
}


class Scene:
    """A stored thread, and what copies of its file give once they are damaged."""

    def __init__(self, name, folder):
        self.name, self.original = name, folder / "original.db"
        self.copies = (folder / f"{n}.db" for n in itertools.count())
        with SqliteSaver.from_conn_string(self.original) as saver:
            BEGINNINGS[name](programs.build(name, saver))
        self.rows = sql(self.original, "SELECT rowid, ns, key, data FROM stepgraph_records")
        self.expected = self.after(lambda path: None)
        assert not any(isinstance(value, StorageError) for value in self.expected.values())

    def after(self, damage):
        """Each reading's value, or its error."""
        copy = shutil.copy(self.original, next(self.copies))
        damage(copy)
        found = {}
        with SqliteSaver.from_conn_string(copy) as saver:
            graph = programs.build(self.name, saver)
            for reading, read in READINGS.items():
                try:
                    found[reading] = read(graph, self.name)
                except StorageError as error:
                    found[reading] = error
        return found

    def errors_after(self, damage, what):
        found = self.after(damage)
        errors = [str(value) for value in found.values() if isinstance(value, StorageError)]
        for reading, value in found.items():
            assert isinstance(value, StorageError) or value == self.expected[reading], f"{reading} after {what}"
        return errors


@pytest.fixture(params=BEGINNINGS)
def scene(request, tmp_path):
    return Scene(request.param, tmp_path)


def flipped(data, bit):
    return data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :]


def running(statement, *values):
    return lambda path: sql(path, statement, *values)


def test_each_record_missing_in_turn(scene):
    for row, ns, key, _ in scene.rows:
        errors = scene.errors_after(running("DELETE FROM stepgraph_records WHERE rowid = ?", row), f"losing {ns} {key}")
        assert errors or ns or "/n/" in key, key  # no state depends on a note of why an earlier run stopped
        assert all(NAMES_BOTH.search(error) for error in errors)


def test_a_flipped_bit_in_each_record_in_turn(scene):
    for row, ns, key, data in scene.rows:
        changed = flipped(data, random.Random(row).randrange(len(data) * 8))
        errors = scene.errors_after(running("UPDATE stepgraph_records SET data = ? WHERE rowid = ?", changed, row), key)
        assert errors or ns, key
        assert all(NAMES_BOTH.search(error) and key.split("/")[1] in error for error in errors)


def test_every_single_bit_of_a_record_is_guarded():
    saver = InMemorySaver()
    graph = chain(Log, "a").compile(checkpointer=saver)
    graph.invoke({"log": []}, T)
    ((key, data),), token = saver.read("t", "", "c/", "c0", 1), saver.head("t")
    for bit in range(len(data) * 8):
        saver.write("t", "", {key: flipped(data, bit)}, token, token)
        with pytest.raises(StorageError, match=f"{key[2:]}' of thread 't'.*damaged"):
            graph.get_state(T)


def test_flipped_bits_anywhere_in_the_file(tmp_path):
    scene = Scene("interrupts", tmp_path)
    whole, chance = scene.original.read_bytes(), random.Random(1)
    used = [at for at, byte in enumerate(whole) if byte]
    noticed = 0
    for bit in (at * 8 + chance.randrange(8) for at in chance.sample(used, 150)):
        noticed += bool(scene.errors_after(lambda path, bit=bit: path.write_bytes(flipped(whole, bit)), f"bit {bit}"))
    assert noticed > 50


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM stepgraph_heads",
        "DELETE FROM stepgraph_records",
        "UPDATE stepgraph_heads SET token = 'nonsense'",
        "UPDATE stepgraph_heads SET token = substr(token, 29)",
        "UPDATE stepgraph_heads SET token = '2' || substr(token, 2)",
        "UPDATE stepgraph_records SET data = x''",
        "UPDATE stepgraph_records SET data = 'text'",
        "UPDATE stepgraph_records SET data = substr(data, 1, length(data) - 1)",
        "UPDATE stepgraph_records SET data = (SELECT data FROM stepgraph_records WHERE ns = x'' ORDER BY key LIMIT 1)",
    ],
)
def test_a_thread_with_gross_damage_never_looks_empty_or_younger(statement, tmp_path):
    errors = Scene("interrupts", tmp_path).errors_after(running(statement), statement)
    assert len(errors) == len(READINGS)
    assert all(NAMES_BOTH.search(error) for error in errors)


def newer_records(path):
    for row, data in sql(path, "SELECT rowid, data FROM stepgraph_records"):
        sql(path, "UPDATE stepgraph_records SET data = ? WHERE rowid = ?", b"\x03" + data[1:], row)


def another_programs_checkpoints(path):
    path.unlink()
    sql(path, "CREATE TABLE checkpoints (thread_id, checkpoint_ns, checkpoint_id, checkpoint)")
    sql(path, "CREATE TABLE writes (thread_id, checkpoint_ns, checkpoint_id, task_id, value)")
    sql(path, "INSERT INTO checkpoints VALUES ('t', '', '1', x'00')")


FOREIGN = {
    "newer records": (newer_records, "format 3.*Upgrade stepgraph"),
    "a newer layout": (running("UPDATE stepgraph_layout SET version = 2"), "layout 2.*Upgrade stepgraph"),
    "a lost table": (running("DROP TABLE stepgraph_heads"), "runs.db.* is damaged"),
    "half a file": (lambda path: path.write_bytes(path.read_bytes()[:6000]), "runs.db.*malformed"),
    "text": (lambda path: path.write_text("Dear diary\n" * 500), "runs.db.*not a database"),
    "a short text": (lambda path: path.write_text("{}"), "runs.db.*not a database"),
    "one byte": (lambda path: path.write_text("x"), "runs.db.*not a database"),
    "LangGraph's tables": (another_programs_checkpoints, "runs.db.*LangGraph"),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_file_that_cannot_be_read_gets_a_clear_message_and_is_left_untouched(kind, tmp_path):
    path, builder, (spoil, message) = tmp_path / "runs.db", chain(Log, ask=asks("?")), FOREIGN[kind]
    with SqliteSaver.from_conn_string(path) as saver:
        builder.compile(checkpointer=saver).invoke({"log": []}, T)
    spoil(path)
    before = path.read_bytes()
    with SqliteSaver.from_conn_string(path) as saver:
        graph = builder.compile(checkpointer=saver)
        for use in (
            lambda: graph.get_state(T),
            lambda: list(graph.get_state_history(T)),
            lambda: graph.invoke({"log": []}, T),
            lambda: graph.invoke(Command(resume=1), T),
            lambda: graph.update_state(T, {"log": []}),
            lambda: list(saver.list(None)),
            lambda: saver.prune(["t"]),
        ):
            with pytest.raises(StorageError, match=message):
                use()
    assert path.read_bytes() == before
    assert [one.name for one in tmp_path.iterdir()] == ["runs.db"]


def test_damage_to_one_thread_spares_the_others_and_it_can_be_deleted(tmp_path):
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        graph = chain(Log, "a").compile(checkpointer=saver)
        for name in "tu":
            graph.invoke({"log": [name]}, thread(name))
        sql(tmp_path / "runs.db", "UPDATE stepgraph_records SET data = x'00' WHERE thread = ?", b"t")
        assert graph.invoke({"log": []}, thread("u")) == {"log": ["u", "a", "a"]}
        saver.delete_thread("t")
        assert graph.invoke({"log": []}, T) == {"log": ["a"]}
