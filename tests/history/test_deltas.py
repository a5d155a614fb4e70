"""However a value changes from step to step, every version of it can be read back."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from durability.support import Box, T, chain
from history.samples import Crate, portrait
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import END


def leaf(chance):
    return chance.choice([chance.randrange(300), "same" * 9, chance.randbytes(chance.randrange(200)).hex(), None])


def fresh(chance):
    items = [leaf(chance) for _ in range(chance.choice([0, 3, 15, 16, 40]))]
    return chance.choice([items, tuple(items), dict(enumerate(items)), Crate(items), str(items), str(items).encode()])


def edited(value, chance):
    """A value that is mostly the same."""
    if isinstance(value, Crate):
        return Crate(edited(value.content, chance))
    if not isinstance(value, list | tuple | dict | str | bytes) or chance.random() < 0.05:
        return fresh(chance)
    start, stop = sorted(chance.randint(0, len(value)) for _ in range(2))
    if isinstance(value, dict):
        key = chance.randrange(45)
        return {**{k: v for k, v in value.items() if k != start}, key: edited(value.get(key), chance)}
    if isinstance(value, str | bytes):
        return value[:start] + value[::-1][: chance.randrange(50)] + value[stop:]
    kind = type(value)
    return chance.choice(
        [
            value + kind([leaf(chance)]),
            value[1:] + kind([fresh(chance)]),
            value[stop:] + value[:start],
            value[:stop] + value[start : start + 5] + value[stop:],
            value[::-1],
            value[:start] + kind(edited(item, chance) for item in value[start : start + 1]) + value[start + 1 :],
        ]
    )


def check_history(versions):
    remaining = versions[:0:-1]
    builder = chain(Box, step=lambda state: {"item": remaining.pop()})
    graph = builder.add_conditional_edges("step", lambda state: "step" if remaining else END).compile(InMemorySaver())
    graph.invoke({"item": versions[0]}, T)
    history = list(graph.get_state_history(T))[-2::-1]
    assert portrait([one.values["item"] for one in history]) == portrait(versions)
    assert portrait([one.tasks[0].result["item"] for one in history[:-1]]) == portrait(versions[1:])
    for one in history[::5]:
        assert graph.get_state(one.config) == one
    graph.checkpointer.prune(["t"], keep=2)
    assert portrait([one.values["item"] for one in graph.get_state_history(T)]) == portrait(versions[:-3:-1])


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(1, 30))
def test_every_version_in_a_series_of_edits_comes_back(seed, length):
    chance = random.Random(seed)
    versions = [fresh(chance)]
    for _ in range(length):
        versions.append(edited(versions[-1], chance))
    check_history(versions)


@pytest.mark.parametrize("seed", range(4))
def test_every_version_of_a_list_that_is_edited_all_over_comes_back(seed):
    """Its manifest has a run for nearly every element."""
    chance = random.Random(seed)
    versions = [[chance.randbytes(20).hex() for _ in range(150)]]
    for _ in range(200):
        items = versions[-1][:]
        for _ in range(chance.choice([1, 1, 2, 30])):
            at = chance.choice([0, len(items), chance.randrange(len(items))])
            new = chance.choice([[], [chance.randbytes(20).hex()], [chance.choice(items)]])
            items[at : at + chance.randrange(2)] = new
        versions.append(items)
    check_history(versions)


def test_a_long_history_crosses_many_full_records():
    check_history([[f"{n + k:0300}" for k in range(5)] for n in range(300)])


def test_a_value_that_keeps_copying_itself_comes_back():
    versions = [["long enough to be copied" * 5]]
    for n in range(11):
        versions.append([n, *versions[-1], *versions[-1]])
    check_history(versions)


def test_an_edit_made_in_place_is_stored_and_leaves_the_past_alone():
    def edit(state):
        state["item"]["rows"][50] += "!"
        return state

    rows = [f"row {n:020}" for n in range(100)]
    graph = chain(Box, a=edit, b=edit).compile(checkpointer=InMemorySaver())
    graph.invoke({"item": {"rows": rows[:]}}, T)
    found = [one.values["item"]["rows"][50] for one in graph.get_state_history(T, limit=3)]
    assert found == [rows[50] + "!!", rows[50] + "!", rows[50]]
