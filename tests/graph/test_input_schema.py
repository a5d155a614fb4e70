"""Input that follows the graph's own JSON schema is accepted, and the schema asks for no more than a run does."""

import dataclasses
import operator
from typing import Annotated, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field

from graph.test_aliases import ALIASED, Choices, Model, Order, seen_by_a_node
from kernel.graphs import wire
from stepgraph.errors import StepgraphWarning
from stepgraph.managed import RemainingSteps


@pytest.mark.parametrize("key", ["userName", "user_name"])
@pytest.mark.parametrize("schema", ALIASED)
def test_a_field_may_be_given_by_its_alias_or_its_name(schema, key):
    assert seen_by_a_node(schema, {key: "Ada"}).user_name == "Ada"


def test_an_alias_may_be_a_path_or_stand_in_a_typed_dict():
    class Keys(TypedDict):
        user_name: NotRequired[Annotated[str, Field(alias="userName")]]

    assert seen_by_a_node(Choices, {"users": ["Ada"]}).user_name == "Ada"
    assert seen_by_a_node(Keys, {"userName": "Ada"}) == {"user_name": "Ada"}


def test_an_alias_that_is_another_fields_name_is_read_as_pydantic_reads_it():
    class Shifted(BaseModel):
        a: int = Field(0, alias="b")
        b: int = Field(0, alias="c")

    for schema, given in [(Order, {"id": 1}), (Shifted, {"b": 1, "c": 2}), (Shifted, {"b": 1})]:
        assert seen_by_a_node(schema, given) == schema.model_validate(given)
    assert seen_by_a_node(Order, {"id": 1, "customer": 2}).customer == 2


def test_given_both_ways_the_name_wins_and_the_alias_is_reported():
    with pytest.warns(StepgraphWarning, match="userName"):
        assert seen_by_a_node(Model, {"userName": "Bob", "user_name": "Ada"}).user_name == "Ada"


@dataclasses.dataclass
class Data:
    question: str
    hint: str | None
    log: Annotated[list, operator.add]
    left: RemainingSteps


class Tree(BaseModel):
    question: str
    hint: "Tree | None"
    log: Annotated[list, operator.add] = Field(alias="Log")


@pytest.mark.parametrize("schema", [Data, Tree])
def test_a_field_is_required_only_if_a_run_needs_it(schema):
    graph, given = wire("^>a", schema).compile(), {"question": "why?", "hint": None}
    assert graph.get_input_jsonschema()["required"] == list(given)
    assert graph.invoke(given)["log"] == ["a"]
    for key in given:
        with pytest.raises((TypeError, ValueError), match=key):
            graph.invoke({name: value for name, value in given.items() if name != key})
