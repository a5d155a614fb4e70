"""Results and stream parts under ``version="v2"``."""

import asyncio
from dataclasses import dataclass
from typing import TypedDict, get_args

import pytest
from pydantic import BaseModel

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, StateGraph
from stepgraph.types import Command, GraphOutput, StreamMode, StreamWriter, interrupt

THREAD = {"configurable": {"thread_id": "t"}}


class AsDict(TypedDict):
    text: str


@dataclass
class AsDataclass:
    text: str


class AsModel(BaseModel):
    text: str


def write(state, writer: StreamWriter):
    writer("writing")
    return {"text": "draft"}


def builder(schema=AsDict):
    nodes = [("write", write), ("ask", lambda state: {"text": interrupt("ok?")})]
    return StateGraph(schema).add_sequence(nodes).add_edge(START, "write")


@pytest.mark.parametrize("schema", [AsDict, AsDataclass, AsModel])
def test_a_result_has_the_type_of_the_schema_and_its_interrupts_apart(schema):
    graph = builder(schema).compile(InMemorySaver())
    paused = graph.invoke({"text": ""}, THREAD, version="v2")
    assert paused == GraphOutput(schema(text="draft"), graph.get_state(THREAD).interrupts)
    assert asyncio.run(graph.ainvoke(Command(resume="yes"), THREAD, version="v2")) == GraphOutput(schema(text="yes"))


def test_a_result_can_still_be_read_as_a_dict():
    paused = builder(AsModel).compile(InMemorySaver()).invoke({"text": ""}, THREAD, version="v2")
    assert (paused["text"], paused["__interrupt__"]) == ("draft", paused.interrupts)
    assert "__interrupt__" not in GraphOutput({"text": ""})
    with pytest.raises(KeyError):
        paused["absent"]


@pytest.mark.parametrize("modes", ["updates", ["updates"]])
@pytest.mark.parametrize("subgraphs", [False, True])
def test_a_part_has_one_shape_whatever_was_asked(modes, subgraphs):
    parts = builder().compile().stream({"text": ""}, stream_mode=modes, subgraphs=subgraphs, version="v2")
    assert next(parts) == {"type": "updates", "ns": (), "data": {"write": {"text": "draft"}}}


def test_parts_follow_the_chunks_of_v1_and_name_their_subgraph():
    def chunks(version):
        outer = StateGraph(AsDict).add_node("team", builder().compile()).add_edge(START, "team")
        graph = outer.compile(InMemorySaver())
        return graph.invoke({"text": ""}, THREAD, stream_mode=get_args(StreamMode), subgraphs=True, version=version)

    parts = chunks("v2")
    assert [(len(part["ns"]), part["type"]) for part in parts] == [(len(ns), mode) for ns, mode, _ in chunks("v1")]
    assert [(part["ns"][0][:5], part["data"]) for part in parts if part["type"] == "custom"] == [("team:", "writing")]


def test_values_parts_are_typed_and_carry_the_interrupts():
    parts = builder(AsModel).compile(InMemorySaver()).stream({"text": ""}, THREAD, stream_mode="values", version="v2")
    assert [(part["data"], [one.value for one in part["interrupts"]]) for part in parts] == [
        (AsModel(text=""), []),
        (AsModel(text="draft"), []),
        (AsModel(text="draft"), ["ok?"]),
    ]


def test_the_parts_of_a_subgraph_have_the_type_of_its_own_schema():
    graph = StateGraph(AsDataclass).add_node("team", builder(AsModel).compile()).add_edge(START, "team").compile()
    parts = graph.stream({"text": ""}, stream_mode="values", subgraphs=True, version="v2")
    assert {(len(part["ns"]), type(part["data"])) for part in parts} == {(0, AsDataclass), (1, AsModel)}


def test_a_checkpoint_that_lacks_a_required_field_stays_a_dict():
    graph = builder(AsDataclass).compile(InMemorySaver())
    parts = graph.stream({"text": ""}, THREAD, stream_mode="checkpoints", version="v2")
    assert [part["data"]["values"] for part in parts] == [{}, AsDataclass(""), AsDataclass("draft")]


def test_an_unknown_version_is_refused():
    with pytest.raises(ValueError, match="'v1' or 'v2'"):
        builder().compile().invoke({"text": ""}, version="v3")


def test_one_output_key_keeps_its_value_at_a_pause():
    paused = builder().compile(InMemorySaver()).invoke({"text": ""}, THREAD, output_keys="text", version="v2")
    assert (paused.value, len(paused.interrupts)) == ("draft", 1)
