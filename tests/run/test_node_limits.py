import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from run.support import EMPTY, PATIENCE, Log, line
from stepgraph.graph import START, StateGraph
from stepgraph.types import RetryPolicy, Send


class Crowd:
    """A node that stays until ``most`` are inside together, and counts them."""

    def __init__(self, most):
        self.barrier, self.lock, self.inside, self.peak = threading.Barrier(most), threading.Lock(), 0, 0

    def __call__(self, state):
        with self.lock:
            self.inside += 1
            self.peak = max(self.peak, self.inside)
        self.barrier.wait(PATIENCE)
        time.sleep(0.005)
        with self.lock:
            self.inside -= 1
        return {"log": [1]}


def fanned(node, count, **options):
    builder = StateGraph(Log).add_node("n", node, **options)
    return builder.add_conditional_edges(START, lambda state: [Send("n", place) for place in range(count)]).compile()


def test_the_limit_holds_over_runs_threads_event_loops_and_copies():
    crowd = Crowd(3)
    graph = fanned(crowd, 6, max_concurrency=3)
    calls = [graph.invoke, graph.copy().invoke, lambda value: asyncio.run(graph.with_config(tags=["x"]).ainvoke(value))]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda call: call(EMPTY), calls * 2)) == [{"log": [1] * 6}] * 6
    assert crowd.peak == 3


def test_places_go_in_order_and_a_cancelled_waiter_takes_none():
    async def main():
        go, order = asyncio.Event(), []

        async def node(state):
            order.extend(state["log"])
            await go.wait()

        graph = line(node, max_concurrency=1).compile()
        runs = []
        for number in range(5):
            runs.append(asyncio.create_task(graph.ainvoke({"log": [number]})))
            await asyncio.sleep(0.01)
        for number in (2, 0):
            runs.pop(number).cancel()
            await asyncio.sleep(0.01)
        go.set()
        await asyncio.wait_for(asyncio.gather(*runs), PATIENCE)
        return order

    assert asyncio.run(main()) == [0, 1, 3, 4]


def test_a_node_that_backs_off_holds_no_place(call):
    calls = []

    def node(place):
        calls.append(place)
        if len(set(calls)) == 1:  # until the other one has had a place
            raise ConnectionError

    retries = RetryPolicy(initial_interval=0.01, backoff_factor=1.1, jitter=False, max_attempts=60)
    call(fanned(node, 2, max_concurrency=1, retry_policy=retries), EMPTY)
    assert set(calls) == {0, 1}


def test_waiting_does_not_count_towards_a_timeout():
    async def node(place):
        await asyncio.sleep(0.05)

    assert asyncio.run(fanned(node, 44, max_concurrency=1, timeout=2).ainvoke(EMPTY)) == EMPTY


def test_a_failure_frees_its_place(call):
    graph = line(lambda state: 1 / 0, max_concurrency=1).compile()
    for _ in range(3):
        with pytest.raises(ZeroDivisionError):
            call(graph, EMPTY)


def test_a_node_that_calls_its_own_graph_shares_its_place(call):
    def node(state):
        return graph.invoke({"log": [*state["log"], 1]}) if len(state["log"]) < 2 else None

    graph = line(node, max_concurrency=1).compile()
    assert call(graph, EMPTY) == {"log": [1, 1, 1]}


@pytest.mark.parametrize("most", [0, -1, 1.5, "2"])
def test_a_bad_limit_is_refused(most):
    with pytest.raises(ValueError, match="max_concurrency must be a whole number"):
        line(print, max_concurrency=most)


def test_tasks_that_wait_for_a_place_do_not_hold_up_another_node():
    other_ran = threading.Event()

    def limited(state):
        assert other_ran.wait(PATIENCE)

    builder = StateGraph(Log).add_node(limited, max_concurrency=1).add_node("other", lambda state: other_ran.set())
    builder.add_conditional_edges(START, lambda state: [*(Send("limited", {}) for _ in range(9)), Send("other", {})])
    assert builder.compile().invoke(EMPTY, {"max_concurrency": 4}) == EMPTY
