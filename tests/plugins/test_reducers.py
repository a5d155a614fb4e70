"""What each built-in reducer does to a state key. Their laws are checked in test_conformance.py."""

from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest

from stepgraph import checkpointer, reducer
from stepgraph.errors import InvalidUpdateError, PluginError
from stepgraph.graph import START, StateGraph
from stepgraph.types import Send

ABSENT = "absent"


@dataclass
class Hit:
    id: int
    score: float = 0


@dataclass(slots=True)
class Slotted:
    tags: list


def reduced(spec, *writes):
    """The key's stored value after one step with these writes."""
    builder = StateGraph(TypedDict("State", {"x": Annotated[object, spec]})).add_node("write", lambda sent: sent)
    builder.add_conditional_edges(START, lambda _: [Send("write", {"x": write}) for write in writes])
    graph, thread = builder.compile(checkpointer("memory")), {"configurable": {"thread_id": "t"}}
    graph.invoke({}, thread)
    return graph.get_state(thread).values.get("x", ABSENT)


@pytest.mark.parametrize(
    ("spec", "writes", "value"),
    [
        (reducer("append"), [1, None, [2, [3]], "ab", (4, 5), [None]], [1, 2, [3], "ab", (4, 5), None]),
        (reducer("append", cap=2), [[1, 2], 3], [2, 3]),
        (reducer("unique"), [[1, 2], 1, None, [{"a": [1]}, {"a": [1]}, {"a": (1,)}]], [1, 2, {"a": [1]}, {"a": (1,)}]),
        (reducer("unique"), [Hit(1), Hit(1), Hit(1, 2)], [Hit(1), Hit(1, 2)]),
        (reducer("unique"), [Slotted([1]), Slotted([1]), Slotted([])], [Slotted([1]), Slotted([])]),
        (reducer("unique", key=str.lower), ["A", "b", "a"], ["A", "b"]),
        (reducer("upsert"), [[Hit(1), Hit(2)], {"id": 1}, Hit(3)], [{"id": 1}, Hit(2), Hit(3)]),
        (reducer("upsert", key="score"), [Hit(1), Hit(2)], [Hit(2)]),
        (reducer("union"), [{1}, [2], 1, None, (3, 4), "ab"], {1, 2, (3, 4), "ab"}),
        (reducer("merge"), [{"a": {"x": 1}, "b": 1}, None, {"a": {"y": 2}, "b": None}], {"a": {"y": 2}}),
        (reducer("merge", deep=True), [{"a": {"x": 1, "y": 1}}, {"a": {"y": None, "z": 1}}], {"a": {"x": 1, "z": 1}}),
        (reducer("merge", deep=True), [{"a": 1}, {"a": {"x": None, "y": [1]}}, {"a": {"y": [2]}}], {"a": {"y": [2]}}),
        (reducer("merge", delete="DROP"), [{"a": 1, "b": 1}, {"a": "DROP", "b": None}], {"b": None}),
        (reducer("last"), [1, 2, None], None),
        (reducer("last_non_empty"), ["a", "", None, [], {}], "a"),
        (reducer("last_non_empty"), [1, 0], 0),
        (reducer("min"), [None, 5, 3, None, 4], 3),
        (reducer("max"), [-5, -3, -4], -3),
        (reducer("max", key="score"), [Hit(1, 0.2), Hit(2, 0.9), Hit(3, 0.5)], Hit(2, 0.9)),
        (reducer("top_k", k=3), [[1, 5], 5, None, [2, 0]], [5, 5, 2]),
        (reducer("top_k", k=2, smallest=True), [[3, 1, 2]], [1, 2]),
        (reducer("top_k", k=2, key="score"), [Hit(3, 1), Hit(2, 1), Hit(1, 1)], [Hit(1, 1), Hit(2, 1)]),
    ],
    ids=lambda one: "a set" if isinstance(one, set) else repr(one),  # whose order differs between workers
)
def test_it_combines_a_steps_writes(spec, writes, value):
    assert reduced(spec, *writes) == value


def test_each_has_its_starting_value():
    starts = {"append": [], "unique": [], "upsert": [], "union": set(), "merge": {}}
    starts |= dict.fromkeys(("last", "last_non_empty", "min", "max"), ABSENT)
    assert {name: reduced(reducer(name)) for name in starts} == starts
    assert reduced(reducer("top_k", k=1)) == []


def test_unique_does_not_compare_every_pair():
    comparisons = []

    class Counted(int):
        __hash__ = int.__hash__

        def __eq__(self, other):
            comparisons.append(self)
            return int(self) == int(other)

    state = TypedDict("State", {"x": Annotated[list, reducer("unique")]})  # noqa: UP013
    graph = StateGraph(state).add_node("n", lambda _: None).add_edge(START, "n").compile()
    assert len(graph.invoke({"x": [{"n": Counted(n % 200)} for n in range(400)]})["x"]) == 200
    assert len(comparisons) <= 400


@pytest.mark.parametrize(
    ("spec", "write", "message"),
    [
        (reducer("merge"), [1], "takes a dict or None, not list"),
        (reducer("upsert"), {"name": "x"}, "has no 'id'"),
        (reducer("union"), [{}], 'use reducer\\("unique"\\)'),
        (reducer("unique"), bytearray(b"x"), "key="),
        (reducer("top_k", k=2), [{}, {"a": 1}], "key= whose values can be compared"),
        (reducer("top_k", k=2), float("nan"), "NaN"),
    ],
)
def test_a_write_that_does_not_fit_is_refused(spec, write, message):
    with pytest.raises(InvalidUpdateError, match=message):
        reduced(spec, write)


@pytest.mark.parametrize("spec", [reducer("append", cap=0), reducer("top_k", k=-1)])
def test_a_bad_count_is_refused(spec):
    with pytest.raises(ValueError, match="at least 1"):
        reduced(spec, 1)


@pytest.mark.parametrize("spec", [reducer("top_k"), reducer("append", size=3)])
def test_a_missing_or_unknown_option_is_refused_at_compile(spec):
    with pytest.raises(PluginError, match="does not fit"):
        reduced(spec)
