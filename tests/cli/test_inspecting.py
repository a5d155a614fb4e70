import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cli.commands import EXAMPLES, in_a_process, stepgraph, write_app

JOIN, TWICE, ENDLESS = (f"{EXAMPLES / 'puzzles.py'}:{name}" for name in ("did_not_run", "ran_twice", "never_stops"))
STORED = ("--checkpointer", "sqlite:///stepgraph.db")
ASKING = """
def first(state): return {"value": 1}
def ask(state): return {"log": [interrupt("?")]}
graph = chain(first, ask)
"""


@pytest.fixture
def thread():
    assert stepgraph("run", JOIN, "--thread", "one").code == 0


def test_why_prints_the_explanation(thread):
    result = stepgraph("why", JOIN, "merge", "--thread", "one")
    assert result.code == 0
    assert result.out.startswith("merge did not run: join:left+right:merge is waiting for right. right did not run")


def test_why_as_json_for_one_step(thread):
    answer = stepgraph("why", JOIN, "left", "--thread", "one", "--step", 1, "--json").json
    assert (answer["ran"], answer["steps"]) == (True, [1])
    assert answer["reasons"][0]["triggers"][0]["writes"] == [["__start__", 0]]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["why", JOIN, "merge", "--thread", "onee"], "no thread 'onee'. Did you mean 'one'?"),
        (["why", JOIN, "mrege", "--thread", "one"], "no node 'mrege'. Did you mean 'merge'?"),
        (["why", JOIN, "merge", "--thread", "one", "--step", "9"], "no step 9. Its last is step 1."),
        (["why", JOIN, "merge", "--thread", "one", "--checkpoint", "x"], "no checkpoint 'x'"),
        (["why", JOIN, "merge"], "--thread"),
        (["trace", JOIN, "--thread", "two"], "no thread 'two'"),
        (["trace", JOIN, "--thread", "one", "-o", "absent/run.html"], "Cannot write 'absent/run.html'"),
        (["draw", JOIN, "-o", "graph.bmp"], "Give --format"),
        (["check", JOIN, "--ignore", "unreachble"], "Did you mean 'unreachable'?"),
        (["check", JOIN, "--checkpointer", "sqlite:///typo.db"], "no database 'typo.db'"),
    ],
)
def test_what_is_missing_gets_one_clear_message(thread, arguments, words):
    assert words in stepgraph(*arguments).message()
    assert not Path("trace.html").exists()


def test_why_finds_a_thread_where_run_put_it():
    write_app(
        f"import stepgraph\n{ASKING}graph = chain(first, checkpointer=stepgraph.checkpointer('sqlite:///own.db'))"
    )
    stepgraph("run", "app.py:graph", "--thread", "t")
    assert stepgraph("why", "app.py:graph", "first", "--thread", "t").out.startswith("first ran at step 1")


def test_trace_writes_one_page_that_refers_to_nothing(thread):
    assert stepgraph("trace", JOIN, "--thread", "one", "-o", "run.html").code == 0
    page = Path("run.html").read_text(encoding="utf-8")
    assert "is waiting for right" in page and "://" not in page
    assert stepgraph("trace", JOIN, "--thread", "one", "-o", "-").out == page


def test_draw_chooses_the_format_by_option_or_suffix():
    assert "\tleft ==> merge;" in stepgraph("draw", JOIN).out
    assert stepgraph("draw", JOIN, "--format", "dot").out.startswith("digraph")
    assert "left --> merge\n" in stepgraph("draw", JOIN, "--format", "text").out
    stepgraph("draw", JOIN, "-o", "graph.json")
    assert {"source": "left", "target": "merge"} in json.loads(Path("graph.json").read_text())["edges"]


def test_draw_opens_subgraphs():
    write_app(f"{ASKING}outer = StateGraph(State).add_node('sub', graph).add_edge(START, 'sub').compile()")
    assert "sub:first --> sub:ask" in stepgraph("draw", "app.py:outer", "--format", "text", "--xray").out


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
@pytest.mark.parametrize(("name", "start"), [("graph.png", b"\x89PNG"), ("graph.svg", b"<?xml")])
def test_draw_makes_pictures(name, start):
    assert stepgraph("draw", JOIN, "-o", name).code == 0
    assert Path(name).read_bytes().startswith(start)


def test_draw_without_graphviz_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "apt install graphviz" in stepgraph("draw", JOIN, "-o", "graph.png").message()
    assert not Path("graph.png").exists()


@pytest.mark.parametrize(
    ("target", "kind", "node"),
    [(JOIN, "skippable-join", "merge"), (TWICE, "uneven-fan-in", "report"), (ENDLESS, "endless-cycle", "write")],
)
def test_check_fails_on_a_finding_unless_it_is_ignored(target, kind, node):
    result = stepgraph("check", target)
    assert result.code == 1 and result.out.startswith(f"{kind}: {node}")
    assert stepgraph("check", target, "--ignore", f"{kind}:other").code == 1
    for accepted in (kind, f"{kind}:{node}"):
        assert stepgraph("check", target, "--ignore", accepted)[:2] == (0, "Found no problems in the graph.\n")


def findings(source):
    write_app(source, "new.py")
    result = stepgraph("check", "new.py:graph", *STORED, "--json")
    found = json.loads(result.out)
    assert result.code == bool(found)
    return [(finding["kind"], finding["subject"]) for finding in found], " ".join(f["message"] for f in found)


@pytest.fixture
def paused_and_done():
    write_app(ASKING)
    for name in ("paused", "done"):
        stepgraph("run", "app.py:graph", "--thread", name)
    stepgraph("run", "app.py:graph", "--thread", "done", "--resume", "1")


def test_check_passes_threads_that_fit_and_changes_nothing(paused_and_done):
    before = Path("stepgraph.db").read_bytes()
    result = stepgraph("check", "app.py:graph", *STORED)
    assert result[:2] == (0, "Found no problems in the graph and 2 stored threads.\n")
    assert Path("stepgraph.db").read_bytes() == before


def test_check_lists_the_thread_that_waits_on_a_renamed_node(paused_and_done):
    found, words = findings(ASKING.replace("ask", "confirm"))
    assert found == [("cannot-resume", "paused")] and "node 'ask'" in words


def test_check_lists_the_threads_whose_keys_would_be_hidden(paused_and_done):
    found, words = findings(f"class State(TypedDict):\n    value: int\n{ASKING}")
    assert found == [("hidden-keys", "done")] and "'log'" in words


def test_check_looks_into_a_paused_subgraph():
    nested = ASKING + "graph = StateGraph(State).add_node('sub', graph).add_edge(START, 'sub').compile()"
    write_app(nested)
    for name in ("paused", "done"):
        stepgraph("run", "app.py:graph", "--thread", name)
    stepgraph("run", "app.py:graph", "--thread", "done", "--resume", "1")
    assert findings(nested)[0] == []
    assert findings(nested.replace("ask", "confirm"))[0] == [("cannot-resume", "paused")]


def test_a_class_that_is_gone_fails_the_check_but_can_still_be_traced():
    write_app("import dataclasses\n@dataclasses.dataclass\nclass Box:\n    size: int\n" + ASKING.replace("1", "Box(7)"))
    in_a_process("run", "app.py:graph", "--thread", "t")  # so that the class is never loaded here
    found, words = findings(ASKING)
    assert found == [("cannot-resume", "t")] and "Box" in words
    assert '["dict","Box",' in stepgraph("trace", "new.py:graph", "--thread", "t", "-o", "-").out


def test_check_reports_a_damaged_thread_and_goes_on(paused_and_done):
    with closing(sqlite3.connect("stepgraph.db")) as database, database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = {row[1]: row[2] for row in database.execute(f"PRAGMA table_info({table})")}
            if "key" in columns:
                database.execute(f"UPDATE {table} SET {list(columns)[-1]} = x'0100'")
    found, words = findings(ASKING)
    assert found == [("cannot-resume", "done"), ("cannot-resume", "paused")] and "damaged" in words


def test_a_thread_of_an_earlier_graph_can_be_explained_and_traced(paused_and_done):
    write_app(ASKING.replace("first", "begin"), "new.py")
    why = stepgraph("why", "new.py:graph", "ask", "--thread", "paused").out
    assert why.startswith("ask paused at step 2: it follows first, which ran at step 1.")
    page = stepgraph("trace", "new.py:graph", "--thread", "done", "-o", "-").out
    assert "first ran at step 1: it was woken in a way that this version of the graph does not have" in page
