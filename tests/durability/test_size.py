"""A thread's whole history takes room in proportion to what was said in it."""

import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from typing import TypedDict

import pytest

from durability.support import Log, T, World, chain, sql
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


def numbers(seed, count):
    chance = random.Random(seed)
    return [chance.random() for _ in range(count)]


SMALL_CHANGES = {
    "a window of numbers": (numbers(0, 1000), lambda data, n: [*data[1:], *numbers(n, 1)]),
    "a window of words": ([text(-n, 20) for n in range(500)], lambda data, n: [*data[1:], text(n, 20)]),
    "the tail of a log": (text(0, 15_000), lambda data, n: data[40:] + text(n, 40)),
    "columns": (
        {name: numbers(name, 500) for name in "abcd"},
        lambda data, n: {name: column + numbers(n, 1) for name, column in data.items()},
    ),
}


@pytest.mark.parametrize("change", SMALL_CHANGES)
def test_a_change_at_both_ends_of_some_kilobytes_stores_little(change):
    start, edit = SMALL_CHANGES[change]

    def stored(steps):
        builder = chain(Job, step=lambda state: {"data": edit(state["data"], state["n"] + 1), "n": state["n"] + 1})
        builder.add_conditional_edges("step", lambda state: "step" if state["n"] < steps else END)
        world = World(InMemorySaver(), False)
        graph = world.compile(builder)
        assert graph.invoke({"n": 0, "data": start}, T) == graph.get_state(T).values
        return len(world.stored_bytes())

    assert stored(110) - stored(10) < 100 * 1000


ADD_TO_A_SET = """
import sys
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.graph import START, StateGraph
import hashlib, operator, typing

class State(typing.TypedDict):
    seen: typing.Annotated[set, operator.or_]

new = {hashlib.md5(f"{sys.argv[2]} {n}".encode()).hexdigest() for n in range(int(sys.argv[2]))}
with SqliteSaver.from_conn_string(sys.argv[1]) as saver:
    graph = StateGraph(State).add_node("add", lambda _: {"seen": new}).add_edge(START, "add").compile(saver)
    assert new <= graph.invoke({}, {"configurable": {"thread_id": "t"}})["seen"]
"""


def test_another_process_does_not_store_a_set_of_texts_again(tmp_path):
    def stored_after(count):
        environment = os.environ | {"PYTHONHASHSEED": str(count)}
        subprocess.run([sys.executable, "-c", ADD_TO_A_SET, path, str(count)], env=environment, check=True)
        return sql(path, "SELECT sum(length(data)) FROM stepgraph_records")[0][0]

    path = tmp_path / "runs.db"
    first = stored_after(10_000)
    assert stored_after(1) - first < first / 10


def test_pruning_frees_the_subgraph_calls_of_the_turns_that_it_removes():
    world = World(InMemorySaver(), False)
    inner = chain(Log, reply=lambda state: {"log": [text(len(state["log"]))]}).compile()
    graph = world.compile(chain(Log).add_node("inner", inner, writes_only=True).set_entry_point("inner"))
    for _ in range(40):
        result = graph.invoke({"log": []}, T)
    world.saver.prune(["t"])
    assert len(world.stored_bytes()) < 3 * 40 * 500
    assert graph.get_state(T).values == result
