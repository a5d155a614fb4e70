"""A process that has had to read a chat's many small packs merges them for the next."""

import pytest

from durability.support import T
from run.support import line
from stepgraph._storage.formats.frames import unframe_pack
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import SerializationError
from stepgraph.types import Overwrite

TURNS = 150


def said(number):
    return f"Message {number} is long enough to be an item. " * 4


def chat(saver):
    return line(lambda state: {"log": [said(len(state["log"]))]}).compile(saver)


def elsewhere(saver):
    """The same store, as a process that has never run the thread sees it."""
    twin = InMemorySaver()
    vars(twin).update(vars(saver))
    return twin


def turn(graph, config=T):
    return graph.invoke({"log": [said(len(graph.get_state(config).values.get("log", [])))]}, config)["log"]


def packs(saver):
    return len(saver.read("t", "", "i/", "i/~", None))


def past(graph):
    return {one.config["configurable"]["checkpoint_id"]: one.values for one in graph.get_state_history(T)}


@pytest.fixture
def saver():
    graph = chat(saver := InMemorySaver())
    for number in range(TURNS):
        graph.invoke({"log": [said(2 * number)]}, T)
    return saver


def test_one_turn_elsewhere_leaves_few_packs_and_the_same_history(saver):
    before = past(chat(saver))
    assert packs(saver) > TURNS
    assert turn(chat(elsewhere(saver))) == list(map(said, range(2 * TURNS + 2)))
    assert packs(saver) < 8
    assert before.items() <= past(chat(elsewhere(saver))).items()


def test_so_do_turns_in_one_process_if_the_state_is_read_between_them(saver):
    for _ in range(40):
        log = turn(chat(saver))
        assert packs(saver) < 45
    assert log == list(map(said, range(2 * TURNS + 80)))


def test_a_run_that_saves_only_at_its_end_does_not_read_them_in_vain(saver, monkeypatch):
    graph, starts, read = chat(saver), [], saver.read
    graph.invoke({"log": []}, T, durability="exit")
    graph.get_state(T)
    monkeypatch.setattr(saver, "read", lambda *args: starts.append(args[2][:2]) or read(*args))
    graph.invoke({"log": []}, T, durability="exit")
    assert "c/" in starts
    assert "i/" not in starts


def test_turns_that_each_go_to_a_new_process_keep_them_few(saver):
    for _ in range(40):
        log = turn(chat(elsewhere(saver)))
        assert packs(saver) < 45
    assert log == list(map(said, range(2 * TURNS + 80)))


def test_a_fork_from_inside_a_merged_pack_and_then_pruning_lose_nothing(saver):
    old = next(one for one in chat(saver).get_state_history(T) if len(one.values["log"]) == 100 and not one.next)
    assert turn(chat(elsewhere(saver)), old.config) == list(map(said, range(102)))
    saver.prune(["t"])
    assert turn(chat(elsewhere(saver))) == list(map(said, range(104)))


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_what_is_pruned_after_a_run_has_read_it_is_not_stored_again(saver, durability):
    def is_stored(text):
        found = (unframe_pack("", key, data)[1] for key, data in saver.read("t", "", "i/", "i/~", None))
        return any(text.encode() in (item or b"") for items in found for item in items)

    kept = [said(number) for number in range(2 * TURNS) if number != 20]
    chat(saver).invoke({"log": Overwrite(kept)}, T)
    other, pruned = elsewhere(saver), []

    def prune_and_write(*args):
        if not pruned:
            pruned.append(is_stored(said(20)))
            saver.prune(["t"])
        saver.write(*args)

    other.write = prune_and_write
    log = chat(other).invoke({"log": []}, T, durability=durability)["log"]
    assert log[:-2] == kept == chat(elsewhere(saver)).get_state(T).values["log"][:-2]
    assert pruned == [True]
    assert not is_stored(said(20))


def test_reading_and_refused_input_write_nothing(saver):
    token, graph = saver.head("t"), chat(elsewhere(saver))
    graph.get_state(T)
    with pytest.raises(SerializationError):
        graph.invoke({"log": [object()]}, T)
    assert saver.head("t") == token
