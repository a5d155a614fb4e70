import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cli.commands import stepgraph, write_app

APP = """
from dataclasses import dataclass
@dataclass(frozen=True)
class Order:
    item: str
def take(state):
    return {"log": [Order("tea \\x1b[2J")], "__private__": "hush"}
def check(state):
    if state["value"] == "fail":
        raise ValueError("no stock")
    if state["value"] == "ask":
        interrupt({Order("cake")})
graph = chain(take, check)
nested = StateGraph(State).add_node("sub", graph).add_edge(START, "sub").compile()
"""
READERS = [["threads"], ["history", "t"], ["prune", "--all"]]


def start(thread, value, graph="graph"):
    return stepgraph("run", f"app.py:{graph}", "--thread", thread, "--input", json.dumps({"value": value}))


@pytest.fixture
def stored():
    """Three threads, whose classes can no longer be imported."""
    write_app(APP)
    for value in ("done", "fail", "ask"):
        start(value, value)
    Path("app.py").unlink()


def steps(thread):
    return [checkpoint["step"] for checkpoint in stepgraph("history", thread, "--json").json]


def test_threads_are_listed_newest_first_with_how_they_stand(stored):
    ask, fail, done = stepgraph("threads", "--json").json
    assert (ask["status"], ask["next"]) == ("paused", ["check"])
    assert ask["interrupts"][0]["value"] == [{"__type__": "app.Order", "item": "cake"}]
    assert (fail["status"], fail["errors"]) == ("failed", [{"node": "check", "error": "ValueError('no stock')"}])
    assert (done["status"], done["step"], done["next"]) == ("finished", 2, [])
    table = [line.split()[:2] for line in stepgraph("threads").out.splitlines()]
    assert table == [["THREAD", "STATUS"], ["ask", "paused"], ["fail", "failed"], ["done", "finished"]]


def test_history_shows_values_without_their_classes_and_hides_private_state(stored):
    result = stepgraph("history", "done", "--json")
    last, *_, first = result.json
    assert last["values"] == {"value": "done", "log": [{"__type__": "app.Order", "item": "tea \x1b[2J"}]}
    assert (last["ran"], first["source"], first["input"]) == (["check"], "input", {"value": "done"})
    text = stepgraph("history", "--thread", "done").out
    assert text.count("log = ") == 1 and "\x1b" not in text
    assert not any(word in text + result.out for word in ("hush", "__private__"))
    assert stepgraph("history", "done", "--json", "--limit", "1").json == [last]


def test_history_leads_into_subgraphs():
    write_app(APP)
    start("t", "ask", "nested")
    namespace = stepgraph("history", "t").out.split()[-1]
    assert stepgraph("history", "t", "--namespace", namespace, "--json").json[0]["next"] == ["check"]
    assert namespace in stepgraph("history", "t", "--namespace", "sub").message()


def test_a_threads_name_stays_text():
    write_app(APP)
    name = "[red]'; --\x1b]0;x\x07\n"
    start(name, "done")
    assert stepgraph("threads", "--json").json[0]["thread_id"] == name
    assert stepgraph("threads").out.splitlines()[1].startswith(r"[red]'; --\x1b]0;x\x07\n  finished")


def test_prune_keeps_the_newest_and_leaves_other_threads(stored):
    assert stepgraph("prune", "done", "--keep", "3", "--json").json == [{"thread_id": "done", "removed": 1, "kept": 3}]
    assert (steps("done"), steps("ask")) == ([2, 1, 0], [1, 0, -1])
    assert stepgraph("prune", "--all").code == 0
    assert (steps("done"), steps("ask")) == ([2], [1])
    stepgraph("prune", "done", "fail", "ask", "--delete")
    assert stepgraph("threads", "--json").json == []


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        (["prune"], "--all"),
        (["prune", "done", "--all"], "not both"),
        (["prune", "done", "aks", "--delete"], "Did you mean 'ask'?"),
        (["prune", "done", "--keep", "0"], "from 1 up"),
        (["prune", "done", "--keep", "1", "--delete"], "not allowed with"),
        (["history"], "Name one thread"),
        (["history", "dome"], "Did you mean 'done'?"),
    ],
)
def test_a_refused_command_removes_nothing(stored, argv, said):
    assert said in stepgraph(*argv).message()
    assert steps("done") == [2, 1, 0, -1]


def test_a_damaged_thread_is_named_hides_no_other_and_can_be_deleted(stored):
    with closing(sqlite3.connect("stepgraph.db")) as db, db:
        db.execute("UPDATE stepgraph_records SET data = x'0100' WHERE thread = ?", [b"fail"])
    listed = stepgraph("threads", "--json")
    assert listed.code == 1
    assert [thread["status"] for thread in json.loads(listed.out)] == ["paused", "finished", "damaged"]
    assert "thread 'fail' is damaged" in stepgraph("history", "fail").message(code=1)
    stepgraph("prune", "fail", "--delete")
    assert stepgraph("threads").code == 0


@pytest.mark.parametrize("argv", READERS)
def test_reading_makes_no_database(argv):
    assert "no database 'stepgraph.db'" in stepgraph(*argv).message()
    assert not list(Path().iterdir())


def test_reading_leaves_another_programs_database_alone():
    with closing(sqlite3.connect("stepgraph.db")) as db:
        db.execute("CREATE TABLE users (name)")
    before = Path("stepgraph.db").read_bytes()
    for argv in READERS:
        stepgraph(*argv)
    assert Path("stepgraph.db").read_bytes() == before


def test_a_file_that_is_no_database_is_said_to_be_none():
    Path("stepgraph.db").write_text("my notes " * 100)
    assert "not a database" in stepgraph("threads").message(code=1)


@pytest.mark.parametrize("url", ["memory://ada:hunter2@db/x", "memory://:hun@ter/2@db", "memory://db?password=hunter2"])
def test_a_password_is_never_printed(url):
    write_app(APP)
    paused = stepgraph("run", "app.py:graph", "--input", '{"value": "ask"}', "--thread", "t", "--checkpointer", url)
    for result in (paused, stepgraph("threads", url), stepgraph(url)):
        assert "***" in result.err and "hun" not in result.err


def listed(*filters):
    return [thread["thread_id"] for thread in stepgraph("threads", "--json", *filters).json]


def test_threads_can_be_filtered(stored):
    write_app(APP + "named = chain(take, check, name='shop')")
    config = json.dumps({"metadata": {"team": "red", "floor": 7, "zip": "10115"}})
    stepgraph("run", "app.py:named", "--thread", "red", "--input", '{"value": "ask"}', "--config", config)
    assert listed("--status", "paused") == ["red", "ask"]
    assert listed("--node", "check", "--limit", 3) == ["red", "ask", "fail"]
    for filters in (
        ["--graph", "shop"],
        ["--metadata", '{"floor": 7}'],
        ["--metadata=floor=7", "--metadata=zip=10115"],
    ):
        assert listed(*filters) == ["red"]
    assert listed("--metadata", "team=blue") == listed("--before", "2001-01-01") == []
    for option, value in (("--status", "busy"), ("--before", "noon"), ("--metadata", "team")):
        assert option in stepgraph("threads", option, value).message()


def test_a_dry_run_of_prune_says_what_the_real_one_does(stored):
    write_app(APP)
    start("nested", "done", "nested")
    for options in (["--all", "--keep", 2], ["--status", "finished", "--delete"]):
        before = Path("stepgraph.db").read_bytes()
        dry = stepgraph("prune", "--json", "--dry-run", *options)
        assert "Nothing was removed" in dry.err and Path("stepgraph.db").read_bytes() == before
        assert dry.json == stepgraph("prune", "--json", *options).json and dry.json[-1]["removed"]
    assert listed() == ["ask", "fail"]


def test_prune_picks_threads_by_age(stored):
    assert stepgraph("prune", "--older-than", "1h", "--delete", "--json").json == []
    assert (
        len(stepgraph("prune", "ask", "done", "--older-than", "0s", "--status", "paused", "--delete", "--json").json)
        == 1
    )
    assert listed() == ["fail", "done"]
    assert "30d" in stepgraph("prune", "--older-than", "a month").message()
    assert "30s or 30d" in stepgraph("prune", "--older-than", "30", "--delete").message()


@pytest.mark.parametrize("nested", [False, True])
def test_a_thread_is_not_old_while_its_conversation_goes_on_inside_one_node(monkeypatch, nested):
    write_app(f"""
        def talk(state):
            while True:
                interrupt("And then?")
        graph = StateGraph(State).add_node("talk", chain(talk) if {nested} else talk).add_edge(START, "talk").compile()
    """)
    with monkeypatch.context() as last_year:
        last_year.setattr("stepgraph._storage.formats.checkpoint_ids.time_ns", lambda: 10**18)
        for module in ("tasks.task", "persist.encoding"):
            last_year.setattr(f"stepgraph._run.{module}.time", lambda: 1e9)
        for name in ("idle", "active"):
            stepgraph("run", "app.py:graph", "--thread", name)
    stepgraph("run", "app.py:graph", "--thread", "active", "--resume", "1")
    stepgraph("prune", "--older-than", "30d", "--delete")
    assert listed() == ["active"]


def test_a_long_prune_shows_progress(stored, monkeypatch):
    monkeypatch.setattr("stepgraph._cli.pruning._BETWEEN_LINES", -1)
    assert "2 of 3 threads done" in stepgraph("prune", "--all").err


def test_check_reads_threads_through_the_migrations():
    write_app("def ask(state): interrupt('?')\ngraph = chain(ask)")
    start("t", 1)
    write_app("""
        from stepgraph.types import Migration
        def approve(state): interrupt('?')
        graph, migrated = chain(approve), chain(approve, migrations=[Migration(nodes={"ask": "approve"})])
    """)
    stranded, fine = (
        stepgraph("check", f"app.py:{name}", "--checkpointer", "sqlite:///stepgraph.db")
        for name in ("graph", "migrated")
    )
    assert (stranded.code, fine.code) == (1, 0) and "node 'ask'" in stranded.out + stranded.err
