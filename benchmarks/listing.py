"""Times the newest 50 paused threads of 100,000: ``python benchmarks/listing.py [URL]``. Fails if it takes 100 ms.

Without a URL it uses $STEPGRAPH_POSTGRES_URL, or else a new SQLite file. An empty store is filled first.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from typing import TypedDict

import stepgraph
from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt

THREADS, AT_ONCE, TARGET = 100_000, 50, 100


class Claim(TypedDict):
    number: int
    approved: bool


async def review(state):
    return {"approved": state["number"] % 10 > 0 or interrupt("Approve?")}


async def fill(saver):
    graph = StateGraph(Claim).add_node(review).add_edge(START, "review").compile(saver, name="claims")

    async def some(first):
        for number in range(first, THREADS, AT_ONCE):
            await graph.ainvoke({"number": number}, {"thread_id": f"claim-{number}"}, durability="exit")

    await asyncio.gather(*map(some, range(AT_ONCE)))


def milliseconds(url):
    with stepgraph.checkpointer(url) as saver:
        began = time.perf_counter()
        found = saver.threads(status="paused", limit=50)
        taken = time.perf_counter() - began
    assert [thread.status for thread in found] == ["paused"] * 50
    return 1000 * taken


def main():
    with tempfile.TemporaryDirectory() as folder:
        url = (
            sys.argv[1] if sys.argv[1:] else os.environ.get("STEPGRAPH_POSTGRES_URL", f"sqlite:///{folder}/threads.db")
        )
        with stepgraph.checkpointer(url) as saver:
            if saver.head("claim-0") is None:
                asyncio.run(fill(saver))
        times = [milliseconds(url) for _ in range(9)]
    print(f"median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms, target {TARGET} ms")
    return statistics.median(times) >= TARGET


if __name__ == "__main__":
    sys.exit(main())
