"""Graphs for the tests. Run as a script, this is a second process on the same database."""

import asyncio
import operator
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from stepgraph_postgres import PostgresSaver

from stepgraph.errors import ThreadConflictError
from stepgraph.graph import START, StateGraph

THREAD = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    log: Annotated[list, operator.add]


def thread(name):
    return {"configurable": {"thread_id": name}}


def chain(saver, names="abc", during=lambda name: None):
    """Nodes in a row. Each calls ``during`` and logs its name."""

    def node(name):
        def work(_):
            during(name)
            return {"log": [name]}

        return work

    builder = StateGraph(State)
    for source, name in pairwise([START, *names]):
        builder.add_node(name, node(name)).add_edge(source, name)
    return builder.compile(checkpointer=saver)


def invoke(graph, value, config=THREAD):
    return graph.invoke(value, config)


def ainvoke(graph, value, config=THREAD):
    return asyncio.run(graph.ainvoke(value, config))


both_ways = pytest.mark.parametrize("run", [invoke, ainvoke])


def is_waited_for(conn):
    """Whether another session waits for one of this connection's locks."""
    return conn.execute("SELECT FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))").rowcount > 0


def command(*arguments):
    return [sys.executable, str(Path(__file__)), *map(str, arguments)]


def crowd(url, name, shared):
    """Eight threads that each add three entries, and print those that were acknowledged."""
    graph = chain(PostgresSaver(url), "a")

    def work(worker):
        entries = [f"{name}-{worker}-{turn}" for turn in range(3)]
        for entry in entries:
            try:
                graph.invoke({"log": [entry]}, thread("t" if shared == "shared" else f"{name}-{worker}"))
                yield entry
            except ThreadConflictError:
                pass

    print("ready", flush=True)
    input()
    with ThreadPoolExecutor(8) as pool:
        for acknowledged in pool.map(list, map(work, range(8))):
            print(*acknowledged)


def die(url, writes):
    """Print each node as it runs, and be killed after so many writes."""

    class Doomed(PostgresSaver):
        done = count(1)

        def write(self, *arguments):
            super().write(*arguments)
            if next(self.done) == int(writes):
                os.kill(os.getpid(), signal.SIGKILL)

    chain(Doomed(url), during=lambda name: print(name, flush=True)).invoke({"log": ["in"]}, thread(writes))


if __name__ == "__main__":
    {"crowd": crowd, "die": die}[sys.argv[1]](*sys.argv[2:])
