"""A graph with a subgraph, a question and a large value, and ways to run it."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest

from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt

OLD, NEW = bytes(range(32)), bytes(range(1, 33))
THREAD = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    answer: str


def thread(name):
    return {"configurable": {"thread_id": name}}


def asking(saver, during=lambda: None, **options):
    def ask(state):
        answer = interrupt("secret question")
        during()
        return {"answer": answer}

    inner = StateGraph(State).add_node(ask).add_edge(START, "ask").compile()
    builder = StateGraph(State).add_node("draft", lambda state: {"log": [f"secret {n}" for n in range(400)]})
    builder.add_node("review", lambda state: {"answer": inner.invoke({})["answer"]})
    return builder.add_edge(START, "draft").add_edge("draft", "review").compile(saver, **options)


def stored(saver):
    """Every record, by thread, namespace and key."""
    return {(*log, key): data for log in saver.logs() for key, data in saver.read(*log, "", "~", None)}


def overwrite(saver, place, data):
    name, ns, key = place
    saver.write(name, ns, {key: data}, saver.head(name), saver.head(name) or "token")


class FiveMethods(BaseCheckpointSaver):
    """A saver with nothing optional, which calls ``before`` ahead of each call."""

    def __init__(self, inner, before=lambda method: None):
        self.inner, self.before = inner, before

    def _call(self, method, *args):
        self.before(method)
        return getattr(self.inner, method)(*args)

    def head(self, *args):
        return self._call("head", *args)

    def read(self, *args):
        return self._call("read", *args)

    def write(self, *args):
        return self._call("write", *args)

    def logs(self, *args):
        return self._call("logs", *args)

    def delete(self, *args):
        return self._call("delete", *args)


def call(target, method, *args, **options):
    return getattr(target, method)(*args, **options)


def acall(target, method, *args, **options):
    return asyncio.run(getattr(target, f"a{method}")(*args, **options))


both_ways = pytest.mark.parametrize("run", [call, acall])
