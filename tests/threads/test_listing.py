import shutil
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

import pytest

from durability.support import Box, Log, T, abreast, asks, chain, says, thread
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError
from stepgraph.types import Command, ThreadInfo
from threads.workers import Process

EMPTY = {"log": []}


def ids(found):
    return [one.thread_id for one in found]


@pytest.fixture
def saver(world):
    support = world.compile(abreast(Log, approve=asks("?"), note=says("note")), name="support")
    for name, team in (("a", "red"), ("b", "blue"), ("c", "red")):
        support.invoke(EMPTY, {**thread(name), "metadata": {"team": team}})
    support.invoke(Command(resume=1), thread("a", by="ada"))
    with suppress(ZeroDivisionError):
        world.compile(chain(Log, bad=lambda state: 1 / 0)).invoke(EMPTY, thread("d"))
    world.compile(chain(Log, "x"), interrupt_before=["x"]).invoke(EMPTY, thread("e"))
    return world.saver


def test_threads_come_newest_first(saver):
    found = saver.threads()
    assert [one[:4] for one in found] == [
        ("e", "LangGraph", "unfinished", ("x",)),
        ("d", "LangGraph", "failed", ("bad",)),
        ("a", "support", "finished", ()),
        ("c", "support", "paused", ("approve",)),
        ("b", "support", "paused", ("approve",)),
    ]
    assert type(found[0]) is ThreadInfo and timedelta(0) <= datetime.now(UTC) - found[0].updated_at < timedelta(hours=1)
    assert found[2].metadata == {"team": "red", "by": "ada"}


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"graph": "support"}, "acb"),
        ({"status": "paused"}, "cb"),
        ({"status": "finished"}, "a"),
        ({"status": "failed"}, "d"),
        ({"status": "unfinished"}, "e"),
        ({"status": "stalled"}, ""),
        ({"node": "approve"}, "cb"),
        ({"node": "note"}, ""),
        ({"metadata": {"team": "red"}}, "ac"),
        ({"metadata": {"team": "red"}, "status": "paused", "graph": "support", "limit": 5}, "c"),
        ({"metadata": {"nobody": None}}, ""),
        ({"limit": 2}, "ed"),
        ({"limit": 0}, ""),
        ({"before": "1960-01-01T00:00Z"}, ""),
        ({"before": "9999-01-01T00:00Z"}, "edacb"),
    ],
)
def test_filters(saver, filters, expected):
    assert "".join(ids(saver.threads(**filters))) == expected


def test_the_last_time_of_a_page_gives_the_next(saver):
    pages, before = [], None
    while page := saver.threads(before=before, limit=2):
        pages.append("".join(ids(page)))
        before = page[-1].updated_at
    assert pages == ["ed", "ac", "b"]


def test_a_thread_is_found_after_whatever_is_done_to_it(world):
    graph = world.compile(chain(Log, inner=chain(Log, ask=asks("?")).compile(), last=asks("!")))

    def only(status):
        assert ids(world.saver.threads(status=status)) == ["t"]

    graph.invoke(EMPTY, T)
    graph.update_state(graph.get_state(T).tasks[0].state, EMPTY)
    world.saver.prune(["t"])
    only("paused")
    graph.update_state(T, EMPTY, as_node="inner")
    only("unfinished")
    graph.update_state(T, EMPTY, as_node="last")
    only("finished")
    graph.invoke(Command(goto="last"), T)
    only("paused")
    assert world.saver.threads()[0].next == ("last",)
    world.saver.copy_thread("t", "copy")
    world.saver.delete_thread("t")
    assert ids(world.saver.threads(status="paused")) == ["copy"]


def test_a_write_that_a_channel_refuses_is_a_failure(world):
    with pytest.raises(TypeError):
        world.compile(chain(Log, bad=lambda state: {"log": 1})).invoke(EMPTY, T)
    assert ids(world.saver.threads(status="failed")) == ["t"]


def test_history_keeps_the_metadata_of_each_run(world):
    graph = world.compile(chain(Log, "a"))
    graph.invoke(EMPTY, thread(team="red"))
    graph.invoke(EMPTY, T)
    graph.update_state(T, EMPTY)
    assert "team" not in graph.get_state(T).metadata and ids(world.saver.threads(metadata={"team": "red"})) == ["t"]


class Counting(SqliteSaver):
    reads = 0

    def read(self, *arguments):
        self.reads += 1
        return super().read(*arguments)


def test_an_index_reads_only_the_threads_that_are_asked_for(tmp_path):
    with Counting.from_conn_string(":memory:") as saver:
        graph = chain(Box, ask=lambda state: (state["item"] % 2 and asks("?")(state)) or None).compile(saver)
        for number in range(300):
            graph.invoke({"item": number}, thread(str(number)))
        saver.reads = 0
        assert ids(saver.threads(status="paused", limit=3)) == ["299", "297", "295"] and saver.reads == 6
        assert ids(saver.threads(status="paused")) == [str(number) for number in range(299, 0, -2)]
        assert saver.threads(limit=300) == saver.threads() == Process(saver).threads(limit=300)


def test_a_subclass_that_renames_threads_does_not_use_its_parents_index():
    def inside(name):
        return lambda self, thread, *rest: getattr(SqliteSaver, name)(self, f"mine/{thread}", *rest)

    class Tenant(SqliteSaver):
        head, read, write = map(inside, ("head", "read", "write"))

        def logs(self, thread=None):
            return [
                (name[5:], ns) for name, ns in super().logs(thread and f"mine/{thread}") if name.startswith("mine/")
            ]

    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as conn:
        chain(Log, "a").compile(SqliteSaver(conn)).invoke(EMPTY, thread("theirs"))
        chain(Log, "a").compile(Tenant(conn)).invoke(EMPTY, T)
        assert ids(Tenant(conn).threads(status="finished")) == ["t"]


def test_a_wrapper_may_say_that_it_has_no_index():
    class Wrapper(Process):
        def tokens_by_mark(self, mark, before, limit):
            return None

    chain(Log, "a").compile(saver := Wrapper(InMemorySaver())).invoke(EMPTY, T)
    assert ids(saver.threads(status="finished")) == ["t"]


def test_threads_of_the_first_release_are_listed(tmp_path):
    with SqliteSaver.from_conn_string(shutil.copy(Path(__file__).parents[1] / "golden/format-1.db", tmp_path)) as saver:
        everything = saver.threads()
        assert sorted(ids(everything)) == sorted({name for name, _ in saver.logs()})
        assert {one.graph for one in everything} == {None} and {"paused", "finished"} <= {
            one.status for one in everything
        }
        saver.setup()
        for status in ("paused", "finished", "failed", "unfinished"):
            assert saver.threads(status=status) == [one for one in everything if one.status == status]


def test_damage_is_a_status_and_an_outage_is_an_error():
    class Flaky(InMemorySaver):
        down = False

        def read(self, *arguments):
            if self.down:
                raise StorageError("The store is down.")
            return super().read(*arguments)

    graph = chain(Log, "a").compile(saver := Flaky())
    for name in "ab":
        graph.invoke(EMPTY, thread(name))
    saver.write("a", "", dict.fromkeys(dict(saver.read("a", "", "", "~", None)), b"junk"), *[saver.head("a")] * 2)
    assert [one.status for one in saver.threads()] == ["finished", "damaged"]
    assert (ids(saver.threads(status="damaged")), ids(saver.threads(status="finished"))) == (["a"], ["b"])
    saver.down = True
    with pytest.raises(StorageError, match="down"):
        saver.threads()


@pytest.mark.parametrize(
    ("filters", "words"),
    [
        ({"status": "pased"}, "Did you mean 'paused'"),
        ({"limit": -1}, "limit must"),
        ({"before": "yesterday"}, "before takes"),
        ({"before": 5}, "before takes"),
        ({"metadata": "team"}, "metadata takes"),
    ],
)
def test_bad_filters_are_named(filters, words):
    with pytest.raises((TypeError, ValueError), match=words):
        InMemorySaver().threads(**filters)


@pytest.mark.parametrize("value", [["red"], UUID(int=1)])
def test_a_filter_on_metadata_that_is_never_kept_is_refused(value):
    with pytest.raises(TypeError, match="none has team="):
        InMemorySaver().threads(metadata={"team": value})
