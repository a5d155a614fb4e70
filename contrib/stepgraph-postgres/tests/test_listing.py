import asyncio
from typing import TypedDict

from stepgraph_postgres import AsyncPostgresSaver, PostgresSaver
from stepgraph_postgres._records import _BY_MARK

from stepgraph.graph import START, StateGraph
from stepgraph.types import interrupt

NAMES = ["plain", "x" * 2000, "nul\0 and \ud800", "done"]


class State(TypedDict):
    name: str


def ask(state):
    if state["name"] != "done":
        interrupt("?", expires=0 if state["name"] == "plain" else None)


def filled(saver):
    graph = StateGraph(State).add_node(ask).add_edge(START, "ask").compile(saver, name="g", if_busy="reject")
    for name in NAMES:
        graph.invoke({"name": name}, {"thread_id": name})
    return graph


def uses_the_index(db, schema):
    db.execute("SET enable_seqscan = off")
    return "stepgraph_marks" in str(db.execute(f"EXPLAIN {_BY_MARK.format(schema)}", (b"P", b"~", 5)).fetchall())


def test_threads_are_found_and_recovered_through_the_index(url, db, schema):
    with AsyncPostgresSaver(url) as saver:
        graph = filled(saver)
        paused = saver.threads(status="paused")
        assert [one.thread_id for one in paused] == NAMES[2::-1] and uses_the_index(db, schema)
        assert asyncio.run(saver.athreads(status="paused")) == paused
        assert [(one.thread_id, one.status) for one in asyncio.run(graph.arecover())] == [("plain", "finished")]


def test_tables_without_the_index_are_listed_and_get_it_from_setup(url, db, schema):
    with PostgresSaver(url) as saver:
        filled(saver)
    db.execute("DROP INDEX stepgraph_marks")
    with PostgresSaver(url) as saver:
        assert len(saver.threads(status="paused")) == 3 and not uses_the_index(db, schema)
        saver.setup()
        assert uses_the_index(db, schema)
