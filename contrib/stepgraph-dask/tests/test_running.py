import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

import stepgraph
from dask_support import PATIENCE, THREAD, State, fan_out, linger, mark, single, until
from stepgraph.errors import NodeTimeoutError
from stepgraph.func import task
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, RetryPolicy, Send, TimeoutPolicy, interrupt

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


def everything(folder):
    """Sends, a subgraph as a node, one called inside a node, a @task, interrupts, a retry and a loop."""

    def ask(state, writer):
        writer("asking")
        return {"log": [interrupt("well?")]}

    @task
    def once():
        return mark(folder / "task")

    def square(item):
        return {"log": [item**2]}

    def calls(state):
        return {"log": [once().result(), inner.invoke({})["log"]]}

    def flaky(state, runtime):
        if runtime.execution_info.node_attempt < 2:
            raise ConnectionError
        return Command(update={"item": state["item"] + 1}, goto="flaky" if state["item"] < 1 else END)

    inner = StateGraph(State).add_sequence([("first", lambda _: {"log": [mark(folder / "first")]}), ask])
    inner = inner.add_edge(START, "first").compile()
    builder = StateGraph(State).add_node("plan", lambda _: [Send("square", item) for item in range(3)])
    builder.add_sequence([square, ("inner", inner), calls]).add_node(flaky, retry_policy=AT_ONCE)
    return builder.add_edge(START, "plan").add_edge("calls", "flaky")


def test_results_streams_and_history_equal_a_local_run(dask, invoke, tmp_path_factory):
    def observe(executor):
        saver = stepgraph.checkpointer("memory")
        graph = everything(tmp_path_factory.mktemp("marks")).compile(checkpointer=saver, executor=executor)
        chunks = [
            (len(ns), mode, data if mode == "custom" else (data.get("log"), "__interrupt__" in data))
            for given in ({"item": 0}, Command(resume="a"), Command(resume="b"))
            for ns, mode, data in invoke(graph, given, THREAD, stream_mode=["values", "custom"], subgraphs=True)
        ]
        history = [
            (one.values, one.next, one.metadata["step"], [(task.name, task.result) for task in one.tasks])
            for one in graph.get_state_history(THREAD)
        ]
        return history, chunks, len(list(saver.list(None)))

    remote = observe(dask)
    assert remote[0][0][0] == {"log": [0, 1, 4, 0, 1, 4, 1, "a", 1, [2, "b"]], "item": 2}
    assert remote == observe("threads")


def test_the_nodes_of_a_subgraph_travel_and_its_routers_stay(dask, invoke):
    routed = []
    inner = single(lambda _: {"item": os.getpid()})
    inner.add_conditional_edges("work", lambda _: routed.append(os.getpid()) or END)
    assert invoke(single(inner.compile()).compile(executor=dask), {})["item"] != os.getpid()
    assert routed == [os.getpid()]


def test_a_graph_in_a_closure_stays_on_the_worker_whatever_its_executor(dask):
    inner = fan_out(lambda _: {"log": [os.getpid()]}, range(5)).compile(executor=dask)
    inner.invoke({})  # whatever a run leaves on a graph must not keep it from travelling
    result = single(lambda _: inner.invoke({}) | {"item": os.getpid()}).compile(executor=dask).invoke({})
    assert result["log"] == [result["item"]] * 5


def test_equal_inputs_are_separate_tasks(dask, invoke):
    assert len(set(invoke(fan_out(lambda _: {"log": [uuid4()]}, ["same"] * 8).compile(executor=dask), {})["log"])) == 8


def test_inputs_are_never_read_as_dask_keys_or_tasks(client, dask, invoke):
    held = client.submit(int, 7, key="a-key")
    held.result()
    items = ["a-key", ["a-key"], {"k": "a-key"}, (len, "abc"), [(len, "abc")], {"k": (len, "abc")}]
    assert invoke(fan_out(lambda item: {"log": [item]}, items).compile(executor=dask), {})["log"] == items


def test_chunks_are_live_and_each_tasks_are_in_order(dask, tmp_path):
    def talk(item, writer):
        for number in range(1200):
            writer((item, number))
        until((tmp_path / "heard").exists)

    heard = {0: [], 1: []}
    for item, number in fan_out(talk, heard).compile(executor=dask).stream({}, stream_mode="custom"):
        heard[item].append(number)
        if number == 1199:
            mark(tmp_path / "heard")
    assert heard == {0: list(range(1200)), 1: list(range(1200))}


def test_an_async_node_streams_live(dask, tmp_path):
    async def talk(_, writer):
        writer("before")
        await asyncio.to_thread(until, (tmp_path / "heard").exists)
        writer("after")

    async def main():
        chunks = single(talk).compile(executor=dask).astream({}, stream_mode="custom")
        return [(chunk, mark(tmp_path / "heard")) async for chunk in chunks]

    assert asyncio.run(main()) == [("before", 1), ("after", 2)]


def test_executors_that_share_a_client_each_hear_their_own_chunks(client):
    graphs = [
        single(lambda state, writer: writer(state["item"])).compile(executor=stepgraph.executor("dask", client=client))
        for _ in range(2)
    ]
    assert [graphs[n % 2].invoke({"item": n}, stream_mode="custom") for n in range(3)] == [[0], [1], [2]]


def test_a_timeout_stops_the_node_and_its_retry_succeeds(dask, invoke, tmp_path):
    def node(_, runtime):
        if runtime.execution_info.node_attempt == 1:
            linger(runtime.stream_writer, tmp_path)
        return {"log": ["second"]}

    assert invoke(single(node, timeout=0.5, retry_policy=AT_ONCE).compile(executor=dask), {}) == {"log": ["second"]}
    until((tmp_path / "stopped").exists)


def test_an_idle_timeout_fires_on_a_silent_node(dask, invoke, tmp_path):
    graph = single(lambda _: until((tmp_path / "over").exists), timeout=TimeoutPolicy(idle_timeout=0.05))
    with pytest.raises(NodeTimeoutError, match="'work' passed its idle timeout"):
        invoke(graph.compile(executor=dask), {})
    mark(tmp_path / "over")


def test_waiting_for_a_worker_does_not_count_towards_a_nodes_timeout(client, dask, tmp_path):
    blocker = client.submit(until, (tmp_path / "free").exists, resources={"GPU": 1})
    until(lambda: any(blocker.key in keys for keys in client.processing().values()))
    graph = single(lambda _: None, timeout=0.01, executor=dask.with_resources(GPU=1)).compile(step_timeout=0.3)
    with pytest.raises(TimeoutError, match="step_timeout"):
        graph.invoke({})
    mark(tmp_path / "free")
    blocker.result()


def test_closing_a_stream_stops_the_node_and_drops_the_queued_tasks(client, dask, tmp_path):
    def node(_, writer):
        mark(tmp_path / "started")
        try:
            linger(writer, tmp_path)
        finally:  # it keeps the resource while the other cancellations are on their way
            until((tmp_path / "dropped").exists)

    graph = fan_out(node, range(5), executor=dask.with_resources(GPU=1)).compile()
    chunks = graph.stream({}, stream_mode="custom")
    next(chunks)
    chunks.close()
    until((tmp_path / "stopped").exists)

    def held():
        counts = client.run(lambda dask_worker: sum(str(key).startswith("work-") for key in dask_worker.state.tasks))
        return sum(counts.values())

    until(lambda: not any(key.startswith("work-") for key in list(client.cluster.scheduler.tasks)) and held() == 1)
    mark(tmp_path / "dropped")
    until(lambda: held() == 0)
    assert (tmp_path / "started").read_text() == "."


def test_cancelling_a_run_cancels_its_async_node(dask, tmp_path):
    async def node(_):
        try:
            mark(tmp_path / "started")
            await asyncio.sleep(2 * PATIENCE)
        except asyncio.CancelledError:
            mark(tmp_path / "stopped")
            raise

    async def main():
        run = asyncio.create_task(single(node).compile(executor=dask).ainvoke({}))
        await asyncio.to_thread(until, (tmp_path / "started").exists)
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run

    asyncio.run(main())
    until((tmp_path / "stopped").exists)


def test_concurrency_bounds_the_tasks_that_dask_has(client, tmp_path):
    graph = fan_out(lambda item: {"log": [until((tmp_path / "go").exists) and item]}, range(9))
    graph = graph.compile(executor=stepgraph.executor("dask", client=client, concurrency=2))

    def submitted():
        return sum(key.startswith("work-") for key in list(client.cluster.scheduler.tasks))

    until(lambda: not submitted())
    with ThreadPoolExecutor() as pool:
        run = pool.submit(graph.invoke, {})
        most = until(lambda: (count := submitted()) >= 2 and count)
        mark(tmp_path / "go")
        assert (most, run.result()["log"]) == (2, list(range(9)))
