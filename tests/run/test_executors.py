import asyncio
import contextvars
import os
import subprocess
import sys
import threading

import pytest

import stepgraph
from kernel.graphs import PATIENCE, both, returning, wire
from stepgraph.executors import BaseExecutor
from stepgraph.types import Send


def fan_out(count, work):
    return wire("^>a", a=returning([Send("work", {"value": n}) for n in range(count)]), work=work)


def meeting(count):
    """A node that returns only when that many run at once."""
    barrier = threading.Barrier(count, timeout=PATIENCE)
    return lambda _: {"log": [barrier.wait()]}


class Crowd:
    """An observer that finds the most tasks that were under way at once."""

    def __init__(self):
        self.now, self.most, self.lock = 0, 0, threading.Lock()

    def stepgraph_task_start(self):
        with self.lock:
            self.now += 1
            self.most = max(self.most, self.now)

    def stepgraph_task_end(self):
        with self.lock:
            self.now -= 1


@both
def test_sixty_four_waiting_tasks_overlap(run):
    assert sorted(run.invoke(fan_out(64, meeting(64)).compile(), {})["log"]) == list(range(64))


def test_coroutines_are_not_limited_by_the_number_of_threads():
    barrier = asyncio.Barrier(300)

    async def meet(state):
        return {"log": [await asyncio.wait_for(barrier.wait(), PATIENCE)]}

    assert len(asyncio.run(fan_out(300, meet).compile().ainvoke({}))["log"]) == 300


@both
def test_nested_fan_outs_do_not_starve(run):
    inner = fan_out(10, meeting(100)).compile()
    graph = fan_out(10, lambda state: {"log": inner.invoke(state)["log"]}).compile()
    assert len(run.invoke(graph, {})["log"]) == 100


@both
@pytest.mark.parametrize("stream_mode", ["values", "custom"])
def test_max_concurrency_is_reached_and_never_passed(run, stream_mode):
    crowd = Crowd()
    run.invoke(fan_out(12, meeting(3)).compile(observers=[crowd]), {}, {"max_concurrency": 3}, stream_mode=stream_mode)
    assert crowd.most == 3


@both
def test_max_concurrency_binds_coroutines_and_subgraphs(run):
    crowd = Crowd()
    inner = fan_out(6, run.node(returning(None))).compile(observers=[crowd])
    run.invoke(wire("^>sub", sub=inner).compile(), {}, {"max_concurrency": 1})
    assert crowd.most == 1


@both
def test_an_executors_own_concurrency_binds_its_node(run):
    crowd, pair = Crowd(), stepgraph.executor("threads", concurrency=2)
    builder = wire("^>a", a=returning([Send("work", {})] * 8)).add_node("work", meeting(2), executor=pair)
    run.invoke(builder.compile(observers=[crowd]), {})
    assert crowd.most == 2


@pytest.mark.parametrize("limit", [0, -1, "2"])
def test_a_max_concurrency_that_is_no_count_is_refused(limit):
    with pytest.raises(ValueError, match="max_concurrency"):
        wire("^>a ^>b").compile().invoke({}, {"max_concurrency": limit})


def test_inline_tasks_and_lone_tasks_run_in_order_on_the_calling_thread():
    ran = []

    def work(state):
        ran.append((state["value"], threading.get_ident()))

    fan_out(5, work).compile(executor="inline").invoke({})
    wire("^>a", a=work).compile().invoke({"value": 5})
    assert ran == [(number, threading.get_ident()) for number in range(6)]


def test_a_sync_node_does_not_block_the_event_loop():
    async def main():
        loop = asyncio.get_running_loop()

        def node(state):
            return {"value": asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "free"), loop).result(PATIENCE)}

        return await wire("^>a", a=node).compile().ainvoke({})

    assert asyncio.run(main())["value"] == "free"


def test_invoke_works_inside_a_running_loop():
    async def main():
        return wire("^>a ^>b").compile().invoke({})

    assert asyncio.run(main()) == {"log": ["a", "b"]}


@both
def test_each_task_has_its_own_copy_of_the_callers_context(run):
    variable = contextvars.ContextVar("variable")
    variable.set("caller")

    def node(state):
        seen = variable.get()
        variable.set("node")
        return {"log": [seen]}

    graph = wire("^>a>b>c a>d", a=run.node(node), b=node, c=node, d=run.node(node)).compile()
    assert run.invoke(graph, {})["log"] == ["caller"] * 4
    assert variable.get() == "caller"


def test_a_step_still_finishes_when_no_thread_can_be_started():
    class Exhausted(BaseExecutor):
        def spawn(self, work):
            raise RuntimeError("can't start new thread")

    assert wire("^>a ^>b ^>c").compile(executor=Exhausted()).invoke({}) == {"log": ["a", "b", "c"]}


FORKS = """
import os, threading
from stepgraph.graph import START, StateGraph
from stepgraph.types import Send
barrier = threading.Barrier(4, timeout=30)
builder = StateGraph(dict).add_node("work", lambda _: barrier.wait() and None or None)
graph = builder.add_conditional_edges(START, lambda _: [Send("work", 0)] * 4).compile()
graph.invoke({})
if os.fork() == 0:
    graph.invoke({})
    os._exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_pool_survives_a_fork():
    assert subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True, timeout=90).stdout == "7\n"
