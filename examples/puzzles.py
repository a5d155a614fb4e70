"""Three small graphs with one mistake each. docs/debugging.md finds them."""

import operator
from typing import Annotated, Literal, TypedDict

from stepgraph.graph import END, START, StateGraph


class State(TypedDict, total=False):
    visited: Annotated[list[str], operator.add]
    score: int


def with_nodes(*names: str) -> StateGraph[State]:
    builder = StateGraph(State)
    for name in names:
        builder.add_node(name, lambda state, name=name: {"visited": [name]})
    return builder


def pick_side(state: State) -> Literal["left", "right"]:
    return "right" if state.get("score") else "left"


def good_enough(state: State) -> str:
    return END if state.get("score", 0) > 5 else "write"


did_not_run = (
    with_nodes("left", "right", "merge")
    .add_conditional_edges(START, pick_side)
    .add_edge(["left", "right"], "merge")
    .compile()
)

ran_twice = (
    with_nodes("search", "fetch", "parse", "report")
    .add_edge(START, "search")
    .add_edge(START, "fetch")
    .add_edge("fetch", "parse")
    .add_edge("search", "report")
    .add_edge("parse", "report")
    .compile()
)

never_stops = (
    with_nodes("write", "review")
    .add_edge(START, "write")
    .add_edge("write", "review")
    .add_edge("review", "write")
    .add_conditional_edges("review", good_enough, ["write", END])
    .compile()
)
