"""The threads in ``format-1.db``, and the script that wrote them.

    cd tests && python -m golden.threads golden/format-N.db

A golden file is never written again, and these graphs never change: every later version must read
and resume it. A new format gets a new file.
"""

import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

from durability.support import Log, abreast, asks, chain, says, thread
from history.samples import SAMPLES, holder
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import NodeError
from stepgraph.func import task
from stepgraph.graph import END
from stepgraph.types import Command, Send, interrupt


def page(n):
    return f"page {n} " * 60


def chat():
    builder = chain(Log, write=lambda state: {"log": [page(len(state["log"]))]})
    return builder.add_conditional_edges("write", lambda state: "write" if len(state["log"]) % 40 else END)


def approval(calls):
    """Paused in a step with a finished sibling, a Send, a subgraph, a half-full join and a deferred node."""
    inner = chain(Log, draft=says("draft", calls), ask=asks("publish?", key="publish")).compile()
    builder = chain(Log, start=says("start", calls)).add_node("inner", inner, writes_only=True)
    builder.add_node("done", says("done", calls)).add_node("last", says("last", calls), defer=True)
    builder.add_node("twice", lambda who: {"log": [interrupt(f"{who} 1?"), interrupt(f"{who} 2?")]})
    builder.add_conditional_edges("start", lambda state: ["inner", "done", "last", Send("twice", "ada")])
    return builder.add_node("joined", says("joined", calls)).add_edge(["start", "done"], "joined")


def memory():
    """A persistent subgraph, and private state."""
    inner = chain(Log, "visit").compile(checkpointer=True)

    def call(state, runtime):
        return {"log": [(len(inner.invoke({"log": []})["log"]), runtime.private)], "__private__": "met"}

    return chain(Log, call=call)


def failing(calls, down):
    """One node has failed after a ``@task`` call, and another's error handler has paused."""

    @task
    def quote():
        calls.append("quote")
        return 7

    def pay(state):
        price = quote().result()
        if down:
            raise ConnectionError("down")
        return {"log": [price]}

    def broken(state):
        calls.append("broken")
        raise KeyError("lost", 1)

    def handle(state, error: NodeError):
        return {"log": [repr(error.error), interrupt("go on?")]}

    return abreast(Log, pay=pay).add_node("broken", broken, error_handler=handle).set_entry_point("broken")


def write(saver):
    for name, value in SAMPLES.items():
        holder(saver, value).invoke({"item": None}, thread(f"values/{name}"))
    holder(saver, [page(0), page(1), page(2)]).invoke({"item": [page(0), page(1)]}, thread("edit"))
    for letter in "abcdefghi":  # so little is shared that a full record falls due
        holder(saver).update_state(thread("rewritten"), {"item": letter * 8000}, as_node="put")
    chat().compile(saver).invoke({"log": []}, thread("chat", user="ada"))
    saver.copy_thread("chat", "pruned")
    saver.prune(["pruned"], keep=2)

    graph = approval([]).compile(saver)
    asked = {one.value: one.id for one in graph.invoke({"log": []}, thread("approval"))["__interrupt__"]}
    graph.invoke(Command(resume={asked["ada 1?"]: "first"}, update={"log": ["edit"]}), thread("approval"))

    graph = chain(Log, "a", "b").compile(saver)
    graph.invoke({"log": []}, thread("forked"))
    (point,) = graph.get_state_history(thread("forked"), filter={"step": 1})
    graph.invoke(None, point.config)
    graph.update_state(point.config, {"log": ["edit"]})

    memory().compile(saver).invoke({"log": []}, thread("memory"))
    with suppress(ConnectionError):
        failing([], down=True).compile(saver, executor="inline").invoke({"log": []}, thread("failing"))


if __name__ == "__main__":
    if Path(sys.argv[1]).exists():
        sys.exit(f"{sys.argv[1]} exists, and a golden file is never written again.")
    with closing(sqlite3.connect(sys.argv[1], check_same_thread=False)) as connection:
        write(SqliteSaver(connection))
        connection.execute("VACUUM")
