"""The JSON schemas of a graph's input, output and context."""

import operator
from dataclasses import dataclass
from typing import Annotated, Generic, NotRequired, Required, TypedDict, TypeVar

import pytest
from pydantic import BaseModel, Field

from stepgraph import channel, reducer
from stepgraph.channels import Topic
from stepgraph.func import entrypoint
from stepgraph.graph import START, StateGraph

T = TypeVar("T")


class Source(TypedDict, total=False):
    """Where a fact came from."""

    url: Required[str]
    page: Annotated[int, Field(ge=1)]


class Question(TypedDict):
    text: str


class State(Question):
    sources: Annotated[list[Source], operator.add]
    best: NotRequired[Source | None]


class Tree(TypedDict):
    children: list["Tree"]


class Page(TypedDict, Generic[T]):
    items: list[T]


@dataclass
class Settings:
    question: Question
    depth: int = 2


class Answer(BaseModel):
    text: str = Field(description="What to tell the user")


def graph_of(*args, **schemas):
    return StateGraph(*args, **schemas).add_node("work", lambda state: None).add_edge(START, "work").compile()


def follow(schema, part):
    return schema["$defs"][part["$ref"].rpartition("/")[2]] if "$ref" in part else part


def test_nested_typed_dicts_keep_their_keys_limits_and_descriptions():
    schema = graph_of(State).get_input_jsonschema()
    source = follow(schema, schema["properties"]["sources"]["items"])
    assert (schema["title"], schema["required"]) == ("State", ["text", "sources"])
    assert (source["description"], source["required"]) == ("Where a fact came from.", ["url"])
    assert source["properties"]["page"]["minimum"] == 1
    assert follow(schema, schema["properties"]["best"]["anyOf"][0]) == source


def test_input_and_output_follow_their_own_schemas():
    graph = graph_of(State, input_schema=Question, output_schema=Answer)
    assert list(graph.get_input_jsonschema()["properties"]) == ["text"]
    assert graph.get_output_jsonschema() == Answer.model_json_schema()
    assert graph.get_context_jsonschema() is None


def test_a_dataclass_may_hold_a_typed_dict():
    schema = graph_of(State, Settings).get_context_jsonschema()
    assert (schema["required"], schema["properties"]["depth"]["default"]) == (["question"], 2)
    assert follow(schema, schema["properties"]["question"])["required"] == ["text"]


def test_a_recursive_type_refers_to_itself():
    schema = graph_of(Tree).get_input_jsonschema()
    tree = follow(schema, schema)
    assert follow(schema, tree["properties"]["children"]["items"]) == tree


def test_a_generic_typed_dict_takes_its_argument():
    class Paged(TypedDict):
        page: Page[int]

    schema = graph_of(Paged).get_input_jsonschema()
    assert follow(schema, schema["properties"]["page"])["properties"]["items"]["items"] == {"type": "integer"}


@pytest.mark.parametrize("mark", [operator.add, reducer("top_k", k=2), channel("Topic"), Topic(int)])
def test_a_reducer_or_channel_leaves_the_type_alone(mark):
    class Marked(TypedDict):
        numbers: Annotated[list[int], mark]

    numbers = graph_of(Marked).get_output_jsonschema()["properties"]["numbers"]
    assert numbers == {"title": "Numbers", "type": "array", "items": {"type": "integer"}}


def test_a_workflow_takes_its_schemas_from_its_annotations():
    @entrypoint()
    def flow(question: "Question") -> "entrypoint.final[list[str], int]": ...

    assert flow.get_input_jsonschema()["required"] == ["text"]
    assert flow.get_output_jsonschema()["items"] == {"type": "string"}
