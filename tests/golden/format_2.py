"""The threads in ``format-2.db``: those of ``threads.py``, and what only format 2 can hold.

    cd tests && python -m golden.format_2 golden/format-2.db

As there, the file is never written again, and these graphs never change.
"""

import asyncio
import operator
import sqlite3
import sys
from collections import OrderedDict
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, TypedDict

import numpy
import pandas

from durability.support import Log, abreast, asks, chain, says, thread
from golden import threads
from history.samples import holder
from stepgraph.channels import Topic
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.func import task
from stepgraph.types import Command, Migration, RetryPolicy, Send, interrupt

OWNED = {"name": "golden", "if_busy": "reject"}
DEADLINE = datetime(2001, 2, 3, tzinfo=UTC)
PAGES = [{"number": number, "text": threads.page(number)} for number in range(60)]


class Label(str):
    pass


def newer_values():
    return {
        "subclass": Label("new"),
        "exception": KeyError("lost", 1),
        "array": numpy.arange(6, dtype="float32").reshape(2, 3),
        "frame": pandas.DataFrame({"n": [1, 2], "x": [0.5, None]}),
        "long text": OrderedDict(text="".join(map(threads.page, range(100)))),
    }


def sharing():
    """Paused in two Sends of a subgraph, which refer to the items of the graph around them."""
    inner = chain(Log, ask=lambda state: {"log": [interrupt(len(state["log"]))]}).compile()
    builder = chain(Log, "start").add_node("inner", inner, writes_only=True)
    return builder.add_conditional_edges("start", lambda state: [Send("inner", state)] * 2)


def gathering(calls):
    """Paused in one of two coroutines, in the second attempt of their node."""

    @task
    async def fetch(name):
        calls.append(name)
        return name

    async def part(name):
        return [await fetch(name), interrupt("b?") if name == "b" else None]

    async def both(state):
        if calls == ["flaky"]:
            calls.append("failed")
            raise ConnectionError("once")
        return {"log": await asyncio.gather(part("a"), part("b"))}

    return chain(Log, both=both).set_node_defaults(retry_policy=RetryPolicy(initial_interval=0))


def expiring():
    return chain(Log, "a", ask=asks("?", expires=DEADLINE, default="no"), b=says("b"))


class Before(TypedDict):
    euros: Annotated[int, operator.add]
    seen: Annotated[list, Topic(str, accumulate=True)]


class After(TypedDict):
    cents: Annotated[int, operator.add]
    seen: Annotated[list, Topic(str, accumulate=True)]


def migrated(saver):
    """Its open step has records from before the migration, and from after it."""
    builder = abreast(After, fee=lambda state: {"cents": 200}, approve=lambda _: {"cents": interrupt(1) + interrupt(2)})
    migration = Migration(
        keys={"euros": "cents"}, nodes={"ask": "approve"}, values=lambda old: {**old, "cents": old["cents"] * 100}
    )
    return builder.compile(saver, migrations=[migration])


def write(saver):
    threads.write(saver)
    holder(saver, newer_values()).invoke({"item": None}, thread("newer values"))
    sharing().compile(saver).invoke({"log": PAGES}, thread("sharing"))
    asyncio.run(gathering(["flaky"]).compile(saver).ainvoke({"log": []}, thread("gathering")))

    graph = expiring().compile(saver, **OWNED)
    graph.invoke({"log": []}, thread("expiring", team="red"))
    with closing(graph.stream({"log": []}, thread("stalled"), interrupt_before=["b"])) as chunks:
        next(chunks)

    before = abreast(Before, fee=lambda state: {"euros": 2}, ask=lambda _: {"euros": interrupt(1) + interrupt(2)})
    before.compile(saver).invoke({"euros": 1, "seen": "x"}, thread("migrated", team="blue"))
    migrated(saver).invoke(Command(resume=10, update={"cents": 5}), thread("migrated"))
    saver.copy_thread("migrated", "migrated further")
    migrated(saver).invoke(Command(resume=20), thread("migrated further"))


if __name__ == "__main__":
    from golden.format_2 import write as write_by_name  # a stored class must not be in __main__

    if Path(sys.argv[1]).exists():
        sys.exit(f"{sys.argv[1]} exists, and a golden file is never written again.")
    with closing(sqlite3.connect(sys.argv[1], check_same_thread=False)) as connection:
        write_by_name(SqliteSaver(connection))
        connection.execute("VACUUM")
        connection.execute("PRAGMA journal_mode=DELETE")
