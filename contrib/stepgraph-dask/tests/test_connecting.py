import asyncio
import copy
import os
import socket

import dask.config as settings
import psutil
import pytest
from distributed import Client, get_worker

import stepgraph
from dask_support import State, fan_out, linger, mark, single, until
from stepgraph.graph import START, StateGraph
from stepgraph_dask import DaskExecutor


def where(state):
    return {"log": [os.getpid()]}


def runs_on_a_worker(client, result):
    return result["log"][0] in client.run(os.getpid).values()


def test_the_cluster_stays_on_loopback(client, dask):
    single(where).compile(executor=dask).invoke({})
    sockets = [one for p in (psutil.Process(), *psutil.Process().children()) for one in connections_of(p)]
    assert {end.ip for one in sockets for end in (one.laddr, one.raddr) if end} == {"127.0.0.1"}


def connections_of(process):
    return [] if process.status() == psutil.STATUS_ZOMBIE else process.net_connections()


def test_an_address_gets_a_client_that_closes_with_the_executor(client, invoke):
    def clients():
        return [name for name in client.cluster.scheduler.clients if "stepgraph" in name]

    with stepgraph.executor("dask", address=client.scheduler.address) as executor:
        graph = single(where).compile(executor=executor)
        assert not clients()
        assert runs_on_a_worker(client, invoke(graph, {}))
        assert len(clients()) == 1
    until(lambda: not clients())
    with executor:
        assert runs_on_a_worker(client, invoke(graph, {}))


def test_the_name_alone_takes_the_address_from_dasks_configuration(client):
    with settings.set({"scheduler-address": client.scheduler.address}):
        graph = single(where).compile(executor="dask")
    with graph.executor:
        assert runs_on_a_worker(client, graph.invoke({}))


def test_a_given_client_stays_open(client):
    DaskExecutor(client=client).close()
    assert client.status == "running"


def test_an_asynchronous_client_serves_the_loop_that_it_runs_on(client):
    async def main():
        async with Client(client.scheduler.address, asynchronous=True, set_as_default=False) as own:
            return await single(where).compile(executor=DaskExecutor(client=own)).ainvoke({})

    assert runs_on_a_worker(client, asyncio.run(main()))


def test_only_the_chosen_nodes_travel(client, dask, invoke):
    builder = StateGraph(State).add_node("away", where, executor=dask).add_node("home", where)
    result = invoke(builder.add_edge(START, "away").add_edge(START, "home").compile(), {})
    assert runs_on_a_worker(client, result)
    assert result["log"][1] == os.getpid()


def test_a_node_can_stay_out_of_a_remote_graph(dask):
    assert single(where, executor="threads").compile(executor=dask).invoke({}) == {"log": [os.getpid()]}


def test_resources_choose_the_worker_and_are_held_while_the_node_runs(dask, invoke):
    def node(_):
        worker = get_worker()
        return {"log": [(worker.name, worker.state.available_resources["GPU"])]}

    graph = fan_out(node, range(6), executor=dask.with_resources(GPU=1)).compile()
    assert invoke(graph, {})["log"] == [("gpu", 0)] * 6


def test_a_fan_out_uses_every_thread_of_the_cluster(dask, invoke, tmp_path):
    def node(item):
        (tmp_path / str(item)).touch()
        until(lambda: len(list(tmp_path.iterdir())) == 4)
        return {"log": [get_worker().name]}

    assert sorted(invoke(fan_out(node, range(4)).compile(executor=dask), {})["log"]) == ["cpu", "cpu", "gpu", "gpu"]


def test_copies_of_an_executor_are_still_remote(dask):
    assert copy.copy(dask).remote and copy.deepcopy(dask).remote


def test_an_address_where_nothing_answers_names_the_node():
    with socket.socket() as reserved, settings.set({"distributed.comm.timeouts.connect": "0.2s"}):
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"Node 'work' .* no Dask scheduler answers at {address}"):
            fan_out(where, range(3)).compile(executor=DaskExecutor(address)).invoke({})


@pytest.mark.parametrize("closed", ["client", "executor"])
def test_closing_in_mid_run_fails_the_run_and_stops_the_node(client, tmp_path, closed):
    own = Client(client.scheduler.address, set_as_default=False) if closed == "client" else None
    executor = DaskExecutor(None if own else client.scheduler.address, client=own)
    chunks = (
        single(lambda _, writer: linger(writer, tmp_path)).compile(executor=executor).stream({}, stream_mode="custom")
    )
    next(chunks)
    (own or executor).close()
    with pytest.raises(ConnectionError, match="Node 'work' was lost"):
        list(chunks)
    until((tmp_path / "stopped").exists)


def test_a_closed_client_is_refused(client, tmp_path):
    with Client(client.scheduler.address, set_as_default=False) as own:
        graph = single(lambda _: {"item": mark(tmp_path / "ran")}).compile(executor=DaskExecutor(client=own))
    with pytest.raises(RuntimeError, match=r"Node 'work' cannot run.*closed"):
        graph.invoke({})


def test_bad_options_are_refused(client, dask):
    with settings.set({"scheduler-address": None}), pytest.raises(ValueError, match="needs a cluster"):
        DaskExecutor()
    with pytest.raises(ValueError, match="not both"):
        DaskExecutor(client.scheduler.address, client=client)
    with pytest.raises(TypeError, match="client="):
        DaskExecutor(client)
    with pytest.raises(TypeError, match="not a LocalCluster"):
        DaskExecutor(client=client.cluster)
    with pytest.raises(ValueError, match="concurrency"):
        DaskExecutor(client=client, concurrency=0)
    for amount in (0, "1", float("nan")):
        with pytest.raises(ValueError, match="'GPU'"):
            dask.with_resources(GPU=amount)
