"""A thread's whole history takes room in proportion to what was said in it."""

import random
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import TypedDict

import pytest

from durability.support import Log, T, World, chain
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.graph import END


def text(seed, size=500):
    return random.Random(seed).randbytes(size // 2).hex()


def test_a_chat_of_1000_turns_takes_at_most_six_times_its_payload_and_grows_linearly(tmp_path):
    def reply(state):
        return {"log": [{"role": "ai", "text": text(-len(state["log"]))}]}

    sizes, path = [], tmp_path / "chat.db"
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        graph = chain(Log, reply=reply).compile(checkpointer=SqliteSaver(connection))
        for turn in range(1, 1001):
            graph.invoke({"log": [{"role": "user", "text": text(2 * turn)}]}, T)
            if turn % 250 == 0:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                sizes.append(path.stat().st_size / (turn * 1000))
    print("times the payload:", sizes)
    assert max(sizes) <= 6
    assert sizes[-1] <= 1.25 * sizes[0]
    with SqliteSaver.from_conn_string(path) as saver:
        graph = graph.copy({"checkpointer": saver})
        (middle,) = graph.get_state_history(T, filter={"step": 1498})
        assert middle.values["log"] == graph.get_state(T).values["log"][:1000]
        assert middle.values["log"][-2]["text"] == text(1000)
        assert next(graph.get_state_history(T, filter={"step": -1})).values == {"log": []}


class Job(TypedDict):
    n: int
    data: object


@dataclass
class Folder:
    pages: dict


PAGES = [text(n) for n in range(200)]
CHANGES = {
    "left alone": (PAGES, lambda state: {}),
    "returned as it is": (PAGES, lambda state: state),
    "appended to": (PAGES, lambda state: {"data": [*state["data"], text(-state["n"])]}),
    "a sliding window": (PAGES, lambda state: {"data": [*state["data"][1:], text(1000 + state["n"])]}),
    "prepended to": (PAGES, lambda state: {"data": [text(1000 + state["n"]), *state["data"]]}),
    "a growing text": ("".join(PAGES), lambda state: {"data": state["data"] + text(1000 + state["n"])}),
    "one entry deep inside": (
        Folder(dict(enumerate(PAGES))),
        lambda state: {"data": Folder({**state["data"].pages, state["n"]: text(1000 + state["n"])})},
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_step_stores_what_it_changed_and_not_the_rest(change):
    start, edit = CHANGES[change]
    builder = chain(Job, step=lambda state: {**edit(state), "n": state["n"] + 1})
    builder.add_conditional_edges("step", lambda state: "step" if state["n"] < 100 else END)
    world = World(InMemorySaver(), False)
    graph = world.compile(builder)
    result = graph.invoke({"n": 0, "data": start}, T)
    # The 100 kB arrive as the input, as the first step's write, and as the state.
    assert len(world.stored_bytes()) < 3 * 100_000 + 100 * 2_000
    assert result == builder.compile().invoke({"n": 0, "data": start})
    newest, previous = graph.get_state_history(T, limit=2)
    assert newest.values == result
    assert {**previous.values, **previous.tasks[0].result} == result


def test_pruning_frees_the_subgraph_calls_of_the_turns_that_it_removes():
    world = World(InMemorySaver(), False)
    inner = chain(Log, reply=lambda state: {"log": [text(len(state["log"]))]}).compile()
    graph = world.compile(chain(Log).add_node("inner", inner, writes_only=True).set_entry_point("inner"))
    for _ in range(40):
        result = graph.invoke({"log": []}, T)
    world.saver.prune(["t"])
    assert len(world.stored_bytes()) < 3 * 40 * 500
    assert graph.get_state(T).values == result
