#!/usr/bin/env python3
"""Race stepgraph and LangGraph on one large state key, in each sort of collection that programs keep one in.

    python race_shapes.py [SHAPE ...]        both packages must be installed

The key starts with 1,000 additions and gains one at each step, but for `replaced`, which gets 500 new elements in place
of its old ones. Threads are on SQLite with default settings. Each shape is timed over 100 steps of one run, and over
50 turns of one step each. The packages take alternating rounds, the best time counts, and results are checked:
LangGraph's only for their length. There are no targets.
"""

import importlib
import random
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from copy import deepcopy
from typing import Annotated, Any, TypedDict
from uuid import UUID

START, STEPS, TURNS = 1000, 100, 50
THREAD = {"recursion_limit": 10 * STEPS, "configurable": {"thread_id": "t"}}
STATUSES = [f"the call of the tool was {word} by the server" for word in ("accepted", "refused", "put off")]


class State(TypedDict):
    count: int
    stop: int
    data: Any


class Reduced(TypedDict):
    count: int
    stop: int
    data: Annotated[list, lambda old, new: old + new]


def doc(n: int) -> dict[str, Any]:
    return {"id": n, "body": random.Random(n).randbytes(100).hex(), "done": False}


DOCS = [*map(doc, range(500))]
# The empty collection, and how it gains its nth addition.
SHAPES: dict[str, tuple[Any, Callable[[Any, int], Any]]] = {
    "list": ([], lambda old, n: [*old, doc(n)]),
    "tuple": ((), lambda old, n: (*old, doc(n))),
    "deque": (deque(), lambda old, n: deque([*old, doc(n)])),
    "window": ([], lambda old, n: [*old[-START + 1 :], doc(n)]),
    "dict": ({}, lambda old, n: {**old, f"doc{n}": doc(n)}),
    "dict_by_uuid": ({}, lambda old, n: {**old, UUID(int=n): doc(n)}),
    "list_in_dict": ({"docs": []}, lambda old, n: {"docs": [*old["docs"], doc(n)], "last": n}),
    "repeats": ([], lambda old, n: [*old, random.Random(n).choice(STATUSES)]),
    "text": ("", lambda old, n: old + doc(n)["body"]),
    "set": (set(), lambda old, n: old | {f"https://example.org/{doc(n)['body'][:40]}"}),
    "counts": ({}, lambda old, n: {**old, f"word{n}": n}),
    "numbers": ([], lambda old, n: [*old, n / 7]),
    "reduced": ([], lambda old, n: [*old, doc(n)]),
    "replaced": ([], lambda old, n: [{**one, "id": n} for one in DOCS]),
}


def measure(pkg: str, shape: str, steps: int, turns: int) -> float:
    """Seconds for so many turns of so many steps each."""
    graph, savers = (importlib.import_module(f"{pkg}.{name}") for name in ("graph", "checkpoint.sqlite"))
    data, add = SHAPES[shape]
    for n in range(START):
        data = add(data, n)

    def node(state: Any) -> dict[str, Any]:
        old = [] if shape == "reduced" else state["data"]
        return {"data": add(old, state["count"]), "count": state["count"] + 1}

    builder = graph.StateGraph(Reduced if shape == "reduced" else State)
    builder.add_node("add", node).add_edge(graph.START, "add")
    builder.add_conditional_edges("add", lambda state: "add" if state["count"] < state["stop"] else graph.END)
    with tempfile.TemporaryDirectory() as folder, savers.SqliteSaver.from_conn_string(f"{folder}/race.db") as saver:
        compiled = builder.compile(saver)
        state = compiled.invoke({"data": deepcopy(data), "count": START, "stop": 0}, THREAD)
        started = time.perf_counter()
        for _ in range(turns):
            state = compiled.invoke({"stop": state["count"] + steps}, THREAD)
        seconds = time.perf_counter() - started
    for n in range(START, START + 1 + steps * turns):
        data = add(data, n)
    # LangGraph gives a tuple back as a list, and UUID keys as texts.
    if state["data"] != data if pkg == "stepgraph" else len(state["data"]) != len(data):
        raise SystemExit(f"wrong result: {shape} on {pkg}")
    return seconds


def race(shape: str, steps: int, turns: int) -> str:
    rounds = [[measure(pkg, shape, steps, turns) for pkg in ("stepgraph", "langgraph")] for _ in range(3)]
    ours, theirs = (min(side) / (steps * turns) for side in zip(*rounds, strict=True))
    return f"{ours * 1000:6.2f} ms  LangGraph {theirs * 1000:6.2f} ms {theirs / ours:5.1f}x"


if __name__ == "__main__":
    for name in sys.argv[1:] or SHAPES:
        print(f"{name:14}a step {race(name, STEPS, 1)}    a turn {race(name, 1, TURNS)}", flush=True)
