"""Small graphs, and one way to run them under either driver."""

import asyncio
import inspect
import itertools
import operator
from typing import Annotated, Any, TypedDict

import pytest

from stepgraph.graph import END, START, StateGraph

THREAD = {"configurable": {"thread_id": "t"}}
PATIENCE = 30
"""Seconds after which a wait that should be instant fails its test instead of hanging it."""


class State(TypedDict, total=False):
    value: Any
    log: Annotated[list, operator.add]


def wire(edges, schema=State, *, defer=(), **nodes):
    """A builder from text: "^>a a,b>c c>$" is START to a, a join of a and b into c, and c to END.

    A node that is not given appends its name to ``log``.
    """
    builder, ends = StateGraph(schema), {"^": START, "$": END}
    for name in dict.fromkeys([*edges.replace(">", " ").replace(",", " ").split(), *nodes]):
        if name not in ends:
            builder.add_node(name, nodes.get(name, lambda _, name=name: {"log": [name]}), defer=name in defer)
    for path in edges.split():
        stops = [stop.split(",") if "," in stop else ends.get(stop, stop) for stop in path.split(">")]
        for source, target in itertools.pairwise(stops):
            builder.add_edge(source, target)
    return builder


def returning(result):
    return lambda _: result


def raising(error):
    def node(*_):
        raise error

    return node


class Sync:
    """``node`` adapts a function that does not block, and ``stream`` shows ``each`` every chunk as it arrives."""

    def node(self, function):
        return function

    def invoke(self, graph, *args, **options):
        return graph.invoke(*args, **options)

    def stream(self, graph, *args, each=lambda chunk: None, **options):
        chunks = []
        for chunk in graph.stream(*args, **options):
            chunks.append(chunk)
            each(chunk)
        return chunks


class Async:
    def node(self, function):
        async def twin(*args, **options):
            await asyncio.sleep(0)
            return function(*args, **options)

        twin.__signature__ = inspect.signature(function)
        return twin

    def invoke(self, graph, *args, **options):
        return asyncio.run(graph.ainvoke(*args, **options))

    def stream(self, graph, *args, each=lambda chunk: None, **options):
        async def read():
            chunks = []
            async for chunk in graph.astream(*args, **options):
                chunks.append(chunk)
                each(chunk)
            return chunks

        return asyncio.run(read())


both = pytest.mark.parametrize("run", [Sync(), Async()], ids=["sync", "async"])
