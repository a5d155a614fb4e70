#!/usr/bin/env python3
"""Run a CPU-bound fan-out in one process and on two Dask workers, and measure what a remote task costs.

    python dask_fanout.py        needs stepgraph-dask and two free cores

The contestants run in alternating rounds on a cluster that is already warm; the best time counts.
Every run's result is checked. Exits 1 when the speed-up misses its target.
"""

import operator
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypedDict

from distributed import Client, LocalCluster

import stepgraph
from stepgraph.executors import BaseExecutor
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Send

TARGET = 1.7
ROUNDS = 3
HEAVY_TASKS, HEAVY_SIZE = 16, 4_000_000
EMPTY_TASKS, STEPS = 500, 50


class State(TypedDict):
    total: Annotated[int, operator.add]


def squares(size: int) -> State:
    """Pure Python, so threads cannot share it out."""
    return {"total": sum(number * number for number in range(size))}


def checked(graph: Any, total: int) -> Callable[[], None]:
    def run() -> None:
        if (result := graph.invoke({})) != {"total": total}:
            sys.exit(f"Expected a total of {total}, but got {result}.")

    return run


def fan_out(tasks: int, size: int, executor: BaseExecutor | str) -> Callable[[], None]:
    builder = StateGraph(State).add_node(squares)
    builder.add_conditional_edges(START, lambda _: [Send("squares", size)] * tasks)
    return checked(builder.compile(executor=executor), tasks * (size - 1) * size * (2 * size - 1) // 6)


def loop(executor: BaseExecutor | str) -> Callable[[], None]:
    builder = StateGraph(State).add_node("count", lambda _: {"total": 1}).add_edge(START, "count")
    builder.add_conditional_edges("count", lambda state: "count" if state["total"] < STEPS else END)
    return checked(builder.compile(executor=executor), STEPS)


def bare_fan_out(client: Client) -> None:
    client.gather([client.submit(squares, 2, pure=False) for _ in range(EMPTY_TASKS)])


def bare_loop(client: Client) -> None:
    for _ in range(STEPS):
        client.submit(squares, 2, pure=False).result()


def best(*contestants: Callable[[], None]) -> list[float]:
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(ROUNDS):
        for run, taken in zip(contestants, times, strict=True):
            began = time.perf_counter()
            run()
            taken.append(time.perf_counter() - began)
    return [min(taken) for taken in times]


def report_overhead(label: str, tasks: int, local: float, remote: float, bare: float) -> None:
    each, plain = (remote - local) / tasks, bare / tasks
    print(f"{label}: {each * 1e3:.1f} ms a task, {each / plain:.2f}x a bare Dask task ({plain * 1e3:.1f} ms)")


def main() -> int:
    # Without a dashboard the scheduler still serves HTTP, on a fixed port unless it is told otherwise.
    where = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **where) as cluster, Client(cluster) as client:
        dask = stepgraph.executor("dask", client=client)
        fan_out(8, 2, dask)()
        heavy, empty = partial(fan_out, HEAVY_TASKS, HEAVY_SIZE), partial(fan_out, EMPTY_TASKS, 2)
        threads, inline, remote = best(heavy("threads"), heavy("inline"), heavy(dask))
        local = min(threads, inline)
        print(
            f"CPU-bound fan-out of {HEAVY_TASKS}: one process {local:.2f} s, two workers {remote:.2f} s, "
            f"{local / remote:.2f}x (target {TARGET}x)"
        )
        times = best(empty("threads"), empty(dask), partial(bare_fan_out, client))
        report_overhead(f"Overhead in a fan-out of {EMPTY_TASKS}", EMPTY_TASKS, *times)
        report_overhead(
            "Overhead one task at a time", STEPS, *best(loop("threads"), loop(dask), partial(bare_loop, client))
        )
    return int(local / remote < TARGET)


if __name__ == "__main__":
    sys.exit(main())
