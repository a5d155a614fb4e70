"""Summarise documents in parallel, and merge the summaries in rounds until one is left."""

import operator
from typing import Annotated, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Overwrite, Send, StreamWriter


class Library(TypedDict):
    documents: list[str]


class Report(TypedDict):
    report: str


class State(Library, Report):
    summaries: Annotated[list[str], operator.add]
    words: int


class Job(TypedDict):
    document: str


def summarise(job: Job, writer: StreamWriter):
    writer({"reading": job["document"]})
    return {"summaries": [job["document"].split()[0]]}


def count(state: State):
    return {"words": sum(len(document.split()) for document in state["documents"])}


def collapse(state: State):
    summaries = state["summaries"]
    return {"summaries": Overwrite(["+".join(summaries[at : at + 2]) for at in range(0, len(summaries), 2)])}


def publish(state: State):
    return {"report": f"{state['summaries'][0]} ({state['words']} words)"}


def main(caller):
    caller.parallel = True
    builder = StateGraph(State, input_schema=Library, output_schema=Report)
    for node in (summarise, count, collapse, publish):
        builder.add_node(caller.node(node), defer=node is publish)
    builder.add_conditional_edges(
        START, lambda state: [Send("summarise", {"document": one}) for one in state["documents"]], ["summarise"]
    )
    builder.add_edge(START, "count").add_edge("count", "publish")
    builder.add_edge(["count", "summarise"], "collapse")
    builder.add_conditional_edges("collapse", lambda state: len(state["summaries"]) > 1, {True: "collapse", False: END})
    graph = builder.compile(checkpointer=InMemorySaver())
    documents = ["Owls hunt at night", "Bees dance", "Eels migrate far"]
    caller.run(graph, {"documents": documents}, {"configurable": {"thread_id": "1"}})
