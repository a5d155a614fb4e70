"""An async resume with more stored results than it reads at its start: each later one is read as its call comes up."""

import asyncio
import threading
import tracemalloc
from contextlib import suppress

import pytest

from durability.support import T
from durability.test_growth import noise
from durability.test_sharing import lose, packs
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError
from stepgraph.func import entrypoint, task
from stepgraph.types import Command, RetryPolicy, interrupt

PAGE, MANY = 100_000, 40
ON = Command(resume="on")


@pytest.fixture(name="made")
def made_fixture():
    return []


@pytest.fixture(name="fetch")
def fetch_fixture(made):
    @task
    async def fetch(n, size=PAGE):
        made.append(n)
        return noise(n, size)

    return fetch


class OnlyAsync(InMemorySaver):
    """Reads of items take a while, and are made only through the twin."""

    def __init__(self):
        super().__init__()
        self.gate, self.waiting = None, False

    def read(self, *args):
        raise AssertionError("an async run has made a blocking read")

    async def aread(self, thread, ns, start, stop, limit):
        if start.startswith("i/"):
            await asyncio.sleep(0.001)
            if self.gate:
                self.waiting = True
                await self.gate.wait()
        return super().read(thread, ns, start, stop, limit)


def paused_and_resumed(flow):
    assert "__interrupt__" in asyncio.run(flow.ainvoke(MANY, T))
    return asyncio.run(flow.ainvoke(ON, T))


def test_it_does_not_hold_them_all(fetch, tmp_path):
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:

        @entrypoint(checkpointer=saver)
        async def flow(count):
            right = sum([await fetch(n) == noise(n, PAGE) for n in range(count)])
            return interrupt(right) and right

        asyncio.run(flow.ainvoke(400, T))
        tracemalloc.start()
        try:
            assert asyncio.run(flow.ainvoke(ON, T)) == 400
            assert tracemalloc.get_traced_memory()[1] < 400 * PAGE / 4
        finally:
            tracemalloc.stop()


def test_calls_end_in_their_order_whatever_their_size_and_before_a_new_one(fetch, made):
    @entrypoint(checkpointer=OnlyAsync())
    async def flow(count):
        again, ended = bool(made), []
        futures = [fetch(n, PAGE if n % 2 else 10) for n in range(2 * count)] + ([fetch(-1, 10)] if again else [])
        for n, future in enumerate(futures):
            future.add_done_callback(lambda _, n=n: ended.append(n))
        waited = sum(not future.done() for future in futures)
        await asyncio.gather(*futures)
        return interrupt("on?") and (ended, waited)

    ended, waited = paused_and_resumed(flow)
    assert ended == list(range(2 * MANY + 1))
    assert 10 < waited < 2 * MANY
    assert sorted(made) == [-1, *range(2 * MANY)]


def test_each_coroutine_gets_its_own(fetch, made):
    async def read(first):
        return [await fetch(n) == noise(n, PAGE) for n in range(first, first + 10)]

    @entrypoint(checkpointer=OnlyAsync())
    async def flow(count):
        found = await asyncio.gather(*map(read, range(0, count, 10)))
        return interrupt("on?") and found

    assert paused_and_resumed(flow) == [[True] * 10] * 4
    assert sorted(made) == list(range(MANY))


def test_a_plain_function_waits_for_them_on_its_thread(fetch, made):
    @entrypoint(checkpointer=OnlyAsync())
    def flow(count):
        assert threading.current_thread() is not threading.main_thread()
        found = [fetch(n).result() == noise(n, PAGE) for n in range(count)]
        return interrupt("on?") and found

    assert paused_and_resumed(flow) == [True] * MANY
    assert made == list(range(MANY))


def test_a_cancelled_call_holds_up_no_other(fetch):
    @entrypoint(checkpointer=OnlyAsync())
    async def flow(count):
        *_, unwanted, last = futures = [fetch(n) for n in range(count)]
        if resumed:
            assert unwanted.cancel()
        await asyncio.wait(futures)
        resumed.append(True)
        return interrupt("on?") and last.result()

    resumed = []
    assert paused_and_resumed(flow) == noise(MANY - 1, PAGE)


def test_a_run_that_is_cancelled_while_it_reads_can_be_resumed(fetch, made):
    @entrypoint(checkpointer=(saver := OnlyAsync()))
    async def flow(count):
        saver.gate = gates.pop() if gates else None
        found = [await fetch(n) == noise(n, PAGE) for n in range(count)]
        return interrupt("on?") and found

    async def cancelled():
        gates.append(gate := asyncio.Event())
        run = asyncio.create_task(flow.ainvoke(ON, T))
        while not saver.waiting:
            await asyncio.sleep(0.001)
        run.cancel()
        gate.set()
        await asyncio.wait([run])
        saver.gate = None
        return run.cancelled()

    gates = []
    asyncio.run(flow.ainvoke(MANY, T))
    assert asyncio.run(cancelled())
    assert asyncio.run(flow.ainvoke(None, T)) == [True] * MANY
    assert made == list(range(MANY))


def test_a_lost_pack_ends_the_run_though_the_workflow_catches_that(fetch, made):
    @entrypoint(checkpointer=(saver := InMemorySaver()), retry_policy=RetryPolicy(0, retry_on=Exception))
    async def flow(count):
        for n in range(count):
            with suppress(StorageError):
                await fetch(n)
        return interrupt("on?")

    asyncio.run(flow.ainvoke(MANY, T))
    lose(saver, [key for key, items in packs(saver, "r") if items][3])
    with pytest.raises(StorageError, match="missing some of its items"):
        asyncio.run(flow.ainvoke(ON, T))
    assert made == list(range(MANY))
