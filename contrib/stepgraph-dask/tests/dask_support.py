"""What the tests share. The workers can import this module."""

import operator
import time
from concurrent.futures import Future
from threading import Thread
from typing import Annotated, Any, TypedDict

from stepgraph.graph import START, StateGraph
from stepgraph.types import Send

THREAD = {"configurable": {"thread_id": "t"}}
PATIENCE = 90


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    item: Any


def single(node, **options):
    """A builder whose one node is called "work"."""
    return StateGraph(State).add_node("work", node, **options).add_edge(START, "work")


def fan_out(node, items, **options):
    builder = StateGraph(State).add_node("work", node, **options)
    return builder.add_conditional_edges(START, lambda _: [Send("work", item) for item in items])


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (met := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return met


def in_background(function, *args):
    """A future of the call. Its thread does not keep the tests from ending if the call hangs."""
    outcome = Future()

    def call():
        try:
            outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=call, daemon=True).start()
    return outcome


def mark(path):
    """Note an event in a file, and say how often it has happened."""
    with path.open("a") as file:
        file.write(".")
    return len(path.read_text())


def linger(writer, folder):
    """Stream until stopped, and leave a mark of that."""
    try:
        until(lambda: writer("still here"))
    except Exception:
        raise
    except BaseException:
        mark(folder / "stopped")
        raise
