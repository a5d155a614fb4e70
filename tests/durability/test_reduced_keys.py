"""A key with a reducer costs a turn what it changed, though the reducer may edit the stored value in place."""

import operator
from typing import Annotated, TypedDict

import pytest

from durability.support import T, chain
from durability.test_shapes import doc, encodings
from stepgraph import Reducer, reducer
from stepgraph.channels import MISSING, BinaryOperatorAggregate, DeltaChannel
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import END
from stepgraph.types import Overwrite


def docs(*numbers):
    return [*map(doc, numbers)]


def files(*numbers):
    return {f"file {n}": doc(n) for n in numbers}


def build(spec, write, typ=list, router=lambda state: END):
    class State(TypedDict):
        item: Annotated[typ, spec]
        n: int

    builder = chain(State, add=lambda state: {"item": write(state["n"])})
    return builder.add_conditional_edges("add", router).compile(InMemorySaver())


@pytest.mark.parametrize(
    ("typ", "spec"),
    [
        (list, lambda old, new: old + new),
        (list, operator.iadd),
        (list, reducer("upsert", key="n")),
        (list, DeltaChannel(lambda old, writes: [*old, *(one for write in writes for one in write)])),
        (dict, lambda old, new: {**old, **new}),
        (dict, reducer("merge")),
    ],
)
def test_a_new_turn_does_not_encode_the_old_elements(typ, spec, monkeypatch):
    write = docs if typ is list else files
    graph = build(spec, write, typ)
    graph.invoke({"item": write(*range(200)), "n": 200}, T)
    calls = encodings(monkeypatch)
    assert graph.invoke({"n": 201}, T)["item"] == write(*range(202))
    assert len(calls) < 20
    assert graph.get_state(T).values["item"] == write(*range(202))


def tagging(old, new):
    if old:
        old[0]["tags"].append(len(old))
    old += new
    return old


@pytest.mark.parametrize("spec", [tagging, Reducer(tagging, initial=list)])
def test_an_edit_by_the_reducer_is_made_once_and_reaches_no_other_turn(spec):
    graph = build(spec, docs)
    results = [graph.invoke({"item": docs(*range(200)), "n": 200}, T)]
    results += [graph.invoke({"n": n}, T) for n in range(201, 205)]
    ends = [state.values for state in graph.get_state_history(T) if not state.next][::-1]
    assert [state["item"][0]["tags"] for state in results] == [[*range(200, n)] for n in range(201, 206)]
    assert ends == results


@pytest.mark.parametrize(("name", "wrap"), [("append", Overwrite), ("last", lambda value: value)])
def test_a_built_in_reducer_does_not_share_a_value_that_it_takes_over(name, wrap):
    default = ["system"]
    build(reducer(name), lambda n: wrap(default)).invoke({"n": 0}, T)["item"].append("a note")
    assert default == ["system"]


def test_a_subclass_is_still_restored_by_its_own_method():
    class Capped(BinaryOperatorAggregate):
        def from_checkpoint(self, checkpoint):
            return super().from_checkpoint(checkpoint if checkpoint is MISSING else checkpoint[-1:])

    graph = build(Capped(list, operator.add), docs)
    graph.invoke({"item": docs(1, 2), "n": 3}, T)
    assert graph.invoke({"n": 4}, T)["item"] == docs(3, 4)


@pytest.mark.parametrize("spec", [reducer("append"), reducer("upsert", key="n"), lambda old, new: old + new])
def test_a_routers_edit_of_an_old_element_does_not_reach_a_key_that_its_node_wrote(spec):
    graph = build(spec, docs, router=lambda state: state["item"][0].clear() or END)
    assert graph.invoke({"item": docs(0, 1), "n": 2}, T)["item"] == docs(0, 1, 2)


class Unique(list):
    def __init__(self, items=()):
        super().__init__(items)
        self.seen = set(self)

    def __copy__(self):
        return Unique(self)


def test_a_routers_preview_copies_a_container_by_its_own_method():
    def add_new(old, new):
        old += [one for one in new if one not in old.seen]
        old.seen.update(new)
        return old

    assert build(add_new, lambda n: [n], Unique).invoke({"item": [1], "n": 2}, T)["item"] == [1, 2]
