"""Small graphs, and savers and executors that a test can steer."""

import asyncio
import operator
import pickle
import threading
from concurrent.futures import Future
from typing import Annotated, TypedDict

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.executors import BaseExecutor
from stepgraph.graph import START, StateGraph
from stepgraph.runtime import get_runtime
from stepgraph.types import RetryPolicy

THREAD = {"configurable": {"thread_id": "t"}}
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, max_attempts=9)
EMPTY = {"log": []}
PATIENCE = 30
"""Seconds to wait for something that is sure to happen."""


class Log(TypedDict):
    log: Annotated[list, operator.add]


def line(*nodes, schema=Log, **policies):
    """A builder that runs the nodes "n0", "n1", ... in turn, each with these policies."""
    builder = StateGraph(schema)
    for place, node in enumerate(nodes):
        builder.add_node(f"n{place}", node, **policies).add_edge(f"n{place - 1}" if place else START, f"n{place}")
    return builder


def logs(function):
    """A node that logs what the function returns."""
    return lambda state: {"log": [function()]}


def nested(builder, depth):
    """The builder's graph as the only node of so many others."""
    for _ in range(depth):
        builder = line(builder.compile())
    return builder


def asked(result):
    return [question.value for question in result["__interrupt__"]]


def attempt_number():
    return get_runtime().execution_info.node_attempt


def wait_for(event):
    assert event.wait(PATIENCE)


async def turns(count=20):
    """Let other coroutines get ahead."""
    for _ in range(count):
        await asyncio.sleep(0)


class Tapped(InMemorySaver):
    """Calls ``tap(ns)`` ahead of each write."""

    def __init__(self, tap=lambda ns: None):
        super().__init__()
        self.tap = tap

    def write(self, thread, ns, *rest):
        self.tap(ns)
        super().write(thread, ns, *rest)

    async def awrite(self, *arguments):
        await turns(3)
        self.write(*arguments)


class Joined(BaseExecutor):
    """Lets a test wait for the threads that a run left behind."""

    def __init__(self):
        self.threads = []

    def spawn(self, work):
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self.threads.append(thread)

    def join(self):
        for thread in self.threads:
            thread.join(PATIENCE)
            assert not thread.is_alive()


class Elsewhere(BaseExecutor):
    """A remote executor whose worker is a thread. The job and its result travel by pickle, and closures stay shared."""

    remote = True

    def submit(self, job, relay):
        future, sent = Future(), pickle.dumps(job)

        def serve():
            result = pickle.loads(pickle.dumps(pickle.loads(sent).run(job.function, relay)))
            if future.set_running_or_notify_cancel():
                future.set_result(result)

        self.spawn(serve)
        return future
