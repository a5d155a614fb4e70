"""Graphs for the tests."""

import asyncio
import operator
from itertools import pairwise
from typing import Annotated, TypedDict

import pytest

from stepgraph.graph import START, StateGraph


class State(TypedDict):
    log: Annotated[list, operator.add]


def thread(name):
    return {"configurable": {"thread_id": name}}


THREAD = thread("t")
DONE = {"log": [*"abc"]}


def chain(saver=None, during=lambda name: None, cache=None, leased=False, **policies):
    """The nodes a, b and c in a row. Each calls ``during`` and logs its name."""

    def node(name):
        def work(_):
            during(name)
            return {"log": [name]}

        return work

    builder = StateGraph(State)
    for source, name in pairwise([START, *"abc"]):
        builder.add_node(name, node(name), **policies).add_edge(source, name)
    return builder.compile(saver, cache=cache, **({"name": "chain", "if_busy": "reject"} if leased else {}))


def invoke(graph, value, config=THREAD):
    return graph.invoke(value, config)


def ainvoke(graph, value, config=THREAD):
    return asyncio.run(graph.ainvoke(value, config))


both_ways = pytest.mark.parametrize("run", [invoke, ainvoke])
