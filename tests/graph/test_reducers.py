import functools
import operator
from collections.abc import Sequence
from typing import Annotated, TypedDict

import pytest

from kernel.graphs import both, returning, wire
from stepgraph import Reducer
from stepgraph.channels import EphemeralValue, LastValue, Topic
from stepgraph.errors import InvalidUpdateError
from stepgraph.graph import END
from stepgraph.types import Command, Overwrite, Send


def schema(typ, spec):
    return TypedDict("State", {"x": Annotated[typ, spec], "seen": list})


def folded(typ, spec, *writes):
    """The key's value after one step in which parallel nodes make these writes."""
    nodes = {f"n{index}": returning({"x": write}) for index, write in enumerate(writes)}
    return wire(" ".join(f"^>{name}" for name in nodes), schema(typ, spec), **nodes).compile().invoke({})["x"]


class Adder:
    def __call__(self, left, right):
        return left + right

    def add(self, left, right):
        return left + right


@pytest.mark.parametrize(
    "reducer",
    [
        operator.add,
        Adder(),
        Adder().add,
        int.__add__,
        lambda *both: sum(both),
        lambda left, right, scale=1: left + right * scale,
        functools.partial(lambda scale, left, right: left + right * scale, 1),
    ],
)
def test_any_callable_of_two_arguments_is_a_reducer(reducer):
    assert folded(int, reducer, 2, 3) == 5


def test_a_class_of_two_arguments_is_a_reducer_and_other_classes_are_not():
    class Sum:
        def __new__(cls, left, right):
            return left + right

    assert folded(int, Sum, 2, 3) == 5
    assert folded(int, str, 2) == folded(int, Adder, 2) == 2


@pytest.mark.parametrize(
    ("typ", "reducer", "writes", "expected"),
    [
        (int, operator.sub, [2, 3], -5),
        (Sequence[int], lambda all_, one: [*all_, one], [2, 3], [2, 3]),
        (int | None, operator.sub, [2, 3], -1),
        (int, min, [2, 3], 2),
        (int, max, [-2, -3], -2),
        (int, operator.mul, [2, 3], 6),
        (set, operator.and_, [{1, 2}, {2}], {2}),
        (int, Reducer(operator.sub), [2, 3], -1),
        (int, Reducer(operator.sub, initial=lambda: 10), [2, 3], 5),
    ],
)
def test_where_a_reducer_starts(typ, reducer, writes, expected):
    assert folded(typ, reducer, *writes) == expected


def test_overwrite_discards_the_steps_other_writes_and_comes_alone():
    assert folded(list, operator.add, [1], Overwrite([2]), [3]) == [2]
    assert folded(list, operator.add, [1], {"__overwrite__": [2]}) == [2]
    with pytest.raises(InvalidUpdateError, match="'x' got 2 Overwrite"):
        folded(list, operator.add, Overwrite([1]), Overwrite([2]))


def extend(current, update):
    current.extend(update)
    return current


@both
@pytest.mark.parametrize("typ", [list, list | None])
@pytest.mark.parametrize("reducer", [extend, operator.iadd])
def test_an_in_place_reducer_applies_each_write_once_and_spares_the_input(run, typ, reducer):
    builder = wire("^>a", schema(typ, reducer), a=returning({"x": [2]})).add_conditional_edges("a", returning(END))
    graph, given = builder.compile(), {"x": [1]}
    assert run.invoke(graph, given) == run.invoke(graph, given) == {"x": [1, 2]}
    assert given == {"x": [1]}


def test_a_deeply_nested_value_can_pass_through_a_reducer_and_a_router():
    chain = functools.reduce(lambda rest, _: {"rest": rest}, range(3000), {})
    builder = wire("^>a", schema(list, lambda old, new: old + new), a=returning({"x": [1]}))
    assert len(builder.add_conditional_edges("a", returning(END)).compile().invoke({"x": [chain]})["x"]) == 2


def test_one_node_may_write_a_key_twice():
    graph = wire("^>a", a=returning([Command(update={"log": [1]}), Command(update=[("log", [2])])])).compile()
    assert graph.invoke({}) == {"log": [1, 2]}


def test_an_unguarded_key_keeps_the_last_of_a_steps_writes():
    assert folded(int, LastValue(int, guard=False), 1, 2, 3) == 3


@both
def test_a_topic_collects_the_workers_results_for_the_next_node_only(run):
    graph = wire(
        "^>a work>reduce>after",
        schema(list, Topic(int)),
        a=returning([Send("work", n) for n in (3, 1, 2)]),
        work=run.node(lambda n: {"x": n}),
        reduce=lambda state: {"seen": [state["x"]]},
        after=lambda state: {"seen": [*state["seen"], state.get("x")]},
    ).compile()
    assert run.invoke(graph, {}) == {"seen": [[3, 1, 2], None]}


def test_a_unique_topic_replaces_an_item_in_place():
    items = [{"id": 1, "v": "old"}, {"id": 2}, {"id": 1, "v": "new"}]
    assert folded(list, Topic(dict, accumulate=True, unique=True), *items) == [items[2], items[1]]


def test_an_ephemeral_key_lasts_one_step():
    def look(state):
        return {"seen": [*state.get("seen", ()), state.get("x")]}

    assert wire("^>a>b", schema(int, EphemeralValue), a=look, b=look).compile().invoke({"x": 1}) == {"seen": [1, None]}


def test_one_channel_instance_can_annotate_two_keys():
    shared = Annotated[list, Topic(int, accumulate=True)]
    graph = wire("^>a", TypedDict("State", {"x": shared, "y": shared}), a=returning({"x": 1, "y": 2})).compile()
    assert graph.invoke({}) == graph.invoke({}) == {"x": [1], "y": [2]}
