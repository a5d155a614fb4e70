"""Graphs whose state is described in each supported way. Each function that takes a caller is one case."""

import json
import operator
from dataclasses import dataclass, field
from enum import Enum
from typing import Annotated, Literal, NotRequired

from langgraph.channels import EphemeralValue, LastValue, Topic
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.managed import RemainingSteps
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

THREAD = {"configurable": {"thread_id": "t"}}


class Tone(Enum):
    WARM = "warm"
    DRY = "dry"


class Author(BaseModel):
    name: str = Field(description="As printed")


class AsDict(TypedDict):
    """A draft."""

    topic: str
    log: Annotated[list[str], operator.add]
    tone: NotRequired[Tone]
    author: NotRequired[Author | None]


@dataclass
class AsDataclass:
    topic: str
    log: Annotated[list[str], operator.add] = field(default_factory=list)
    length: Literal["short", "long"] = "short"


class AsModel(BaseModel):
    topic: str = Field(min_length=1)
    log: Annotated[list[str], operator.add] = []
    length: int = 3


class Question(TypedDict):
    topic: str


class Answer(BaseModel):
    log: list[str]


class WithManaged(TypedDict):
    topic: str
    remaining: RemainingSteps


def constraints(schema):
    """A schema without what has no say in validation: its title, its defaults and a reference at its root."""
    if "$ref" in schema:
        schema = schema["$defs"][schema["$ref"].rpartition("/")[2]]
    return json.loads(
        json.dumps(schema | {"title": ""}), object_hook=lambda part: {k: v for k, v in part.items() if k != "default"}
    )


def describe(caller, graph, exact=True):
    for side in ("input", "output", "context"):
        schema = getattr(graph, f"get_{side}_jsonschema")()
        caller.note(side, schema if exact or schema is None else constraints(schema))


def drafting(caller, state, *args, **schemas):
    builder = StateGraph(state, *args, **schemas).add_edge(START, "write")
    ask = caller.node(lambda state: {"log": [interrupt("ok?")]})
    return builder.add_sequence([("write", lambda state: {"log": ["written"]}), ("ask", ask)])


def converse(caller, builder, exact=True, **options):
    graph = builder.compile(InMemorySaver())
    describe(caller, graph, exact)
    caller.run(graph, {"topic": "owls", "log": []}, THREAD, **options)
    caller.run(graph, Command(resume="yes"), THREAD, **options)


def typed_dict_state(caller):
    converse(caller, drafting(caller, AsDict, Question))


def dataclass_state(caller):
    converse(caller, drafting(caller, AsDataclass, AsDataclass), exact=False)


def pydantic_state(caller):
    converse(caller, drafting(caller, AsModel, Author))


def separate_input_and_output(caller):
    converse(caller, drafting(caller, AsDict, input_schema=Question, output_schema=Answer))


def one_output_key(caller):
    builder = StateGraph(AsDict).add_node("write", lambda state: {"log": ["written"]}).add_edge(START, "write")
    caller.run(builder.compile(InMemorySaver()), {"topic": "owls"}, THREAD, output_keys="log")


def several_output_keys(caller):
    converse(caller, drafting(caller, AsModel), output_keys=["topic", "log"])


def a_subgraph(caller):
    builder = StateGraph(AsDict).add_node("team", drafting(caller, AsDict).compile())
    converse(caller, builder.add_edge(START, "team"))


def a_breakpoint(caller):
    graph = drafting(caller, AsModel).compile(InMemorySaver(), interrupt_before=["ask"])
    caller.run(graph, AsModel(topic="owls"), THREAD)


def managed_keys(caller):
    builder = StateGraph(WithManaged).add_node("count", lambda state: {"topic": str(state["remaining"])})
    graph = builder.add_edge(START, "count").compile(name="Counter")
    describe(caller, graph)
    caller.run(graph, {"topic": ""}, {"recursion_limit": 5})


def a_list_as_the_whole_state(caller):
    builder = StateGraph(Annotated[list[int], operator.add]).add_node("add", lambda state: [len(state)])
    graph = builder.add_edge(START, "add").compile(InMemorySaver())
    describe(caller, graph, exact=False)
    caller.run(graph, [5], THREAD)


def a_dict_as_the_whole_state(caller):
    graph = StateGraph(dict).add_node("add", lambda state: {**state, "b": 2}).add_edge(START, "add").compile()
    describe(caller, graph, exact=False)
    caller.run(graph, {"a": 1})


def workflows(caller):
    def typed(question: Question) -> entrypoint.final[list[str], int]:
        return entrypoint.final(value=[question["topic"]], save=1)

    def modelled(author: Author) -> Answer:
        return Answer(log=[author.name])

    def counted(number: int) -> float:
        return number / 2

    for function, value in [(typed, {"topic": "owls"}), (modelled, Author(name="Ann")), (counted, 1), (lambda x: x, 1)]:
        graph = entrypoint(context_schema=AsDataclass)(function)
        describe(caller, graph, exact=False)
        caller.run(graph, value)


def channels_wired_by_hand(caller):
    node = NodeBuilder().subscribe_only("a").do(lambda text: text * 2).write_to("b", "c")
    for inputs, outputs, value in [("a", "b", "x"), (["a"], ["b", "c"], {"a": "x"})]:
        channels = {"a": EphemeralValue(str), "b": LastValue(str), "c": Topic(str)}
        graph = Pregel(nodes={"twice": node}, channels=channels, input_channels=inputs, output_channels=outputs)
        describe(caller, graph)
        caller.run(graph, value)
