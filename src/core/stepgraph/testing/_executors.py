"""The suite for executors."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Barrier, Event, get_ident
from typing import Any

import pytest

from stepgraph import checkpointer
from stepgraph.config import get_config, get_stream_writer
from stepgraph.executors import BaseExecutor
from stepgraph.testing._graphs import Runner, State, chain, fan_out, logs
from stepgraph.testing._laws import at_once, expect, in_thread, inapplicable, law, raises, require
from stepgraph.testing._remote import TransportLaws
from stepgraph.testing._shared import noise

_BURST = 1100
_NESTING = 300
"""More workers than a pool of a size that somebody picked is likely to have."""


class ExecutorConformance(TransportLaws):
    """Define ``make()`` to return the executor. The kit closes it after each law.

    A remote executor's workers must be able to import stepgraph, pytest and Hypothesis, and to
    receive closures, as cloudpickle allows.
    """

    @pytest.fixture
    def executor(self) -> Iterator[BaseExecutor]:
        with self.make() as made:
            yield made

    @pytest.fixture
    def _compile_options(self, executor: BaseExecutor) -> dict[str, Any]:
        return {"executor": executor, "checkpointer": checkpointer("memory")}

    @law
    def test_spawn_uses_another_thread(self, executor: BaseExecutor) -> None:
        """spawn() calls each piece of work once, on a thread other than its caller's."""
        calls: SimpleQueue[tuple[int, int]] = SimpleQueue()
        for number in range(8):
            executor.spawn(partial(lambda number: calls.put((number, get_ident())), number))
        numbers, threads = zip(*(calls.get() for _ in range(8)), strict=True)
        require(get_ident() not in threads, "The work ran on the caller's thread, so no timeout could fire.")
        expect("The list of work done", sorted(numbers), list(range(8)))
        require(calls.empty(), "Some work was done twice.")

    @law
    def test_work_may_wait_for_other_work(self, executor: BaseExecutor) -> None:
        """spawn() starts work even while all earlier work waits for it, as nested graphs do. A bounded pool cannot."""
        started: SimpleQueue[int] = SimpleQueue()
        over = Event()

        def nest(depth: int) -> None:
            started.put(depth)
            if depth < _NESTING and not over.is_set():
                executor.spawn(partial(nest, depth + 1))
                over.wait()

        in_thread(partial(executor.spawn, partial(nest, 1)))
        depth = 0
        with suppress(Empty):
            while depth < _NESTING:
                depth = started.get(timeout=self._moment)
        over.set()
        require(depth == _NESTING, f"With {depth} at work, no more started. Start a thread whenever none is idle.")

    @law
    def test_tasks_overlap_as_declared(self, executor: BaseExecutor, run: Runner) -> None:
        """As many waiting tasks overlap as ``concurrency`` says."""
        if executor.remote:
            inapplicable("how many tasks overlap on remote workers depends on the cluster.")
        width = min(executor.concurrency, 64)
        everyone = Barrier(width, timeout=self.patience / 2)
        graph = run.compile(fan_out(lambda _: {"log": [everyone.wait()]}, width))
        expect("The list of arrivals", sorted(run(graph, "invoke", {}, run.thread())["log"]), list(range(width)))

    @law
    def test_nested_graphs_do_not_starve(self, executor: BaseExecutor, run: Runner) -> None:
        """Tasks that wait for graphs of their own never use up the workers that those graphs need."""
        inner = fan_out(lambda state: {"log": [state["item"]]}, 4).compile(
            executor=None if executor.remote else executor
        )
        graph = run.compile(fan_out(lambda _: {"log": [inner.invoke({})["log"]]}, 8))
        expect("The log", run(graph, "invoke", {}, run.thread())["log"], [[0, 1, 2, 3]] * 8)

    @law
    def test_chunks_arrive_in_order(self, run: Runner) -> None:
        """Everything that a node streams arrives once, in order, and before the node's result."""

        def talk(_: State) -> State:
            for number in range(50):
                get_stream_writer()(number)
            return {"log": ["done"]}

        chunks = run.all(run.compile(chain(talk=talk)), "stream", {}, run.thread(), stream_mode=["custom", "updates"])
        expect("The stream", [chunk for _, chunk in chunks], [*range(50), {"talk": {"log": ["done"]}}])

    @law
    def test_no_message_is_too_large_or_too_many(self, run: Runner) -> None:
        """Inputs, chunks and results of any size arrive whole, and a burst of chunks loses none."""

        def talk(state: State) -> State:
            get_stream_writer()(state["item"])
            for number in range(_BURST):
                get_stream_writer()(number)
            return {"log": [state["item"]]}

        large, graph = noise(2 << 20), run.compile(chain(talk=talk), checkpointer=None)
        *chunks, result = (
            chunk for _, chunk in run.all(graph, "stream", {"item": large}, stream_mode=["custom", "updates"])
        )
        expect("The list of chunks", chunks, [large, *range(_BURST)])
        expect("The result", result, {"talk": {"log": [large]}})

    @law
    def test_streams_at_once_stay_apart(self, run: Runner) -> None:
        """A job's messages go to the relay that it was submitted with, whatever other jobs are under way."""

        def talk(state: State) -> None:
            for _ in range(10):
                get_stream_writer()(state["item"])
                time.sleep(0.005)

        graph = run.compile(chain(talk=talk), checkpointer=None)
        streams = at_once(partial(run.all, graph, "stream", {"item": name}, stream_mode="custom") for name in "abc")
        expect("The list of three runs' streams", streams, [[name] * 10 for name in "abc"])

    @law
    def test_async_nodes_run(self, executor: BaseExecutor) -> None:
        """Async nodes are awaited."""

        async def work(state: State) -> State:
            await asyncio.sleep(0)
            return {"log": [state["item"]]}

        result = asyncio.run(fan_out(work, 4).compile(executor=executor).ainvoke({}))
        expect("The result", result, {"log": [0, 1, 2, 3]})

    @law
    def test_each_node_runs_its_own_code(self, run: Runner) -> None:
        """Nodes that share a name and differ in code are told apart, and equal calls are each made."""
        for entry in ("first", "second"):
            result = run(run.compile(chain(node=logs(entry))), "invoke", {}, run.thread())
            expect("The result", result, {"log": [entry]})
        graph = run.compile(chain(clock=lambda _: {"item": time.time_ns()}), checkpointer=None)
        require(run(graph, "invoke", {}) != run(graph, "invoke", {}), "The second call got the first one's result.")

    @law
    def test_runs_at_once_stay_apart(self, run: Runner) -> None:
        """Runs that share the executor at the same time each see their own config and get their own results."""
        graph = run.compile(fan_out(lambda _: {"log": [get_config()["configurable"]["thread_id"]]}, 3))
        threads = [run.thread() for _ in range(4)]
        runs = [in_thread(partial(run, graph, "invoke", {}, thread)) for thread in threads]
        for thread, outcome in zip(threads, runs, strict=True):
            expect("The log", outcome.result()["log"], [thread["configurable"]["thread_id"]] * 3)

    @law
    def test_timeouts_fire(self, run: Runner) -> None:
        """A step's timeout fires while its node still runs, and the executor can be used afterwards."""

        def linger(state: State) -> State:
            for _ in range(500):
                get_stream_writer()("still here")  # where a node learns that it was given up
                time.sleep(0.01)
            return {"log": ["late"]}

        with raises(TimeoutError, "The run"):
            run(run.compile(chain(linger=linger), step_timeout=0.05), "invoke", {}, run.thread())
        expect(
            "The next run's result", run(run.compile(chain(a=logs("a"))), "invoke", {}, run.thread()), {"log": ["a"]}
        )
