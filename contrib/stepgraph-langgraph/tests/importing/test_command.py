"""The command, as a team that moves its threads would type it."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

APP = """\
import operator, os, sys
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

@dataclass
class Claim:
    amount: int

class State(TypedDict, total=False):
    claim: Any
    log: Annotated[list, operator.add]

def review(state):
    return {"log": [interrupt(f"Pay {state['claim'].amount}?")]}

inner = StateGraph(State).add_node(review).add_edge(START, "review").compile()
builder = StateGraph(State).add_node("check", inner).add_edge(START, "check")
graph = builder.compile()
"""
OLD = (
    APP
    + """
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

def start(thread, value=None, builder=builder):
    builder.compile(saver).invoke(value or {"claim": Claim(40)}, {"configurable": {"thread_id": thread}})

with (PostgresSaver if "://" in sys.argv[1] else SqliteSaver).from_conn_string(sys.argv[1]) as saver:
    saver.setup()
    exec(sys.argv[2])
"""
)
TROUBLED = """
import collections, enum
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
class Gone(__import__("pydantic").BaseModel):
    amount: int = 1
class Wider(State):
    extra: int
def ask(state): interrupt("?")
def only(name, node, state=State): return StateGraph(state).add_node(name, node).add_edge(START, name)
start("good")
start("damaged")
saver.conn.execute("UPDATE checkpoints SET checkpoint = x'c1' WHERE thread_id = 'damaged'")
start("lost class", {"claim": Gone()})
start("other graph", builder=only("sing", lambda state: None))
start("lost node", builder=only("check", lambda state: None).add_node(ask).add_edge("check", "ask"))
start("lost key", {"claim": Claim(1), "extra": 1}, only("check", inner, Wider))
unstored = only("ask", ask).compile(checkpointer=False)
start("unstored subgraph", builder=only("check", unstored))
def improvise(state): task(name=os.urandom(4).hex())(lambda: 1)().result(), ask(state)
start("made-up name", builder=only("check", improvise))
@dataclass
class Claim:
    amount: int
    removed: int
start("changed class", {"claim": Claim(1, 2)})
saver.serde = JsonPlusSerializer(pickle_fallback=True)
start("pickled", {"claim": collections.Counter.most_common}, only("check", lambda state: None))
start("\\x1b[2J", {"extra": 1}, only("check", lambda state: None, Wider))
"""
IMPORT = ("import", "app.py:graph", "--from", "sqlite:///old/langgraph.db")


def on_langgraph(code, where="old/langgraph.db", check=True):
    Path("old").mkdir(exist_ok=True)
    Path("script.py").write_text(OLD)
    done = subprocess.run([sys.executable, "script.py", where, code], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 or not check, done.stderr


def stepgraph(*arguments, code=0, **environment):
    command = [sys.executable, "-m", "stepgraph", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | environment)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def outcomes(*arguments, code=0, **environment):
    results = json.loads(stepgraph(*arguments, "--json", code=code, **environment).stdout)
    return {result["thread"]: (result["outcome"], result["detail"]) for result in results}


def answered(thread, answer, *more):
    return json.loads(stepgraph("run", "app.py:graph", "--thread", thread, "--resume", answer, *more).stdout)


def files():
    return {path.name: path.read_bytes() for path in Path("old").iterdir()}


@pytest.fixture(autouse=True)
def _ported_program(_empty_working_folder):
    Path("app.py").write_text(APP.replace("langgraph", "stepgraph"))


@pytest.fixture(scope="module")
def _claims_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("claims"))
        on_langgraph("for name in 'abc': start(name)")
    return folder / "old"


@pytest.fixture
def claims(_claims_folder):
    shutil.copytree(_claims_folder, "old")


def test_a_script_s_paused_threads_arrive_and_the_source_is_untouched(claims):
    before = files()
    rehearsal = stepgraph(*IMPORT, "--dry-run")
    assert (
        rehearsal.stdout
        == "Threads: 3 can be imported, 0 already imported, 0 cannot be imported. Nothing was stored.\n"
    )
    assert not Path("stepgraph.db").exists()
    done = stepgraph(*IMPORT)
    assert "must be trusted" in done.stderr and "[2/3] 'b': imported, paused\n" in done.stderr
    assert done.stdout == "Threads: 3 imported, 0 already imported, 0 not imported.\n"
    assert files() == before
    assert stepgraph("threads").stdout.count("paused  0") == 3
    assert answered("b", "true") == {"claim": {"amount": 40}, "log": [True]}


def test_it_never_overwrites_a_thread(claims):
    stepgraph(*IMPORT, "--thread", "a", "--thread", "b")
    answered("a", "true")
    Path("other.py").write_text(APP.replace("langgraph", "stepgraph").replace("state['claim'].amount", "0"))
    stepgraph("run", "other.py:graph", "--thread", "c")
    on_langgraph("start('b'); start('d')")
    before = stepgraph("threads", "--json").stdout
    rehearsed = outcomes(*IMPORT, "--dry-run", code=1)
    assert stepgraph("threads", "--json").stdout == before
    results = outcomes(*IMPORT, code=1)
    assert results == rehearsed
    assert (results["a"], results["d"]) == (("already imported", None), ("imported", "paused"))
    assert "gone on in the source" in results["b"][1] and "never overwritten" in results["c"][1]
    after = json.loads(stepgraph("threads", "--json").stdout)
    assert len(after) == 4 and all(thread in after for thread in json.loads(before))


def test_an_unported_program_s_own_saver_is_used_unless_it_is_on_the_source(claims):
    own = """
import sqlite3
from langgraph.checkpoint.sqlite import SqliteSaver
graph = builder.compile(SqliteSaver(sqlite3.connect(os.environ["DATABASE"], check_same_thread=False)))
"""
    Path("app.py").write_text(APP + own)
    before = files()["langgraph.db"]
    assert "--checkpointer names another" in stepgraph(*IMPORT, code=2, DATABASE="old/langgraph.db").stderr
    assert outcomes(*IMPORT, DATABASE="own.db")["a"] == ("imported", "paused")
    assert files()["langgraph.db"] == before and [path.name for path in Path().glob("*.db")] == ["own.db"]


def test_it_can_be_run_again_after_a_kill(claims):
    kill = """
from stepgraph.checkpoint.sqlite import SqliteSaver
def write(self, thread, ns, *rest, write=SqliteSaver.write):
    write(self, thread, ns, *rest)
    if thread == "b":  # its subgraph is stored, and its graph is not
        os.kill(os.getpid(), 9)
SqliteSaver.write = write
"""
    Path("app.py").write_text((ported := Path("app.py").read_text()) + kill)
    stepgraph(*IMPORT, code=-signal.SIGKILL)
    Path("app.py").write_text(ported)
    assert [outcome for outcome, _ in outcomes(*IMPORT).values()] == ["already imported", "imported", "imported"]
    assert answered("b", "1")["log"] == [1]


def test_each_thread_that_cannot_be_brought_is_listed_with_the_reason():
    on_langgraph(TROUBLED)
    done = stepgraph(*IMPORT, code=1)
    reasons = {
        "damaged": "cannot be read",
        "lost class": "holds a __main__.Gone, which cannot be imported",
        "changed class": "holds a __main__.Claim, which cannot be rebuilt",
        "other graph": "another graph's",
        "lost node": "waits on the node 'ask'",
        "lost key": "`--drop extra` leaves it behind",
        "unstored subgraph": "checkpointer=False",
        "made-up name": "@task function may have another name",
        "pickled": "with pickle",
    }
    for thread, reason in reasons.items():
        (line,) = (
            line for line in done.stdout.splitlines() if line.startswith(f"Thread {thread!r} was not imported: ")
        )
        assert reason in line
    assert "\x1b" not in done.stdout + done.stderr and "1 imported, 0 already imported, 10 not" in done.stdout
    assert len(json.loads(stepgraph("threads", "--json").stdout)) == 1
    assert outcomes(*IMPORT, "--thread", "lost key", "--drop", "extra") == {"lost key": ("imported", "paused")}


def test_the_graph_s_migrations_apply_to_what_arrives():
    old = """
class Wider(State):
    cents: int
    junk: int
builder = StateGraph(Wider).add_node("check", inner).add_node("audit", lambda state: None).add_node("pay", print)
builder.add_edge(START, "check").add_edge(START, "audit").add_edge(["check", "audit"], "pay")
start("t", {"claim": Claim(40), "log": ["old"], "cents": 250, "junk": 1}, builder)
"""
    new = """
from stepgraph.types import Migration
class Wider(State):
    euros: float
def in_euros(state):
    return {"euros": state.pop("cents") / 100, **state}
migrations = [
    Migration(keys={"log": "notes", "junk": None}, nodes={"check": "verify", "review": "ask"}),
    Migration(nodes={"verify": "approve"}, classes={"__main__.Claim": Bill}, values=in_euros),
]
inner = StateGraph(State).add_node("ask", review).add_edge(START, "ask").compile()
builder = StateGraph(Wider).add_node("approve", inner).add_node("audit", lambda state: 1 / 0)
builder.add_node("pay", lambda state: {"notes": ["paid"]}).add_edge(["approve", "audit"], "pay")
graph = builder.add_edge(START, "approve").add_edge(START, "audit").compile(migrations=migrations)
"""
    on_langgraph(old)
    ported = APP.replace("langgraph", "stepgraph").replace("Claim", "Bill").replace("log", "notes")
    Path("app.py").write_text(ported + new)
    assert outcomes(*IMPORT) == {"t": ("imported", "paused")}
    assert answered("t", "true") == {"claim": {"amount": 40}, "notes": ["old", "old", True, "paid"], "euros": 2.5}


def test_a_database_that_is_in_use_is_read_with_its_latest_writes(claims):
    with closing(sqlite3.connect("old/langgraph.db")) as app:
        app.execute("ALTER TABLE writes DROP COLUMN task_path")  # as earlier savers made it
        for table in ("checkpoints", "writes"):
            app.execute(f"UPDATE {table} SET thread_id = 'new' WHERE thread_id = 'c'")
        app.commit()
        # Opening one of SQLite's files in this process would drop its locks, so only sizes and times are compared.
        stats = [os.stat(f"old/langgraph.db{suffix}")[6::2] for suffix in ("", "-wal")]
        assert outcomes(*IMPORT, STEPGRAPH_AS_LANGGRAPH="1")["new"] == ("imported", "paused")
        assert stats == [os.stat(f"old/langgraph.db{suffix}")[6::2] for suffix in ("", "-wal")]


def test_calls_that_finished_before_a_crash_are_not_repeated():
    flow = """
import threading, time
@task
def leaf(name):
    if name.startswith("slow") and __name__ == "__main__":
        threading.Event().wait()
    return f"{name} on {task.__module__.split('.')[0]}"
@task
def branch():
    first = leaf("deep").result()
    while __name__ == "__main__":
        if len(saver.get_tuple({"configurable": {"thread_id": "t"}}).pending_writes) == 2:
            os._exit(1)
        time.sleep(0.01)
    return first
def fan(state):
    return {"log": [call.result() for call in [*(leaf(f"slow {n}") for n in range(6)), leaf("quick"), branch()]]}
builder = StateGraph(State).add_node(fan).add_edge(START, "fan")
graph = builder.compile()
"""
    config = "{'configurable': {'thread_id': 't'}, 'max_concurrency': 16}"
    on_langgraph(f"{flow}builder.compile(saver).invoke({{}}, {config}, durability='sync')", check=False)
    Path("app.py").write_text((APP + flow).replace("langgraph", "stepgraph"))
    assert outcomes(*IMPORT) == {"t": ("imported", "unfinished")}
    log = json.loads(stepgraph("run", "app.py:graph", "--thread", "t").stdout)["log"]
    assert log == [*(f"slow {n} on stepgraph" for n in range(6)), "quick on langgraph", "deep on langgraph"]


def test_threads_move_between_schemas_of_a_server_that_refuses_writes_to_the_source(new_schema):
    source, destination = new_schema(), new_schema()
    on_langgraph("start('a')", source)
    with psycopg.connect(source) as connection:
        password = connection.info.password
    read_only = f"{source}%20-cdefault_transaction_read_only%3Don"
    refusal = stepgraph("import", "app.py:graph", "--from", source, "--checkpointer", source, code=2)
    assert "holds LangGraph's checkpoints" in refusal.stderr
    stepgraph("import", "app.py:graph", "--from", read_only, "--checkpointer", destination, "--dry-run")
    done = stepgraph("import", "app.py:graph", "--from", read_only, "--checkpointer", destination)
    assert "1 imported" in done.stdout
    assert not password or password not in done.stdout + done.stderr
    assert answered("a", "true", "--checkpointer", destination)["log"] == [True]
    assert "cannot be read as LangGraph's" in stepgraph("import", "app.py:graph", "--from", new_schema(), code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--from", "sqlite:///absent.db"], "There is no database 'absent.db'"),
        (["--from", "sqlite:///app.py"], "cannot be read as LangGraph's storage: file is not a database"),
        (["--from", "host=h password=secret"], "--from takes sqlite:///FILE"),
        (["--checkpointer", "sqlite:///old/../old/langgraph.db"], "that is the source, which is never changed"),
        (["--checkpointer", "memory"], "end with the command"),
        (["--thread", "z"], "The source has no thread 'z'"),
        (["--drop", "log"], "but it has 'log'"),
    ],
)
def test_a_command_that_cannot_be_carried_out_makes_no_file(claims, arguments, message):
    before = files()
    refusal = stepgraph(*IMPORT, *arguments, code=2).stderr
    assert message in refusal and "secret" not in refusal
    assert files() == before and not list(Path().glob("*.db"))
