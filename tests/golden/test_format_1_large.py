"""Threads with large values that release 260301c stored go on in place, just as if this version had stored them.

Where ``STEPGRAPH_POSTGRES_URL`` is set, each test also runs on the tables and functions that it left in PostgreSQL.
"""

import os
from uuid import uuid4

import pytest

from durability.large import Programs, everything, finish, go_on, line, shown
from durability.support import thread
from golden import large_threads
from golden.files import golden
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.func import task
from stepgraph.types import Command, interrupt

PROGRAMS = Programs()
POSTGRES = os.environ.get("STEPGRAPH_POSTGRES_URL")


@pytest.fixture
def on_sqlite(tmp_path):
    copy = tmp_path / "runs.db"
    copy.write_bytes(golden("format-1-large.db.xz"))
    with SqliteSaver.from_conn_string(copy) as opened:
        yield opened


@pytest.fixture
def on_postgres():
    import psycopg
    from stepgraph_postgres import PostgresSaver

    schema = f"test_{uuid4().hex}"
    with psycopg.connect(POSTGRES, autocommit=True) as conn:
        conn.execute(golden("format-1-large.sql.xz").decode().replace(large_threads.SCHEMA, schema))
        with PostgresSaver(POSTGRES, schema=schema) as opened:
            yield opened
        conn.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["on_sqlite", "on_postgres"] if POSTGRES else ["on_sqlite"])
def saver(request):
    return request.getfixturevalue(request.param)


def opens(graph, saver, name):
    return shown(graph.get_state(thread(name), subgraphs=True)), len(everything(saver, name))


def lists_its_history(graph, saver, name):
    return [shown(state) for state in graph.get_state_history(thread(name))]


def resumes(graph, saver, name):
    before = everything(saver, name)
    results = go_on(graph, thread(name)), finish(graph, PROGRAMS.turn(3), thread(name))
    after = everything(saver, name)
    assert all(after[key][0] == before[key][0] for key in before)
    return results


def forks(graph, saver, name):
    points = [state.config for state in graph.get_state_history(thread(name))]
    return [finish(graph, None, point) for point in points[1::2]], resumes(graph, saver, name)


def is_edited(graph, saver, name):
    graph.update_state(thread(name), {"log": [PROGRAMS.page("edit")]}, as_node="a")
    return resumes(graph, saver, name)


def is_copied(graph, saver, name):
    saver.copy_thread(name, "copy")
    saver.delete_thread(name)
    return resumes(graph, saver, "copy")


def is_pruned(graph, saver, name, keep=1):
    found = []
    for _ in range(2):
        saver.prune([name], keep=keep)
        found += shown(graph.get_state(thread(name), subgraphs=True)), resumes(graph, saver, name)
    return found


def is_pruned_a_little(graph, saver, name):
    return is_pruned(graph, saver, name, 4)


def is_pruned_across_both_formats(graph, saver, name):
    go_on(graph, thread(name))
    graph.invoke(PROGRAMS.turn("more"), thread(name))
    saver.prune([name], keep=8)
    return forks(graph, saver, name)


USES = [
    *(opens, lists_its_history, resumes, forks, is_edited, is_copied),
    *(is_pruned, is_pruned_a_little, is_pruned_across_both_formats),
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", large_threads.NAMES)
def test_a_thread_of_format_1(name, use, saver):
    assert {data[0] for _, ns in saver.logs(name) for _, data in saver.read(name, ns, "", "~", None)} == {1}
    large_threads.write(todays := InMemorySaver(), name)
    builder = getattr(PROGRAMS, name)()
    assert use(builder.compile(saver), saver, name) == use(builder.compile(todays), todays, name)


def test_no_pack_is_stored_while_the_newest_checkpoint_has_format_1(saver):
    """Release 260301c prunes such a thread without reading its task records, and would delete the pack."""

    @task
    def repeat():
        return [PROGRAMS.page("again")] * 8

    graph = line(a=lambda state: None, ask=lambda state: [interrupt("go on?"), repeat().result(), interrupt("sure?")])
    result = graph.compile(saver).invoke(Command(resume="yes"), thread("plain"))
    assert result["__interrupt__"][0].value == "sure?"
    assert saver.read("plain", "", "c/", "c0", 1)[0][1][0] == 1
    assert not saver.read("plain", "", "i/", "i0", None)
