import asyncio
import socket
import threading

import dask.config as settings
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin

from dask_support import PATIENCE, fan_out, in_background, single, until
from stepgraph.types import RetryPolicy
from stepgraph_dask import DaskExecutor


class Crowd(SchedulerPlugin):
    """Has a message arrive together with the greeting of the next clients that connect, which Dask cannot take."""

    def __init__(self, clients):
        self.left = clients

    def add_client(self, scheduler, client):
        if self.left:
            self.left -= 1
            scheduler.loop.add_callback(scheduler.client_send, client, {"op": "lost-data", "key": "unknown"})


def loops():
    return {thread for thread in threading.enumerate() if thread.name == "IO loop"}


def test_an_executor_with_an_address_gets_over_a_connection_lost_in_a_fan_out(client, invoke, tmp_path, monkeypatch):
    def node(item):
        until((tmp_path / "cut").exists)
        return {"log": [item]}

    scheduler, crowd, before = client.cluster.scheduler, Crowd(1), loops()
    others, old = set(scheduler.clients), set(scheduler.tasks)
    with DaskExecutor(scheduler.address) as executor:
        policy = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2)
        run = in_background(invoke, fan_out(node, range(12), retry_policy=policy).compile(executor=executor), {})
        until(lambda: len(set(scheduler.tasks) - old) == 12)
        [name] = set(scheduler.clients) - others
        monkeypatch.setitem(scheduler.plugins, "crowd", crowd)
        scheduler.loop.add_callback(scheduler.client_comms[name].comm.abort)
        until(lambda: not crowd.left)
        (tmp_path / "cut").touch()
        assert run.result(PATIENCE)["log"] == list(range(12))
        assert len(loops() - before) == 1
    assert loops() <= before


def test_a_greeting_that_can_never_be_read_is_a_connection_error(client, monkeypatch):
    scheduler, before = client.cluster.scheduler, loops()
    others = set(scheduler.clients)
    monkeypatch.setitem(scheduler.plugins, "crowd", Crowd(1000))
    with pytest.raises(ConnectionError, match="Node 'work' cannot run"):
        single(lambda _: None).compile(executor=DaskExecutor(scheduler.address)).invoke({})
    assert loops() <= before
    until(lambda: set(scheduler.clients) <= others)


def test_a_scheduler_that_is_gone_is_a_connection_error():
    before = loops()
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=0, **options) as cluster:
        executor, port = DaskExecutor(cluster.scheduler_address), cluster.scheduler.port
        graph = single(lambda _: None).compile(executor=executor)
        run = in_background(graph.invoke, {})
        until(lambda: cluster.scheduler.tasks)
    with pytest.raises(ConnectionError, match="Node 'work' was lost"):
        run.result(PATIENCE)
    with socket.socket() as reserved, settings.set({"distributed.comm.timeouts.connect": "0.2s"}):
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", port))
        with pytest.raises(ConnectionError, match="no Dask scheduler answers"):
            graph.invoke({})
    assert loops() <= before


def test_no_run_waits_for_a_given_client_that_cannot_reconnect(client, dask, monkeypatch):
    scheduler, crowd = client.cluster.scheduler, Crowd(1)
    single(lambda _: None).compile(executor=dask).invoke({})  # which gives the scheduler its handlers
    put = scheduler.handlers["stepgraph_put"]

    async def put_and_cut(token, data, client):
        put(token, data, client)
        scheduler.client_comms[client].comm.abort()
        await asyncio.to_thread(until, lambda: not crowd.left)

    own = Client(scheduler.address, set_as_default=False)
    try:
        monkeypatch.setitem(scheduler.plugins, "crowd", crowd)
        monkeypatch.setitem(scheduler.handlers, "stepgraph_put", put_and_cut)
        graph = single(lambda _: None).compile(executor=DaskExecutor(client=own))
        for _ in range(2):
            with pytest.raises(ConnectionError, match="Node 'work' was lost"):
                in_background(graph.invoke, {}).result(PATIENCE)
    finally:
        own._handle_report_task = None  # or closing would raise its failed assertion
        own.close()


def test_no_run_waits_for_a_given_client_that_the_scheduler_cannot_write_to(client, monkeypatch):
    # In some versions of Dask a heartbeat would end the connection, and with it the wait.
    own = Client(client.scheduler.address, set_as_default=False, heartbeat_interval="1h")
    with own, monkeypatch.context() as patch:
        patch.delitem(client.cluster.scheduler.client_comms, own.id)
        graph = single(lambda _: None).compile(executor=DaskExecutor(client=own))
        with pytest.raises(ConnectionError, match="Node 'work' was lost"):
            in_background(graph.invoke, {}).result(PATIENCE)
