"""What a node's own calls of tasks and graphs find when the node runs again."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest

from stepgraph.cache.memory import InMemoryCache
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.func import entrypoint, task
from stepgraph.graph import START, StateGraph
from stepgraph.types import CachePolicy, Command, RetryPolicy, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
RETRY = RetryPolicy(initial_interval=0)


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]


def alone(node, **options):
    return StateGraph(State).add_node("only", node, **options).add_edge(START, "only")


@pytest.mark.parametrize("through", ["task", "graph", "persistent graph"])
def test_a_retry_makes_its_calls_afresh_with_their_new_arguments(through):
    inner = alone(lambda _: None).compile(True if through == "persistent graph" else None)
    echo = task(lambda text: text)

    def node(state, runtime):
        text = f"try {runtime.execution_info.node_attempt}"
        got = echo(text).result() if through == "task" else inner.invoke({"log": [text]})["log"][-1]
        if text == "try 1":
            raise ConnectionError
        return {"log": [got]}

    assert alone(node, retry_policy=RETRY).compile(InMemorySaver()).invoke({}, THREAD) == {"log": ["try 2"]}


def test_a_graph_that_pauses_on_a_retry_resumes_there():
    inner = alone(lambda state: {"log": [interrupt("?")]} if state["log"] == ["backup"] else None).compile()
    inputs = iter(["primary", "backup", "ignored on resume"])

    def node(state):
        result = inner.invoke({"log": [next(inputs)]})
        if result["log"] == ["primary"]:
            raise ConnectionError
        return result

    graph = alone(node, retry_policy=RETRY).compile(InMemorySaver())
    graph.invoke({}, THREAD)
    assert graph.invoke(Command(resume="yes"), THREAD) == {"log": ["backup", "yes"]}


@pytest.mark.parametrize("through", ["task", "graph"])
def test_gathered_chains_keep_their_own_results_on_resume(through):
    paid = []

    async def play():
        b_is_paid = asyncio.Event()

        async def fetch(name):
            if name == "a":
                await b_is_paid.wait()
            return name

        async def pay(name):
            paid.append(name)
            b_is_paid.set()
            return name

        async def call(function, name):
            if through == "task":
                return await task(function)(name)

            async def node(state):
                return {"log": [await function(state["log"][0])]}

            return (await alone(node).compile().ainvoke({"log": [name]}))["log"][-1]

        async def chain(name):
            return await call(pay, await call(fetch, name))

        @entrypoint(checkpointer=InMemorySaver())
        async def workflow(_):
            results = await asyncio.gather(chain("a"), chain("b"))
            interrupt(results)
            return results

        await workflow.ainvoke(0, THREAD)
        return await workflow.ainvoke(Command(resume=True), THREAD)

    assert asyncio.run(play()) == ["a", "b"]
    assert paid == ["b", "a"]


def test_subgraphs_from_one_factory_do_not_share_cached_results():
    def make(name):
        return alone(lambda _: {"log": [name]}, cache_policy=CachePolicy()).compile()

    builder = StateGraph(State).add_node("a", make("a")).add_node("b", make("b"))
    graph = builder.add_edge(START, "a").add_edge(START, "b").compile(cache=InMemoryCache(), executor="inline")
    assert graph.invoke({}) == graph.invoke({}) == {"log": ["a", "b"]}
