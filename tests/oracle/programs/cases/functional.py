"""Small workflows. Each function that takes a caller is one case."""

import asyncio
import operator
import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config, get_stream_writer
from langgraph.errors import NodeTimeoutError
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command, RetryPolicy, StreamWriter, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
RETRY = RetryPolicy(initial_interval=0.001, jitter=False)


class State(TypedDict):
    log: Annotated[list, operator.add]


class Busy(Exception):
    pass


@dataclass
class Context:
    user: str


@task
def double(number):
    return number * 2


@task
def ask(question):
    return interrupt(question)


def tasks_in_a_row(caller):
    @task(name="renamed")
    def add(first, second=0):
        return first + second

    @entrypoint(InMemorySaver())
    def flow(number):
        return add(double(number).result(), second=1).result()

    caller.run(flow, 3, THREAD)


def falsy_inputs_and_results(caller):
    @task
    def echo(value):
        return value

    @entrypoint(InMemorySaver())
    def flow(value):
        return echo(value or None).result() or value

    for value in (0, "", [], {}, False):
        caller.run(flow, value, THREAD)


def a_workflow_returns_none(caller):
    caller.run(entrypoint(InMemorySaver())(caller.node(lambda value: None)), 1, THREAD)


def previous_and_final(caller):
    def flow(number, *, previous=None):
        return entrypoint.final(value=previous, save=(previous or 0) + number)

    graph = entrypoint(InMemorySaver())(caller.node(flow))
    for number in (1, 2, 3):
        caller.run(graph, number, THREAD)


def previous_is_injected_over_a_default(caller):
    def flow(number, previous=100):
        return [number, previous]

    caller.run(entrypoint()(caller.node(flow)), 1)
    caller.run(entrypoint(InMemorySaver())(caller.node(flow)), 1, THREAD)


def injected_parameters(caller):
    @entrypoint(InMemorySaver(), store=InMemoryStore(), context_schema=Context)
    def flow(value, *, config, store: BaseStore, writer: StreamWriter, runtime: Runtime[Context]):
        writer("hello")
        store.put(("users",), runtime.context.user, {"value": value})
        return [config["configurable"]["thread_id"], runtime.previous, runtime.store.get(("users",), "ann").value]

    caller.run(flow, 1, THREAD, context={"user": "ann"})
    caller.run(flow, 2, THREAD, context=Context("ann"))


def a_task_knows_its_place(caller):
    @task
    def where(value, config, runtime: Runtime):
        get_stream_writer()(value)
        own = {key: item for key, item in config["metadata"].items() if key.startswith("langgraph_")}
        return [repr(sorted(own.items())), runtime.context, get_config()["configurable"]["thread_id"]]

    caller.run(entrypoint(InMemorySaver())(lambda value: where(value).result()), 1, THREAD, context={"a": 1})


def finished_tasks_are_not_run_again(caller):
    calls = []

    @task
    def work(value):
        calls.append(value)
        return value

    @entrypoint(InMemorySaver())
    def flow(value):
        return [work(1).result(), interrupt("first"), work(2).result(), interrupt("second"), list(calls)]

    for value in ("go", Command(resume="a"), Command(resume="b")):
        caller.run(flow, value, THREAD)


def tasks_ask_questions(caller):
    @entrypoint(InMemorySaver())
    def flow(value):
        return [ask("first").result(), ask("second").result(), interrupt("third")]

    for value in ("go", Command(resume="a"), Command(resume="b"), Command(resume="c")):
        caller.run(flow, value, THREAD)


def a_failed_workflow_resumes(caller):
    calls = []

    @task
    def work(value):
        calls.append(value)
        if calls == [1, 2]:
            raise Busy("once")
        return value

    @entrypoint(InMemorySaver())
    def flow(value):
        return [work(1).result(), work(2).result(), list(calls)]

    caller.run(flow, "go", THREAD, raises=Busy)
    caller.run(flow, None, THREAD)


def a_workflow_catches_the_error_of_a_task(caller):
    @task
    def work():
        raise Busy("always")

    @entrypoint(InMemorySaver())
    def flow(value):
        try:
            return work().result()
        except Busy as error:
            return f"caught {error}"

    caller.run(flow, "go", THREAD)


def tasks_are_retried(caller):
    calls = []

    @task(retry_policy=RETRY)
    def work():
        calls.append(1)
        if len(calls) < 3:
            raise Busy(len(calls))
        return len(calls)

    caller.run(entrypoint(InMemorySaver())(lambda value: work().result()), "go", THREAD)


def a_workflow_is_retried(caller):
    calls = []

    def flow(value):
        calls.append(value)
        if len(calls) < 2:
            raise Busy("once")
        return list(calls)

    caller.run(entrypoint(InMemorySaver(), retry_policy=RETRY)(caller.node(flow)), "go", THREAD)


def tasks_are_cached(caller):
    class Telling(InMemoryCache):
        def set(self, pairs):
            super().set(pairs)
            filled.set()

    calls, cache, filled = [], Telling(), threading.Event()

    @task(cache_policy=CachePolicy(key_func=lambda number, note: str(number)))
    def work(number, note):
        calls.append(note)
        return note

    @entrypoint(cache=cache)
    def flow(value):
        filled.clear()
        first = work(1, note=value).result()
        assert filled.wait(60)  # LangGraph fills its cache in the background
        return [first, work(1, note="again").result(), work(2, "other").result(), list(calls)]

    caller.run(flow, "first")
    caller.call(work, "clear_cache", cache)
    caller.run(flow, "second")


def a_workflow_is_cached(caller):
    calls = []

    @entrypoint(cache=InMemoryCache(), cache_policy=CachePolicy())
    def flow(value):
        calls.append(value)
        return double(len(calls)).result()

    for value in "aab":
        caller.run(flow, value)
    caller.call(flow, "clear_cache")
    caller.run(flow, "a")


def tasks_call_tasks(caller):
    @task
    def outer(number):
        return [double(number).result(), ask("deep").result()]

    graph = entrypoint(InMemorySaver())(lambda number: outer(number).result())
    caller.run(graph, 1, THREAD)
    caller.run(graph, Command(resume="yes"), THREAD)


def a_node_calls_tasks(caller):
    def work(state):
        return {"log": [double(2).result(), interrupt("ok?")]}

    graph = StateGraph(State).add_node(work).add_edge(START, "work").compile(InMemorySaver())
    caller.run(graph, {"log": []}, THREAD)
    caller.run(graph, Command(resume="yes"), THREAD)


def a_workflow_calls_a_graph_and_a_workflow(caller):
    builder = StateGraph(State).add_node("work", lambda state: {"log": [interrupt("ok?")]})
    graph = builder.add_edge(START, "work").compile()

    @entrypoint()
    def inner(number):
        return double(number).result()

    @entrypoint(InMemorySaver())
    def flow(number):
        # The graph comes first: LangGraph shows a node's first call through the first graph that its code names.
        return [graph.invoke({"log": [number]}), inner.invoke(number)]

    caller.run(flow, 1, THREAD)
    caller.run(flow, Command(resume="yes"), THREAD)


def a_workflow_is_a_node(caller):
    @entrypoint()
    def flow(state):
        return {"log": [double(len(state["log"])).result(), interrupt("ok?")]}

    graph = StateGraph(State).add_node("flow", flow).add_edge(START, "flow").compile(InMemorySaver())
    caller.run(graph, {"log": ["in"]}, THREAD)
    caller.run(graph, Command(resume="yes"), THREAD)


def a_workflow_is_replayed(caller):
    calls = []

    @task
    def work():
        calls.append(1)
        return len(calls)

    graph = entrypoint(InMemorySaver())(lambda value: work().result())
    caller.run(graph, "go", THREAD)
    caller.run(graph, None, caller.call(graph, "get_state_history", THREAD)[-1].config)


def a_workflow_saves_only_at_exit(caller):
    @entrypoint(InMemorySaver())
    def flow(number):
        return [double(number).result(), interrupt("ok?")]

    caller.note("paused", caller.call(flow, "invoke", 1, THREAD, durability="exit"))
    caller.look(flow, THREAD)
    caller.run(flow, Command(resume="yes"), THREAD)


def async_tasks_are_gathered(caller):
    caller.parallel = True

    @task
    async def triple(number):
        await asyncio.sleep(0)
        return number * 3

    @entrypoint(InMemorySaver())
    async def flow(numbers):
        return [await asyncio.gather(*map(triple, numbers), double(50)), interrupt("ok?")]

    caller.run(flow, [1, 2], THREAD)
    caller.run(flow, Command(resume="yes"), THREAD)


def async_timeouts(caller):
    async def hang(value):
        await asyncio.Event().wait()

    limited = task(timeout=0.01)(hang)

    @entrypoint()
    async def flow(value):
        return await limited(value)

    for graph in (flow, entrypoint(timeout=0.01)(hang)):
        caller.note("node", caller.run(graph, 1, raises=NodeTimeoutError).node)
