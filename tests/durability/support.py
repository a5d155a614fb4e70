"""What the storage tests share: small graphs, and one way to call them sync or async."""

import asyncio
import operator
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pytest

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt


class Log(TypedDict):
    log: Annotated[list, operator.add]


class Box(TypedDict):
    item: Any


def thread(name="t", **more):
    return {"configurable": {"thread_id": name, **more}}


T = thread()


def says(word, calls=None):
    """A node that appends a word to the log, and to ``calls``."""

    def node(state):
        if calls is not None:
            calls.append(word)
        return {"log": [word]}

    return node


def asks(question, **options):
    """A node that appends its answer to the log."""
    return lambda state: {"log": [interrupt(question, **options)]}


def chain(schema=Log, /, *words, **nodes):
    """A builder whose nodes run one after another. A bare word is a node that says it."""
    builder, previous = StateGraph(schema), START
    for name, node in {**{word: says(word) for word in words}, **nodes}.items():
        builder.add_node(name, node).add_edge(previous, name)
        previous = name
    return builder


def abreast(schema=Log, /, **nodes):
    """A builder whose nodes all run in the first step."""
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def questions(result):
    return [one.value for one in result["__interrupt__"]]


def checkpoint_id(snapshot):
    return snapshot.config["configurable"]["checkpoint_id"]


class Calls:
    """Calls a graph's or a saver's methods, or their async twins. Iterators come back as lists."""

    def __init__(self, target, asynchronous):
        self.target, self._asynchronous = target, asynchronous

    def __getattr__(self, name):
        lazy = name in ("stream", "get_state_history", "list")

        async def awaited(*args, **options):
            result = getattr(self.target, f"a{name}")(*args, **options)
            return [item async for item in result] if lazy else await result

        def call(*args, **options):
            if self._asynchronous:
                return asyncio.run(awaited(*args, **options))
            result = getattr(self.target, name)(*args, **options)
            return list(result) if lazy else result

        return call


class World:
    """A saver, and a way to call the graphs that use it."""

    def __init__(self, saver, asynchronous):
        self._asynchronous = asynchronous
        self.saver = Calls(saver, asynchronous)

    def compile(self, builder, **options):
        return Calls(builder.compile(checkpointer=self.saver.target, **options), self._asynchronous)

    def stored_bytes(self):
        saver = self.saver.target
        return b"".join(data for name, ns in saver.logs() for _, data in saver.read(name, ns, "", "~", None))


@pytest.fixture(params=["sync-sqlite", "async-sqlite", "sync-memory", "async-memory"], name="world")
def world_fixture(request, tmp_path):
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as on_disk:
        yield World(on_disk if "sqlite" in request.param else InMemorySaver(), request.param.startswith("async"))


def sql(path, statement, *values):
    """Run one statement on a file, behind the saver's back."""
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def start_python(*args, **options):
    """Another interpreter, which can import the tests' modules."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *map(str, args)]
    environment = {**os.environ, "PYTHONPATH": path}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options)


def run_python(*args):
    """The output of another interpreter, which must succeed."""
    with start_python(*args) as process:
        output = process.stdout.read()
    assert process.returncode == 0
    return output
