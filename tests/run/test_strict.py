import dataclasses
import threading
from typing import Annotated, Any, TypedDict

import pydantic
import pytest

from kernel.graphs import both, returning, wire
from stepgraph.channels import UntrackedValue
from stepgraph.errors import InvalidUpdateError, StepgraphWarning
from stepgraph.types import Command, Send

SLIPS = pytest.mark.parametrize(
    ("slip", "given", "said"),
    [
        (lambda: wire("^>a", a=returning({"valeu": 1})), {}, "'a' wrote 'valeu'.*Did you mean 'value'"),
        (lambda: wire("^>a", a=returning(Command(update={"lgo": 1}))), {}, "'a' wrote 'lgo'.*Did you mean 'log'"),
        (lambda: wire("^>a"), {"valeu": 1}, "input has 'valeu'.*Did you mean 'value'"),
        (lambda: wire("^>a next", a=returning(Command(goto="nxt"))), {}, "goto 'nxt'.*Did you mean 'next'"),
        (lambda: wire("^>a next", a=returning(Send("nxt", 1))), {}, "Send to 'nxt'.*Did you mean 'next'"),
        (lambda: wire("^>a next").add_conditional_edges("a", returning("nxt")), {}, "chose 'nxt'.*mean 'next'"),
        (lambda: wire("^>a a,b,c>z"), {}, "waiting for b, c, so z did not run"),
        (lambda: wire("^>a a,b>z", defer=["z"]), {}, "waiting for b, so z did not run"),
    ],
)


@both
@SLIPS
def test_a_slip_warns_once_and_the_run_goes_on(run, slip, given, said):
    with pytest.warns(StepgraphWarning, match=said) as caught:
        assert "z" not in run.invoke(slip().compile(), {**given, "value": 0})["log"]
    assert sum(warning.category is StepgraphWarning for warning in caught) == 1


@both
@SLIPS
def test_strict_raises_instead(run, slip, given, said):
    with pytest.raises(InvalidUpdateError, match=said):
        run.invoke(slip().compile(strict=True), given)


def test_a_subgraphs_own_keys_and_a_join_that_nothing_reached_are_no_slip():
    inner = wire("^>a", TypedDict("Inner", {"value": int, "own": int}), a=returning({"value": 2, "own": 3})).compile()
    assert wire("^>sub a,b>z", sub=inner).compile(strict=True).invoke({"value": 1})["value"] == 2


@dataclasses.dataclass
class Data:
    value: Any


class Model(pydantic.BaseModel):
    value: Any


@both
@pytest.mark.parametrize(
    ("value", "edit"),
    [
        ([1], lambda state: state["value"].append(2)),
        ({"a": [{1}]}, lambda state: state["value"]["a"][0].add(2)),
        ([Data(1)], lambda state: setattr(state["value"][0], "value", True)),
        ((Model(value=[]),), lambda state: state["value"][0].value.append(1)),
        (1, lambda state: state.update(value=2)),
        (1, lambda state: state.pop("value") and None),
    ],
)
def test_strict_names_the_node_and_key_of_an_edit_that_is_not_returned(run, value, edit):
    before = repr(value)
    with pytest.raises(InvalidUpdateError, match="Node 'a' edited the state key 'value' in place"):
        run.invoke(wire("^>a", a=run.node(edit)).compile(strict=True), {"value": value})
    assert repr(value) == before


@pytest.mark.parametrize("schema", [Data, Model])
def test_strict_notices_an_assignment_to_a_state_object(schema):
    with pytest.raises(InvalidUpdateError, match="'a' edited the state key 'value'"):
        wire("^>a", schema, a=lambda state: setattr(state, "value", 2)).compile(strict=True).invoke({"value": 1})


@both
@pytest.mark.parametrize("strict", [False, True])
def test_an_edit_that_is_returned_is_kept(run, strict):
    def edit(state):
        state["value"].append(2)
        return {"value": state["value"]}

    assert run.invoke(wire("^>a>b", a=edit).compile(strict=strict), {"value": [1]})["value"] == [1, 2]


def test_strict_accepts_odd_values_and_lets_untracked_ones_be_edited():
    loop, scratch = [float("nan"), threading.Lock()], []
    loop.append(loop)

    class Odd(TypedDict):
        value: Any
        scratch: Annotated[list, UntrackedValue]

    graph = wire("^>a", Odd, a=lambda state: state["scratch"].append(1)).compile(strict=True)
    graph.invoke({"value": loop, "scratch": scratch})
    assert scratch == [1]
