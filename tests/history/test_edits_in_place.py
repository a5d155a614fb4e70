"""A large value is not encoded again while it is unchanged, so every edit in place must be noticed."""

import copy
import random
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise
from typing import Annotated, Any, NamedTuple, TypedDict

import attrs
import numpy as np
import pydantic
import pytest

from durability.large import page
from durability.support import Box, T, chain, thread
from history.samples import portrait
from stepgraph import Codec, Registry, hookimpl
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import END


class Model(pydantic.BaseModel, extra="allow"):
    n: Any = 1
    m: Any = 1
    _secret: Any = 1


@dataclass
class Plain:
    n: Any = 1
    rest: list = field(default_factory=list)


@dataclass(slots=True)
class Slotted:
    n: Any = 1


class Plainer(Plain):
    pass


class Colour(StrEnum):
    RED = "red"


@attrs.define
class Defined:
    n: Any = 1


class Pair(NamedTuple):
    items: list


class Counter:
    n = 0


@dataclass
class Meter:
    """Only its codec can store it."""

    counter: Counter

    def __repr__(self):
        return f"Meter({self.counter.n})"


def meter(n):
    counter = Counter()
    counter.n = n
    return Meter(counter)


class Meters:
    @hookimpl
    def stepgraph_codecs(self):
        return {f"{__name__.partition('.')[0]}.Meter": Codec(lambda one: one.counter.n, meter)}


def puts(key, value):
    return lambda target: target.__setitem__(key, value)


def sets(name, value):
    return lambda target: setattr(target, name, value)


def swaps_given(model):
    model.model_fields_set.symmetric_difference_update("nm")


EDITS = {
    "deep inside": ({"a": [{"b": [1]}]}, lambda it: it["a"][0]["b"].append(2)),
    "True for 1": ([1], puts(0, True)),
    "1.0 for 1": ({"a": 1}, puts("a", 1.0)),
    "-0.0 for 0.0": ([0.0], puts(0, -0.0)),
    "the order of keys": ({"a": 1, "b": 1}, lambda it: it.update(a=it.pop("a"))),
    "True for the key 1": ({1: 1}, lambda it: it.update({True: it.pop(1)})),
    "the name of the last key": ({"a": 1, "b": 1}, lambda it: it.update(c=it.pop("b"))),
    "an equal text of another type": (["red"], puts(0, Colour.RED)),
    "moved to an empty neighbour": ([[1, 2], []], lambda it: it[1].append(it[0].pop())),
    "a new attribute": (Plain(), sets("more", 1)),
    "an object's class": (Plain(), sets("__class__", Plainer)),
    "an empty list": ([], lambda it: it.append(None)),
    "moved to a neighbour": ([[1, 2], [3]], lambda it: it[1].insert(0, it[0].pop())),
    "a set": ({1}, lambda it: it.symmetric_difference_update({1, 2})),
    "inside a tuple": (([1],), lambda it: it[0].append(2)),
    "inside a named tuple": (Pair([1]), lambda it: it.items.append(2)),
    "a deque": (deque([1, 2]), deque.rotate),
    "an OrderedDict": (OrderedDict(a=1, b=1), lambda it: it.move_to_end("a")),
    "a model's field": (Model(n=1), sets("n", True)),
    "a model's default, given": (Model(), sets("n", 1)),
    "which fields were given": (Model(n=1), swaps_given),
    "inside a model's field": (Model(n=[1]), lambda it: it.n.append(2)),
    "a dataclass's field": (Plain(), sets("n", True)),
    "a model's extra": (Model(more=[1]), lambda it: it.more.append(2)),
    "a model's private": (Model(), sets("_secret", 2)),
    "a dataclass": (Plain(), lambda it: it.rest.append(1)),
    "slots": (Slotted(), sets("n", 1.0)),
    "attrs": (Defined([1]), lambda it: it.n.append(2)),
    "an array": (np.zeros(3), puts(1, -0.0)),
    "an array's shape": (np.zeros(4), lambda it: it.resize((2, 2), refcheck=False)),
    "an exception": (KeyError(1), sets("args", (2,))),
    "what a codec stores": (meter(1), lambda it: setattr(it.counter, "n", 2)),
}


def seen(value):
    if isinstance(value, Plain):
        return type(value), portrait(vars(value))
    return repr(value) if type(value) is Meter else portrait(value)


@pytest.mark.parametrize("length", [10, 50], ids=["one at a time", "a class at a time"])
@pytest.mark.parametrize("later_turn", [False, True])
@pytest.mark.parametrize("name", EDITS)
def test_an_edit_in_place_is_stored_and_the_past_stays(name, later_turn, length):
    before, edit = EDITS[name]
    edit(after := copy.deepcopy(before))
    assert seen(after) != seen(before)

    def change(state):
        edit(state["item"][5]["part"])
        return state

    builder = chain(Box, look=lambda state: state, change=change)
    graph = builder.compile(InMemorySaver(), registry=Registry([Meters()]), interrupt_before=["change"] * later_turn)
    graph.invoke({"item": [{"text": page(n, 200), "part": copy.deepcopy(before)} for n in range(length)]}, T)
    graph.invoke(None, T)
    new, old = ([seen(one["part"]) for one in at.values["item"]] for at in graph.get_state_history(T, limit=2))
    assert old == [seen(before)] * length
    assert new == [*old[:5], seen(after), *old[6:]]


@pytest.mark.parametrize("length", [10, 50])
def test_an_edit_through_the_object_whose_attributes_are_in_the_state(length):
    owners = [Plain(page(n, 200)) for n in range(length)]

    def change(state):
        owners[5].n = "changed"
        return state

    graph = chain(Box, put=lambda state: {"item": list(map(vars, owners))}, change=change).compile(InMemorySaver())
    result = graph.invoke({"item": None}, T)
    assert result["item"][5]["n"] == "changed"
    assert graph.get_state(T).values == result


def test_two_runs_share_no_mutable_object():
    graph = chain(Box, look=lambda state: state).compile(InMemorySaver())
    messages = [{"text": page(n), "tags": []} for n in range(10)]
    expected = {"item": copy.deepcopy(messages)}
    results = [graph.invoke({"item": messages}, T), graph.invoke({"item": copy.deepcopy(messages)}, thread("u"))]
    for _ in range(2):
        for result in results:
            result["item"][3]["tags"].append("the caller's")
        results = [graph.invoke({}, T), graph.get_state(T).values, graph.invoke({}, thread("u"))]
        assert results == [expected] * 3


def drain(old, new):
    merged = old[:]
    while new:
        merged.append(new.pop(0))
    return merged


class Drained(TypedDict):
    log: Annotated[list, drain]


def test_a_tasks_result_is_what_it_returned_whatever_the_reducer_does_to_that():
    graph = chain(Drained, say=lambda state: {"log": [page(1), page(2)]}).compile(InMemorySaver())
    graph.invoke({"log": []}, T)
    _, before = graph.get_state_history(T, limit=2)
    assert before.tasks[0].result == {"log": [page(1), page(2)]}


class Editor:
    """Makes random values, and random edits to them."""

    def __init__(self, seed):
        self.chance, self.removed = random.Random(seed), []

    def value(self, depth=0):
        pick, kind = self.chance.choice, self.chance.randrange(8 if depth < 2 else 3)
        if kind < 3:
            text = page(self.chance.randrange(30), pick([0, 100, 100, 2500, 20_000 if depth < 2 else 0]))
            return pick([text, text, text, text.encode(), 1, True, 1.0, 0.0, -0.0, None])
        items = [self.value(depth + 1) for _ in range(pick([0, 1, 3, 18] if depth else [5, 20, 70]))]
        return [items, items, dict(enumerate(items)), {f"k{n}": it for n, it in enumerate(items)}, Plain(items)][
            kind - 3
        ]

    def edit(self, value):
        """The value edited in place, or a new one that shares parts with it."""
        chance = self.chance
        if isinstance(value, str | bytes) and value:
            at = chance.randrange(len(value))
            return value[:at] + value[: chance.randrange(50)] + value[at + chance.choice([0, 9, 3000]) :]
        if isinstance(value, Plain):
            value.n = self.edit(value.n)
            return value
        if not isinstance(value, list | dict) or not value:
            return self.value(1)
        value = copy.copy(value) if chance.random() < 0.3 else value
        keys = list(value) if isinstance(value, dict) else range(len(value))
        here, there, move = chance.choice(keys), chance.choice(keys), chance.randrange(8)
        if move < 3:
            value[here] = self.edit(value[here])
        elif move == 3:
            self.removed.append(value.pop(here))
        elif move == 4:
            value[here], value[there] = value[there], value[here]
        elif move == 5:
            value[here] = value[there]
        else:
            new = copy.deepcopy(self.removed.pop()) if self.removed and move == 6 else self.value(1)
            value.insert(here, new) if isinstance(value, list) else value.update({f"n{chance.random()}": new})
        return value


@pytest.mark.parametrize("seed", range(24))
def test_every_checkpoint_has_what_random_edits_had_made_of_the_value(seed):
    editor, saver, expected = Editor(seed), InMemorySaver(), []

    def step(state):
        item = editor.edit(editor.edit(state["item"]))
        expected.append(portrait(item))
        return {"item": item}

    inner = chain(Box, step=step)
    builder = chain(Box, step=inner.compile()) if seed % 2 else inner
    graph = builder.add_conditional_edges("step", lambda state: "step" if len(expected) % 5 else END).compile(saver)
    graph.invoke({"item": editor.value()}, T)
    for _ in range(3):
        graph.invoke({}, T)
    for keep in (100, 9, 2):
        saver.prune(["t"], keep=keep)
        history = list(graph.get_state_history(T))[::-1]
        steps = [(before, after) for before, after in pairwise(history) if before.next == ("step",)]
        assert [portrait(after.values["item"]) for _, after in steps] == expected[-len(steps) :]
        assert [portrait(before.tasks[0].result["item"]) for before, _ in steps] == expected[-len(steps) :]


class Tripwire:
    """Encoding it stands for the moment at which a parallel node edits a neighbour."""

    def __init__(self, action=None):
        self.action = action

    def trip(self):
        if self.action:
            self.action()


class Tripwires:
    @hookimpl
    def stepgraph_codecs(self):
        return {f"{__name__.partition('.')[0]}.Tripwire": Codec(Tripwire.trip, Tripwire)}


def test_an_edit_made_while_a_value_is_encoded_is_stored_by_the_next_step():
    messages = [{"text": page(n, 200)} for n in range(8)]
    messages[-1]["wire"] = Tripwire(lambda: messages[0].update(text="edited"))
    builder = chain(Box, put=lambda state: {"item": messages}, again=lambda state: state)
    graph = builder.compile(InMemorySaver(), registry=Registry([Tripwires()]))
    graph.invoke({"item": None}, T)
    assert graph.get_state(T).values["item"][0] == {"text": "edited"}
