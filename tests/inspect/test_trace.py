import json
from dataclasses import dataclass
from typing import Annotated, TypedDict

import attrs
import pytest

from stepgraph._effects import sync
from stepgraph._inspect.tracing import trace
from stepgraph.channels import UntrackedValue
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import END, START, StateGraph

pytestmark = pytest.mark.filterwarnings("ignore:The run ended while")


@dataclass
class Point:
    x: int


def traced(graph, config):
    return sync.finish(trace(graph, config))["scopes"]


def reason_at(scope, index, node):
    column = scope["columns"][index]
    known = dict(column["reasons"])
    return scope["reasons"][known[node]] if node in known else reason_at(scope, column["parent"], node)


@pytest.mark.parametrize("seed", range(12))
def test_every_cell_says_what_explain_says(random_builder, config, seed):
    graph = random_builder(seed, []).compile(InMemorySaver())
    graph.invoke({}, config)
    (scope,) = traced(graph, config)
    for index, column in enumerate(scope["columns"][:-1]):
        for node in "abcdef":
            assert reason_at(scope, index, node) == attrs.asdict(graph.explain(config, node, column["step"]).reasons[0])


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        (1, 2, [("-", "1"), ("+", "2")]),
        (1, True, [("-", "1"), ("+", "True")]),
        ("a", "a", [("", "still 'a'")]),
        ([1, 2, 4], [1, 3, 4], [("", "1 item unchanged"), ("-", "2"), ("+", "3"), ("", "1 item unchanged")]),
        ([Point(1)], [Point(1), Point(2)], [("", "1 item unchanged"), ("+", "Point(x=2)")]),
        ({"a": 1, "b": 2}, {"a": 1, "c": 3}, [("", "1 key unchanged"), ("-", "'b': 2"), ("+", "'c': 3")]),
        ([], list(range(30)), [*(("+", str(n)) for n in range(20)), ("", "10 more lines")]),
    ],
)
def test_a_state_change_shows_only_what_differs(wired, config, old, new, lines):
    graph = wired("START>a", a=lambda state: {"value": new}).compile(InMemorySaver())
    graph.invoke({"value": old}, config)
    assert dict(traced(graph, config)[0]["columns"][2]["changes"])["value"]["lines"] == lines


def test_private_and_untracked_state_are_absent(config):
    class State(TypedDict):
        token: Annotated[str, UntrackedValue]

    inner = StateGraph(State).add_node("x", lambda state: {"__private__": "hunter2", "token": "hunter3"})
    builder = StateGraph(State).add_node("a", lambda state: {"__private__": "hunter4"}).add_edge(START, "a")
    graph = builder.add_node("sub", inner.add_edge(START, "x").compile()).add_edge("a", "sub").compile(InMemorySaver())
    graph.invoke({"token": "hunter5"}, config)
    scopes = traced(graph, config)
    assert len(scopes) == 2
    assert "hunter" not in json.dumps(scopes) and "__private__" not in json.dumps(scopes)


def test_forks_keep_their_own_parents_and_versions(wired, config):
    graph = wired("START>a a>b").compile(InMemorySaver())
    graph.invoke({}, config)
    graph.invoke(None, list(graph.get_state_history(config))[1].config)
    columns = traced(graph, config)[0]["columns"]
    assert [(c["step"], c["source"], c["parent"]) for c in columns[3:]] == [
        (2, "loop", 2),
        (3, "end", 3),
        (2, "fork", 2),
        (3, "loop", 5),
        (4, "end", 6),
    ]
    assert dict(columns[6]["changes"])["log"]["lines"] == [("", "1 item unchanged"), ("+", "'b'")]


def test_steps_that_are_not_stored_are_marked(wired, config):
    graph = wired("START>a a>b b>c").compile(InMemorySaver())
    graph.invoke({}, config, durability="exit")
    column, _ = traced(graph, config)[0]["columns"]
    assert (column["step"], column["missing"]) == (3, "steps -1 to 2")


def test_the_trace_of_a_growing_state_grows_in_step_with_it(wired, config):
    def size(steps):
        builder = wired("START>a", a=lambda state: {"log": ["x" * 500]})
        builder.add_conditional_edges("a", lambda state: END if len(state["log"]) == steps else "a")
        graph = builder.compile(InMemorySaver())
        graph.invoke({}, config)
        return len(json.dumps(traced(graph, config)))

    assert size(400) < 4.2 * size(100)
