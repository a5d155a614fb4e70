"""stepgraph's durability promises, on PostgreSQL."""

import math
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from random import Random

import pytest
from programs import THREAD, State, both_ways, chain, command, is_waited_for, thread
from stepgraph_postgres import PostgresSaver

from stepgraph.errors import StorageError
from stepgraph.graph import START, StateGraph

DONE = {"log": ["in", *"abc"]}


def crowd(url, sharing):
    """The entries that four processes of eight threads had acknowledged."""
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = [stack.enter_context(subprocess.Popen(command("crowd", url, n, sharing), **pipes)) for n in "wxyz"]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 4
        for process in processes:
            print(file=process.stdin, flush=True)
        entries = [entry for process in processes for entry in process.stdout.read().split()]
    assert [process.returncode for process in processes] == [0] * 4
    return entries


def test_a_kill_after_any_write_resumes_to_the_same_result(url, saver):
    for writes in count(1):
        killed = subprocess.run(command("die", url, writes), stdout=subprocess.PIPE, text=True)
        ran = killed.stdout.split()
        assert chain(saver, during=ran.append).invoke(None, thread(writes)) == DONE
        assert ran == [*"abc"]
        if killed.returncode != -signal.SIGKILL:
            break
    assert (killed.returncode, writes > 4) == (0, True)


def test_processes_share_a_new_database_with_no_error(url, saver):
    assert len(crowd(url, "apart")) == 4 * 8 * 3
    assert chain(saver, "a").get_state(thread("z-7")).values == {"log": ["z-7-0", "a", "z-7-1", "a", "z-7-2", "a"]}


def test_processes_that_race_on_one_thread_lose_no_acknowledged_write(url, saver):
    acknowledged = crowd(url, "shared")
    stored = chain(saver, "a").get_state(THREAD).values["log"]
    assert {stored.count(entry) for entry in acknowledged} == {1}


def test_a_delete_that_overlaps_a_first_write_leaves_no_half_of_the_thread(saver, db):
    saver.setup()
    with ThreadPoolExecutor(1) as pool, db.transaction():
        db.execute("SELECT stepgraph_write('t', '', NULL, NULL, '{key}', '{data}', NULL, 'token', false)")
        db.execute("LOCK stepgraph_records IN SHARE MODE")  # so that the write commits in the middle of the delete
        deleted = pool.submit(saver.delete, "t")
        while not (is_waited_for(db) or deleted.done()):
            time.sleep(0.001)
    deleted.result()
    assert (saver.head("t"), saver.logs()) == (None, [])


@both_ways
def test_a_disk_full_error_raises_at_that_step_and_the_thread_resumes(saver, db, run):
    def fill(name):
        if name == "b":
            db.execute(
                "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql"
                " AS $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;"
                "CREATE TRIGGER no_room BEFORE INSERT ON stepgraph_records FOR EACH ROW EXECUTE FUNCTION no_room()"
            )

    with pytest.raises(StorageError, match=r"thread 't': No space left on device\.(\n|$)"):
        run(chain(saver, during=fill), {"log": ["in"]})
    db.execute("DROP TRIGGER no_room ON stepgraph_records")
    ran = []
    assert (run(chain(saver, during=ran.append), None), ran) == (DONE, [*"bc"])


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE stepgraph_records SET data = set_bit(data, 77, 1 - get_bit(data, 77)) WHERE key = %(key)s",
        "DELETE FROM stepgraph_records WHERE key = %(key)s",
    ],
)
@pytest.mark.parametrize("age", [0, 2])
def test_a_flipped_bit_or_a_missing_record_names_thread_and_checkpoint(url, saver, db, damage, age):
    chain(saver).invoke({"log": []}, THREAD)
    checkpoint = list(saver.list(THREAD))[age].config["configurable"]["checkpoint_id"]
    assert db.execute(damage, {"key": f"c/{checkpoint}".encode()}).rowcount == 1
    with PostgresSaver(url) as other, pytest.raises(StorageError, match=f"{checkpoint}.*thread 't'"):
        chain(other).get_state(THREAD)


@pytest.mark.parametrize("damage", ["DELETE FROM stepgraph_heads", r"UPDATE stepgraph_heads SET token = '\xff'"])
def test_a_damaged_head_never_looks_like_a_new_thread(saver, db, damage):
    chain(saver).invoke({"log": []}, THREAD)
    db.execute(damage)
    with pytest.raises(StorageError, match=r"thread 't'.*head"):
        chain(saver).get_state(THREAD)


def test_awkward_values_come_back_exactly(url, saver):
    values = ["a\0b", "\ud800", b"\0\xff", {"\0": (1, {2})}, -0.0, math.nan, -math.inf, 2**80, Decimal("NaN")]
    values += [datetime(1, 1, 1, tzinfo=UTC), Random(0).randbytes(3_000_000)]
    chain(saver, "a").invoke({"log": values}, THREAD)
    with PostgresSaver(url) as other:
        assert repr(chain(other, "a").get_state(THREAD).values["log"]) == repr([*values, "a"])


def test_ids_of_any_text_and_length_stay_data(saver, db):
    long = Random(0).randbytes(500_000).hex()
    names = [
        "'); DROP TABLE stepgraph_heads; --",
        "%s %b {0} $1",
        "\0",
        "\udc80",
        "x" * 512,
        "x" * 513,
        long,
        long + "!",
    ]
    graph = chain(saver, "a")
    for name in names:
        graph.invoke({"log": [name[-9:]]}, {**thread(name), "metadata": {name[:40]: "\0"}})
        saver.write(name, long, {"key": b"data"}, saver.head(name), saver.head(name))
    assert sorted(saver.logs()) == sorted((name, ns) for name in names for ns in ("", long))
    for name in names:
        newest = next(graph.get_state_history(thread(name), filter={name[:40]: "\0"}))
        assert newest.values == {"log": [name[-9:], "a"]}
        saver.delete_thread(name)
    assert db.execute("SELECT count(*) FROM stepgraph_long_ids").fetchone() == (0,)


def test_a_write_past_the_limit_is_refused(saver):
    with pytest.raises(StorageError, match="limit of 1,000,000,000"):
        saver.write("t", "", dict.fromkeys(map(str, range(1001)), bytes(1_000_000)), None, "token")
    assert saver.head("t") is None


def test_a_long_chat_takes_at_most_six_times_its_payload_and_grows_linearly(saver, db):
    random, sizes = Random(0), []

    def says(role):
        return {"log": [{"role": role, "text": random.randbytes(250).hex()}]}

    graph = StateGraph(State).add_node("reply", lambda _: says("ai")).add_edge(START, "reply").compile(saver)
    for _ in range(2):
        for _ in range(500):
            graph.invoke(says("user"), THREAD)
        query = "SELECT pg_total_relation_size('stepgraph_records') + pg_total_relation_size('stepgraph_heads')"
        sizes.append(db.execute(query).fetchone()[0])
    print("bytes after 500 and 1,000 turns:", sizes)
    assert sizes[1] <= 6 * 1000 * 1000
    assert sizes[1] <= 2.5 * sizes[0]  # full records make it grow in jumps; quadratic growth would give 4
