"""A user's program, which must pass strict mypy and run."""

import operator
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict, assert_type

import stepgraph
from stepgraph.channels import BaseChannel, LastValue, Topic
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.func import entrypoint, task
from stepgraph.graph import END, START, StateGraph
from stepgraph.graph.state import CompiledStateGraph
from stepgraph.managed import RemainingSteps
from stepgraph.runtime import Runtime
from stepgraph.types import Command, RetryPolicy, Send, StateSnapshot, StreamWriter, interrupt


class State(TypedDict, total=False):
    words: list[str]
    lengths: Annotated[list[int], operator.add]
    best: Annotated[list[int], stepgraph.reducer("top_k", k=2)]
    seen: Annotated[list[str], Topic(str)]
    left: RemainingSteps


@dataclass
class Context:
    bonus: int


def spread(state: State) -> list[Send]:
    return [Send("measure", word) for word in state["words"]]


def measure(word: str, runtime: Runtime[Context], writer: StreamWriter) -> State:
    assert_type(runtime.context, Context)
    writer(word)
    return {"lengths": [len(word) + runtime.context.bonus]}


def approve(state: State) -> Command[Literal["__end__"]]:
    return Command(goto=END, update={"words": [interrupt("Keep?")]})


@task
def double(number: int) -> int:
    return 2 * number


@entrypoint()
def workflow(number: int) -> int:
    return assert_type(double(number).result(), int)


builder = StateGraph(State, Context).add_node(measure, retry_policy=RetryPolicy(max_attempts=2)).add_node(approve)
builder.add_conditional_edges(START, spread).add_edge("measure", "approve")
graph: CompiledStateGraph[State, Context] = builder.compile(InMemorySaver(), strict=True)
thread = {"configurable": {"thread_id": "1"}}
graph.invoke({"words": ["ab"]}, thread, context=Context(1))
snapshot = assert_type(graph.get_state(thread), StateSnapshot)
channel: BaseChannel[int, int, object] = LastValue(int)
print(snapshot.values["lengths"], snapshot.next, workflow.invoke(4))
