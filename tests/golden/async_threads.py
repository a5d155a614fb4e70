"""The threads in ``format-1-async.db.xz``, and the script that wrote them with release 260301c on Python 3.11.

    cd tests && python -m golden.async_threads golden/format-1-async.db; xz golden/format-1-async.db

The file is never written again, and these graphs never change.
"""

import asyncio
import os
import sqlite3
import sys
from contextlib import closing

from durability.support import Log, chain, thread
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.config import strand
from stepgraph.func import task
from stepgraph.types import interrupt


def paying(calls):
    @task
    async def charge(who):
        calls.append(who)
        return who

    async def pay(who):
        return await charge(who)

    return pay


def timed(calls):
    """Pauses after a call inside ``wait_for``, and two that are gathered."""
    pay = paying(calls)

    async def node(state):
        paid = [await asyncio.wait_for(pay("ann"), 60), *await asyncio.gather(pay("bob"), pay("cy"))]
        return {"log": [*paid, interrupt("ok?")]}

    return chain(Log, node=node)


def remembering():
    """Calls two persistent subgraphs inside one ``wait_for``."""
    agents = [chain(Log, hear=lambda state: None).compile(checkpointer=True) for _ in range(2)]

    async def both(said):
        return [(await agent.ainvoke({"log": [said]}))["log"] for agent in agents]

    async def node(state):
        return {"log": [await asyncio.wait_for(both(state["log"][-1]), 60)]}

    return chain(Log, node=node)


def killed(calls, die=lambda: None):
    """Dies after calls that were gathered in its first strand, as a tool node's first tool call is."""
    pay = paying(calls)

    async def node(state):
        with strand(0):
            paid = await asyncio.gather(pay("ann"), pay("bob"))
        die()
        return {"log": [*paid, interrupt("ok?")]}

    return chain(Log, node=node)


if __name__ == "__main__":
    with closing(sqlite3.connect(sys.argv[1], check_same_thread=False)) as connection:
        saver = SqliteSaver(connection)
        asyncio.run(timed([]).compile(saver).ainvoke({"log": []}, thread("timed")))
        asyncio.run(remembering().compile(saver).ainvoke({"log": [1]}, thread("remembering")))
        asyncio.run(
            killed([], lambda: connection.close() or os._exit(0)).compile(saver).ainvoke({"log": []}, thread("killed"))
        )
