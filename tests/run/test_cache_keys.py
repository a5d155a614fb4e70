"""Nodes that hold different data never share a cache entry, and equal ones do."""

import array
import dataclasses
import functools
import logging
import threading
from collections import deque
from types import MappingProxyType, SimpleNamespace

import pytest

from run.support import EMPTY, line
from stepgraph import Codec, Registry, hookimpl
from stepgraph.cache.memory import InMemoryCache
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.func import entrypoint, task
from stepgraph.types import CachePolicy

RUNS = []


def ran(value):
    RUNS.append(value)
    return {"log": [value]}


class Adjustable:
    def __init__(self, size):
        self.size, self.calls, self.lock, self.logger = size, 0, threading.Lock(), logging.getLogger("sizes")

    def resize(self, size):
        self.size = size

    def __call__(self, state):
        self.calls += 1
        return ran(self.size)


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    sizes: list

    def node(self, state):
        sizes = list(self.sizes)
        sizes.append(0)
        return ran(sizes[0])


def in_an_expression(size):
    def node(state):
        found, key = {}, "size"
        found[key] = size
        return ran((total := 1 * size) and total)

    return node


def holding(wrap, unwrap):
    def factory(size):
        held = wrap(size)
        return lambda state: ran(unwrap(held))

    return factory


def ten_deep(size):
    return functools.reduce(lambda inner, _: {"in": inner}, range(10), size)


def cyclic(size):
    found = [size]
    found.append(found)
    return found


def calling_a_task(size):
    work = task(name="work", cache_policy=CachePolicy())(lambda: ran(size))
    return lambda state: work().result()


FACTORIES = {
    "closure": lambda size: lambda state: ran(size),
    "closure in an expression": in_an_expression,
    "default": lambda size: lambda state, size=size: ran(size),
    "partial": lambda size: functools.partial(lambda size, state: ran(size), size),
    "partial by keyword": lambda size: functools.partial(lambda state, size: ran(size), size=size),
    "callable object": Adjustable,
    "bound method": lambda size: Slotted([size]).node,
    "lambdas of one line": lambda size: [lambda state: ran(2), lambda state: ran(3)][size - 2],
    "function in a closure": holding(lambda size: lambda: size, lambda held: held()),
    "object in a closure": holding(lambda size: SimpleNamespace(size=size), lambda held: held.size),
    "deque": holding(lambda size: deque([size]), lambda held: held[0]),
    "array": holding(lambda size: array.array("i", [size]), lambda held: held[0]),
    "mapping proxy": holding(lambda size: MappingProxyType({0: size}), lambda held: held[0]),
    "deep data": holding(ten_deep, lambda held: functools.reduce(dict.get, ["in"] * 10, held)),
    "cycle": holding(cyclic, lambda held: held[0]),
    "task": calling_a_task,
    "subgraph": lambda size: line(lambda state: ran(size)).compile(),
}


@pytest.mark.parametrize("factory", FACTORIES.values(), ids=FACTORIES)
def test_nodes_from_one_factory_share_entries_only_if_they_hold_the_same(call, factory):
    RUNS.clear()
    cache, sizes = InMemoryCache(), [2, 3, 2, 3]
    graphs = (line(factory(size), cache_policy=CachePolicy()).compile(cache=cache) for size in sizes)
    assert [call(graph, EMPTY)["log"][0] for graph in graphs] == sizes
    assert RUNS == [2, 3]


def test_what_a_node_itself_changes_is_no_part_of_its_key():
    cache, calls, seen, tally, counter = InMemoryCache(), 0, [], {"calls": 0}, Adjustable(1)

    def node(state):
        nonlocal calls
        calls += 1
        seen.append(calls)
        tally["calls"] += 1

    for _ in range(2):
        line(node, counter, cache_policy=CachePolicy()).compile(cache=cache).invoke(EMPTY)
    assert (calls, seen, tally, counter.calls) == (1, [1], {"calls": 1}, 1)


class Length:
    def __init__(self, metres):
        self.metres = metres


class Lengths:
    @hookimpl
    def stepgraph_codecs(self):
        return {f"{__name__.partition('.')[0]}.Length": Codec(encode=lambda length: length.metres, decode=Length)}


@pytest.mark.parametrize("in_a_task", [False, True])
def test_the_default_key_is_made_with_the_codecs_of_the_graphs_registry(call, in_a_task):
    def measure(state):
        return ran(state["log"][0].metres)

    RUNS.clear()
    cached = task(cache_policy=CachePolicy())(measure)
    builder = line(lambda state: cached(state).result()) if in_a_task else line(measure, cache_policy=CachePolicy())
    graph = builder.compile(cache=InMemoryCache(), registry=Registry([Lengths()]))
    assert [call(graph, {"log": [Length(metres)]})["log"][1] for metres in (4, 4, 9)] == [4, 4, 9]
    assert RUNS == [4, 9]


@pytest.mark.parametrize("by_runtime", [False, True])
def test_an_entrypoint_that_takes_previous_shares_a_result_only_with_threads_that_have_the_same(by_runtime):
    calls = []

    def reply(said, *, previous=None):
        calls.append(said)
        return [*(previous or ()), said]

    function = (lambda said, runtime: reply(said, previous=runtime.previous)) if by_runtime else reply
    chat = entrypoint(checkpointer=InMemorySaver(), cache=InMemoryCache(), cache_policy=CachePolicy())(function)
    turns = [("ann", "private"), ("ann", "hi"), ("bob", "hi"), ("cy", "hi")]
    results = [chat.invoke(said, {"thread_id": name}) for name, said in turns]
    assert results == [["private"], ["private", "hi"], ["hi"], ["hi"]]
    assert len(calls) == 3
