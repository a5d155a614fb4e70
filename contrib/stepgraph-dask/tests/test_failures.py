import os
import signal
import subprocess
import sys
from textwrap import dedent

import pytest
from distributed import Client, SchedulerPlugin

import stepgraph
from dask_support import fan_out, linger, mark, single, until
from stepgraph.types import RetryPolicy


def test_a_killed_workers_tasks_run_again_elsewhere(dask, tmp_path):
    def node(item, writer):
        writer(os.getpid())
        until((tmp_path / "killed").exists)
        return {"log": [(item, os.getpid())]}

    victim = None
    for mode, chunk in fan_out(node, range(6)).compile(executor=dask).stream({}, stream_mode=["custom", "values"]):
        if mode == "custom" and victim is None:
            os.kill(victim := chunk, signal.SIGKILL)
            mark(tmp_path / "killed")
    items, processes = zip(*chunk["log"], strict=True)
    assert items == tuple(range(6))
    assert victim not in processes


def test_code_outlives_the_only_worker_that_had_it(dask, tmp_path):
    def node(_):
        if mark(tmp_path / "calls") == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"log": ["survived"]}

    assert single(node).compile(executor=dask).invoke({}) == {"log": ["survived"]}
    assert (tmp_path / "calls").read_text() == ".."


def test_a_node_that_kills_every_worker_is_given_up_by_name(client, dask, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    with pytest.raises(RuntimeError, match="Node 'work' was given up"):
        single(lambda _: os.kill(os.getpid(), signal.SIGKILL)).compile(executor=dask).invoke({})


def test_a_retry_gets_over_a_lost_connection_to_the_scheduler(client, dask, tmp_path):
    def node(_, writer):
        if mark(tmp_path / "calls") == 1:
            linger(writer, tmp_path)
        writer("again")

    with Client(client.scheduler.address, set_as_default=False) as own:
        policy = RetryPolicy(initial_interval=0.1, max_attempts=10)
        graph = single(node, retry_policy=policy).compile(executor=stepgraph.executor("dask", client=own))
        chunks = graph.stream({}, stream_mode="custom")
        next(chunks)
        own.loop.add_callback(own.scheduler_comm.comm.abort)
        assert "again" in list(chunks)
    until((tmp_path / "stopped").exists)


def test_a_chunk_of_a_lost_task_does_not_stop_the_client_from_reconnecting(client, tmp_path, monkeypatch):
    scheduler, relayed = client.cluster.scheduler, []

    class LateChunk(SchedulerPlugin):
        """Has the chunk arrive again just as the scheduler greets the client."""

        def add_client(self, scheduler, client):
            scheduler.loop.add_callback(relay, **relayed[0])

    def node(_, writer):
        if mark(tmp_path / "calls") > 1:
            linger(writer, tmp_path)

    with Client(client.scheduler.address, set_as_default=False) as own:
        executor = stepgraph.executor("dask", client=own)
        graph = single(node).compile(executor=executor)
        graph.invoke({})  # which gives the scheduler its handler
        relay = scheduler.stream_handlers["stepgraph-relay"]
        monkeypatch.setitem(
            scheduler.stream_handlers, "stepgraph-relay", lambda **chunk: (relayed.append(chunk), relay(**chunk))
        )
        chunks = graph.stream({}, stream_mode="custom")
        next(chunks)
        monkeypatch.setitem(scheduler.plugins, "late-chunk", LateChunk())
        own.loop.add_callback(own.scheduler_comm.comm.abort)
        with pytest.raises(ConnectionError, match="was lost"):
            list(chunks)
        until(lambda: own.status == "running")
        assert single(lambda _: {"log": ["back"]}).compile(executor=executor).invoke({}) == {"log": ["back"]}
    until((tmp_path / "stopped").exists)


CALLER = """
    import operator, sys, time
    from pathlib import Path
    from typing import Annotated, TypedDict
    import stepgraph
    from stepgraph.graph import START, StateGraph
    from stepgraph.types import Send

    address, folder, first = sys.argv[1], Path(sys.argv[2]), sys.argv[3] == "first"

    class State(TypedDict):
        log: Annotated[list, operator.add]

    def work(item, runtime):
        with (folder / f"calls-{item}").open("a") as file:
            file.write(".")
        if first and item == 2:
            try:
                (folder / "waiting").touch()
                for _ in range(9000):
                    runtime.heartbeat()
                    time.sleep(0.01)
            except BaseException:
                (folder / "stopped").touch()
                raise
        return {"log": [item]}

    builder = StateGraph(State).add_node(work)
    builder.add_conditional_edges(START, lambda _: [Send("work", item) for item in range(3)])
    graph = builder.compile(
        checkpointer=stepgraph.checkpointer(f"sqlite:///{folder}/runs.db"),
        executor=stepgraph.executor("dask", address=address),
    )
    thread = {"configurable": {"thread_id": "t"}}
    for chunk in graph.stream({} if first else None, thread, stream_mode="updates" if first else "values"):
        print(chunk, flush=True)
"""


def test_a_killed_callers_node_stops_and_another_process_resumes(client, dask, tmp_path):
    command = [sys.executable, "-c", dedent(CALLER), client.scheduler.address, tmp_path]
    with subprocess.Popen([*command, "first"], stdout=subprocess.PIPE, text=True) as caller:
        try:
            assert all("work" in caller.stdout.readline() for _ in range(2))  # a result is stored before it is shown
            until((tmp_path / "waiting").exists)
        finally:
            caller.kill()
    until((tmp_path / "stopped").exists)
    resumed = subprocess.run([*command, "again"], capture_output=True, text=True)
    assert (resumed.stdout.splitlines()[-1:], resumed.stderr) == (["{'log': [0, 1, 2]}"], "")
    assert [(tmp_path / f"calls-{item}").read_text() for item in range(3)] == [".", ".", ".."]
