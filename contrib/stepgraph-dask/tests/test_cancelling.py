"""A Dask client fetches the results that are ready in one request, which several runs therefore share."""

import asyncio
import gc

import pytest
from distributed import Client

from dask_support import PATIENCE, in_background, single, until
from stepgraph_dask import DaskExecutor


@pytest.fixture
def held(client):
    """A client that fetches no result until its semaphore is released."""
    with Client(client.scheduler.address, set_as_default=False) as own:
        own._gather_semaphore = asyncio.Semaphore(0)
        yield own


def echo(client):
    return single(lambda state: {"log": [state["item"]]}).compile(executor=DaskExecutor(client=client))


def waiting(client):
    return set(client._gather_keys or ())


def test_cancelling_a_run_spares_another_whose_result_is_fetched_with_its_own(client, held, caplog):
    graph, scheduler = echo(held), client.cluster.scheduler

    async def main():
        cancelled = asyncio.create_task(graph.ainvoke({"item": "cancelled"}))
        [key] = await asyncio.to_thread(until, lambda: waiting(held))
        spared = in_background(graph.invoke, {"item": "spared"})
        await asyncio.to_thread(until, lambda: len(waiting(held)) == 2)
        cancelled.cancel()
        with pytest.raises(asyncio.CancelledError):
            await cancelled
        return key, spared

    def fetching():
        return [task for task in asyncio.all_tasks(held.loop.asyncio_loop) if "Future._result" in repr(task)]

    gc.collect()  # what earlier tests have left may log too
    caplog.clear()
    key, spared = asyncio.run(main())
    until(lambda: key not in scheduler.tasks)
    waits = len(fetching())
    held.loop.add_callback(held._gather_semaphore.release)
    assert spared.result(PATIENCE)["log"] == ["spared"]
    assert graph.invoke({"item": "later"})["log"] == ["later"]
    assert waits == 2
    until(lambda: not fetching())
    gc.collect()
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []


def test_a_fetch_that_another_user_of_the_client_cancels_is_a_connection_error(held):
    run = in_background(echo(held).invoke, {"item": 1})
    until(lambda: held._gather_future)
    held.loop.add_callback(held._gather_future.cancel)
    with pytest.raises(ConnectionError, match="Node 'work' was lost"):
        run.result(PATIENCE)
