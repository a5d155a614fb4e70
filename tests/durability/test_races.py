"""Runs that race lose no acknowledged write, and runs on different threads do not disturb each other."""

import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from durability.support import Box, Log, T, asks, chain, start_python, thread
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import ThreadConflictError, UnknownInterruptError
from stepgraph.types import Command


def booking(saver):
    return chain(Log, book=lambda state, config: {"log": [f"booked {config['metadata']['order']}"]}).compile(saver)


def place_orders(graph, name, who):
    """Returns the log entries whose writes were acknowledged. Every other one is an update, not a run."""
    acknowledged = []
    for n in range(6):
        order = f"{who}.{n}"
        with suppress(ThreadConflictError):
            if n % 2:
                graph.update_state(thread(name), {"log": [order]}, as_node="book")
                acknowledged.append(order)
            else:
                graph.invoke({"log": [order]}, {**thread(name), "metadata": {"order": order}})
                acknowledged += [order, f"booked {order}"]
    return acknowledged


def in_eight_threads(graph, process, shared):
    def work(n):
        return place_orders(graph, "t" if shared else f"{process}.{n}", f"{process}.{n}")

    with ThreadPoolExecutor(8) as pool:
        return [entry for entries in pool.map(work, range(8)) for entry in entries]


def worker(path, process, shared):
    print("ready", flush=True)
    sys.stdin.readline()
    with SqliteSaver.from_conn_string(path) as saver:
        print(json.dumps(in_eight_threads(booking(saver), process, shared == "True")))


def in_four_processes(path, shared):
    code = "import sys; from durability.test_races import worker; worker(*sys.argv[1:])"
    with ExitStack() as stack:
        workers = [
            stack.enter_context(start_python("-c", code, path, n, shared, stdin=subprocess.PIPE)) for n in "abcd"
        ]
        assert [process.stdout.readline() for process in workers] == ["ready\n"] * 4
        for process in workers:
            process.stdin.close()
        return [entry for process in workers for entry in json.load(process.stdout)]


def check_nothing_is_lost(graph, acknowledged):
    log = graph.get_state(T).values["log"]
    assert acknowledged
    assert set(acknowledged) <= set(log)
    assert len(log) == len(set(log))
    history = list(graph.get_state_history(T))
    assert [one.parent_config for one in history[:-1]] == [one.config for one in history[1:]]


def test_threads_racing_on_one_thread_id_lose_nothing(tmp_path):
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        check_nothing_is_lost(booking(saver), in_eight_threads(booking(saver), "a", shared=True))


def test_processes_racing_on_one_thread_id_lose_nothing(tmp_path):
    acknowledged = in_four_processes(tmp_path / "runs.db", shared=True)
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        check_nothing_is_lost(booking(saver), acknowledged)


def test_coroutines_racing_on_one_thread_id_lose_nothing(tmp_path):
    async def order(graph, name):
        while True:
            with suppress(ThreadConflictError):
                return await graph.aupdate_state(T, {"log": [name]}, as_node="book")

    async def race(graph):
        await asyncio.gather(*(order(graph, name) for name in "abcdefgh"))

    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        asyncio.run(race(booking(saver)))
        check_nothing_is_lost(booking(saver), list("abcdefgh"))


def test_four_processes_of_eight_threads_share_a_brand_new_file(tmp_path):
    acknowledged = in_four_processes(tmp_path / "runs.db", shared=False)
    assert len(acknowledged) == 4 * 8 * 9
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        logs = [booking(saver).get_state(thread(name)).values["log"] for name, _ in saver.logs()]
    assert sorted(entry for log in logs for entry in log) == sorted(acknowledged)


INTRUDERS = {
    "a run": lambda graph: graph.invoke({"log": ["second"]}, T),
    "a resume": lambda graph: graph.invoke(None, T),
    "an update": lambda graph: graph.update_state(T, {"log": ["second"]}, as_node="slow"),
    "a deletion": lambda graph: graph.checkpointer.delete_thread("t"),
}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("intruder", INTRUDERS)
def test_the_run_that_is_overtaken_gets_a_conflict_and_writes_nothing(intruder, nested, tmp_path):
    inside, release = threading.Event(), threading.Event()

    def slow(state):
        if inside.is_set():
            return {"log": ["prompt"]}
        inside.set()
        assert release.wait(30)
        return {"log": ["late"]}

    builder = chain(Log, slow=chain(Log, slow=slow).compile() if nested else slow)
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver, ThreadPoolExecutor(1) as pool:
        graph = builder.compile(checkpointer=saver)
        first = pool.submit(graph.invoke, {"log": ["first"]}, T)
        try:
            assert inside.wait(30)
            INTRUDERS[intruder](graph)
            left = list(saver.list(T))
        finally:
            release.set()
        with pytest.raises(ThreadConflictError, match="'t'"):
            first.result()
        assert list(saver.list(T)) == left


def test_of_two_answers_to_one_question_exactly_one_is_accepted(tmp_path):
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver, ThreadPoolExecutor(2) as pool:
        graph, together = chain(Log, ask=asks("pay?")).compile(checkpointer=saver), threading.Barrier(2)

        def answer(name, word):
            together.wait(30)
            with suppress(ThreadConflictError, UnknownInterruptError):
                return graph.invoke(Command(resume=word), thread(name))

        for name in range(20):
            graph.invoke({"log": []}, thread(name))
            (accepted,) = filter(None, pool.map(answer, [name] * 2, ["yes", "no"]))
            assert graph.get_state(thread(name)).values == accepted


def documents(saver):
    def find(state):
        return {"item": [state["item"], *(f"{state['item']} {n} " * 100 for n in range(20))]}

    return chain(Box, find=find).compile(saver)


def begin_again(saver, owner):
    saver.delete_thread("t")
    for turn in range(2):
        documents(saver).invoke({"item": f"{owner}{turn}"}, T)


def test_a_walk_never_shows_the_items_of_a_thread_that_has_taken_the_id():
    saver = InMemorySaver()
    begin_again(saver, "alice")
    walk, shown = documents(saver).get_state_history(T), []
    next(walk)
    begin_again(saver, "bobby")
    with pytest.raises(ThreadConflictError):
        shown.extend(walk)
    assert "bobby" not in str(shown)


def test_a_read_begins_again_if_another_thread_takes_the_id_meanwhile(monkeypatch):
    begin_again(saver := InMemorySaver(), "alice")
    read = saver.read

    def overtaken(thread, ns, start, *rest):
        if start.startswith("i/"):
            monkeypatch.undo()
            begin_again(saver, "bobby")
        return read(thread, ns, start, *rest)

    monkeypatch.setattr(saver, "read", overtaken)
    assert documents(saver).get_state(T) == documents(saver).get_state(T)
