import asyncio

import pytest
from distributed import Client, LocalCluster

import stepgraph


@pytest.fixture(scope="session")
def client():
    """Two workers of two threads, of which the one named "gpu" has a GPU resource."""
    # Without a dashboard the scheduler still serves HTTP, on a fixed port unless it is told otherwise.
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=0, threads_per_worker=2, memory_limit=0, **options) as cluster:
        plain = cluster.new_spec
        cluster.worker_spec |= {"cpu": plain, "gpu": plain | {"options": plain["options"] | {"resources": {"GPU": 1}}}}
        cluster.scale(2)
        with Client(cluster, set_as_default=False) as client:
            client.wait_for_workers(2)
            yield client


@pytest.fixture
def dask(client):
    client.wait_for_workers(2)  # an earlier test may have killed one
    with stepgraph.executor("dask", client=client) as executor:
        yield executor


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda graph, *args, **options: graph.invoke(*args, **options)
    return lambda graph, *args, **options: asyncio.run(graph.ainvoke(*args, **options))
