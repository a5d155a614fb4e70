"""A list that grows in a local variable is shared by the ``@task`` and subgraph calls that it passes through."""

import asyncio
import random
import threading
import tracemalloc
from contextlib import suppress

import pytest

from browser.graphs import traced
from durability.support import Box, Calls, Log, T, chain, thread
from durability.test_growth import noise, size_of
from durability.test_handovers import Counted, FiveMethods
from golden.files import golden
from stepgraph._storage.formats.frames import unframe_pack
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError
from stepgraph.func import entrypoint, task
from stepgraph.types import Command, RetryPolicy, interrupt


def said(count, size=300):
    return [noise(n, size) for n in range(count)]


def longer(log, size=300):
    return [*log, noise(len(log), size)]


AGENT = chain(Log, reply=lambda state: {"log": longer(state["log"])[-1:]}).compile()
echo = task(lambda value: value, name="echo")
ask_agent = task(lambda log: AGENT.invoke({"log": log})["log"], name="ask_agent")


def prompted(log):
    return [one for message in log for one in ({"role": "user", "content": "Please go on."}, message)]


def twice_with_a_count(log):
    result = echo({"log": longer(log), "turn": len(log)}).result()
    return echo(result).result()["log"]


TURNS = {
    "a task": lambda log: echo(longer(log)).result(),
    "a subgraph": lambda log: AGENT.invoke({"log": log})["log"],
    "a subgraph in a task": lambda log: ask_agent(log).result(),
    "long messages": lambda log: echo(longer(log, 5000)).result(),
    "beside a report": lambda log: echo((longer(log), noise(f"report {len(log)}", 5000))).result()[0],
    "beside another list": lambda log: echo([longer(log), [one[::-1] for one in log]]).result()[0],
    "with a repeated prompt": lambda log: echo(prompted(longer(log))).result()[1::2],
    "a subgraph with a repeated prompt": lambda log: AGENT.invoke({"log": prompted(log)}) and longer(log),
    "twice with a count": twice_with_a_count,
}


def conversation(saver, turn, pause_every=None, **options):
    @entrypoint(checkpointer=saver, **options)
    def flow(turns):
        log = []
        for number in range(1, turns + 1):
            log = turn(log)
            if pause_every and number % pause_every == 0:
                interrupt(number)
        return log

    return flow


def finish(flow, value, config=T, **options):
    result = flow.invoke(value, config, **options)
    while isinstance(result, dict):
        result = flow.invoke(Command(resume="on"), config, **options)
    return result


def shared_packs(saver):
    return [key for key, _ in saver.read("t", "", "i/s", "i/t", None)]


@pytest.mark.parametrize("name", TURNS)
def test_ten_times_the_turns_take_at_most_eleven_times_the_room(name):
    sizes = []
    for turns in (20, 200):
        log = finish(conversation(saver := InMemorySaver(), TURNS[name]), turns)
        assert log == said(turns, len(log[0]))
        sizes.append(size_of(saver))
    assert sizes[1] <= 11 * sizes[0]


@pytest.mark.parametrize("name", ["a task", "a subgraph", "a subgraph in a task", "long messages"])
def test_each_resume_goes_on_in_the_same_lane(name):
    log = finish(conversation(saver := InMemorySaver(), TURNS[name], pause_every=1), 30)
    assert log == said(30, len(log[0]))
    assert len({key.split("/")[1] for key in shared_packs(saver)}) == 1
    assert sum(len(data) for _, data in saver.read("t", "", "i/s", "i/t", None)) < 1.2 * sum(map(len, log))


@pytest.mark.parametrize("saver_class", [InMemorySaver, FiveMethods])
@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("name", TURNS)
def test_every_result_comes_back(name, durability, saver_class):
    flow = conversation(saver := saver_class(), TURNS[name], pause_every=9)
    log = finish(flow, 20, durability=durability)
    assert log == said(20, len(log[0]))
    writes = [value for one in saver.list(T) for _, channel, value in one.pending_writes if channel == "__return__"]
    assert writes or name.startswith("a subgraph")
    assert all(repr(log[0]) in repr(value) for value in writes)


class CountedFiveMethods(Counted):
    def write(self, thread, ns, records, expect, head):
        super().write(thread, ns, records, expect, head)


@pytest.mark.parametrize("saver_class", [Counted, CountedFiveMethods])
@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("name", ["a task", "a subgraph in a task"])
def test_it_goes_on_whichever_write_fails(name, after, saver_class):
    finish(conversation(whole := saver_class(), TURNS[name], pause_every=4), 9)
    assert shared_packs(whole)
    for failing in range(2, whole.writes):
        saver = saver_class()
        saver.failing, saver.after = failing, after
        with pytest.raises(StorageError, match="disk is full"):
            finish(flow := conversation(saver, TURNS[name], pause_every=4), 9)
        list(saver.list(T))  # no record refers to an item that is not there
        assert finish(flow, None) == said(9)


def test_a_call_takes_along_the_packs_of_one_that_is_not_stored_yet():
    class Slow(InMemorySaver):
        held, overtaken = threading.Event(), threading.Event()

        def write(self, thread, ns, records, expect, head, others=None):
            if any(key.startswith("i/s") for key in records) and not self.held.is_set():
                self.held.set()
                assert self.overtaken.wait(60)
                raise StorageError("The disk is full.")
            super().write(thread, ns, records, expect, head, others)

    @entrypoint(checkpointer=(saver := Slow()))
    def flow(count):
        echo(log := said(count)).result(), echo(log)
        assert saver.held.wait(60)
        echo(log).result()
        saver.overtaken.set()

    with pytest.raises(StorageError, match="disk is full"):
        flow.invoke(10, T)
    results = [value for _, channel, value in saver.get_tuple(T).pending_writes if channel == "__return__"]
    assert results == [said(10)] * 2


@pytest.mark.parametrize("upkeep", ["prune", "copy", "fork", "trace"])
@pytest.mark.parametrize("name", ["a task", "a subgraph", "long messages"])
def test_a_paused_conversation_outlasts_upkeep(name, upkeep):
    flow, config = conversation(saver := InMemorySaver(), TURNS[name], pause_every=10), T
    flow.invoke(25, T)
    if upkeep == "prune":
        saver.prune(["t"])
    elif upkeep == "copy":
        saver.copy_thread("t", "copy"), saver.delete_thread("t")
        config = thread("copy")
    elif upkeep == "fork":
        config = flow.get_state(T).config
        finish(flow, Command(resume="on"))
    else:
        assert traced(flow, T)["scopes"]
    log = finish(flow, Command(resume="another"), config)
    assert log == said(25, len(log[0]))


def test_pruning_drops_the_lanes_of_a_finished_workflow():
    finish(flow := conversation(saver := InMemorySaver(), TURNS["a subgraph in a task"]), 30)
    assert shared_packs(saver)
    saver.prune(["t"])
    assert not shared_packs(saver)
    assert flow.get_state(T).values == said(30)


@pytest.mark.parametrize("cut_short", [False, True])
@pytest.mark.parametrize("lane", ["r", "s"])
def test_the_numbers_of_a_lost_pack_are_not_used_again(lane, cut_short):
    """A call that is new in the resume comes first, and must not give its items to the one that lost its own."""

    @task
    def fetch(name):
        if name == "new" and not resumed:
            raise KeyError(name)
        return noise(name, 5000) if lane == "r" else said(3, 1500) + [noise(name, 1500)] * (name != "first")

    @entrypoint(checkpointer=(saver := InMemorySaver()))
    def flow(repeats):
        for name in sorted(["first", "new", "the last"] * repeats):
            with suppress(KeyError):
                fetch(name).result()
        interrupt("on?")

    resumed = False
    flow.invoke(1 if lane == "r" else 2, T)
    marks = [key for key, items in packs(saver, lane) if not items]
    lose(saver, next(key for key, items in packs(saver, lane) if items), *(marks if cut_short else ()))
    resumed = True
    with pytest.raises(StorageError, match="missing some of its items"):
        flow.invoke(None, T)


def lose(saver, *keys):
    saver.write("t", "", dict.fromkeys(keys), saver.head("t"), saver.head("t"))


def packs(saver, kind):
    """Those in lanes of that kind, last first."""
    return [(key, unframe_pack("", key, data)[1]) for key, data in saver.read("t", "", f"i/{kind}", f"i/{kind}~", None)]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("name", ["a task", "long messages"])
def test_a_lost_pack_ends_the_run_and_no_call_is_made_again(name, asynchronous):
    turns = []

    def turn(log):
        with suppress(StorageError):
            return TURNS[name](log)
        turns.append(log)
        return log

    flow = conversation(saver := InMemorySaver(), turn, pause_every=10, retry_policy=RetryPolicy(0, retry_on=Exception))
    flow.invoke(12, T)
    lose(saver, next(key for key, items in packs(saver, "s") if items))
    with pytest.raises(StorageError, match="missing some of its items"):
        Calls(flow, asynchronous).invoke(Command(resume="on"), T)
    assert bool(turns) is not asynchronous  # an async run reads before its node runs


@pytest.mark.parametrize("seed", range(12))
def test_parallel_calls_get_back_what_they_returned(seed):
    def edited(log, chance):
        at, new = chance.randrange(len(log) + 1), chance.randbytes(chance.choice([30, 300, 3000]))
        return chance.choice([[*log, new]] * 4 + [log[1:], [*log[:at], new, *log[at + 1 :]], log + log[:2]])

    @task
    async def hand_back(log, by_graph):
        return (await graph.ainvoke({"item": log}))["item"] if by_graph else log

    async def branch(log, chance):
        for _ in range(5):
            log = edited(log, chance)
            await asyncio.sleep(0)
            assert await hand_back(log, chance.random() < 0.3) == log
        return log

    @entrypoint(checkpointer=(saver := InMemorySaver()))
    async def flow(_):
        log = said(5)
        for turn in range(4):
            log, *_ = await asyncio.gather(*(branch(log, random.Random(f"{seed} {turn} {n % 2}")) for n in range(3)))
            interrupt(turn)
        return "done"

    graph, value = chain(Box, idle=lambda state: None).compile(), 1
    while Calls(flow, True).invoke(value, T) != "done":
        value = Command(resume="on")
        assert shared_packs(saver)
        if seed % 2:
            saver.prune(["t"])


@pytest.mark.parametrize("reading", ["a resume", "get_state", "the history"])
def test_reading_a_long_workflow_does_not_hold_its_results(reading, tmp_path):
    page = task(lambda n: noise(n, 100_000), name="page")
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:

        @entrypoint(checkpointer=saver)
        def flow(count):
            right = sum(page(n).result() == noise(n, 100_000) for n in range(count))
            return interrupt(right) + right

        flow.invoke(200, T)
        tracemalloc.start()
        try:
            if reading == "a resume":
                assert flow.invoke(Command(resume=1), T) == 201
            else:
                state = flow.get_state(T) if reading == "get_state" else next(flow.get_state_history(T))
                assert state.interrupts[0].value == 200
            assert tracemalloc.get_traced_memory()[1] < 200 * 100_000 / 4
        finally:
            tracemalloc.stop()


class Reading(InMemorySaver):
    reads = 0

    def read(self, thread, ns, start, stop, limit):
        self.reads += start.startswith("i/")
        return super().read(thread, ns, start, stop, limit)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    "turn", [TURNS["a task"], lambda log: echo(noise(len(log), 5000)).result() and longer(log)], ids=["list", "pages"]
)
def test_a_resume_reads_the_results_in_a_few_ranges(turn, asynchronous):
    flow = Calls(conversation(saver := Reading(), turn, pause_every=20), asynchronous)
    result = flow.invoke(200, T)
    while isinstance(result, dict):
        saver.reads = 0
        result = flow.invoke(Command(resume="on"), T)
    assert result == said(200)
    assert 0 < saver.reads < 15


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_finished_call_is_done_at_once_on_a_resume(asynchronous):
    """Otherwise the order in which a workflow acts on its results would depend on their sizes."""

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        futures = [echo(noise(0, 100_000)), echo(said(20)), echo(said(21)), echo("short")]
        done = [future.done() for future in futures]
        return interrupt([len(future.result()) for future in futures]) and done

    Calls(flow, asynchronous).invoke(1, T)
    assert Calls(flow, asynchronous).invoke(Command(resume="on"), T) == [True] * 4


def test_an_async_resume_takes_the_branch_that_a_race_took_however_much_is_stored():
    @task
    async def offer(name, size):
        if name == "backup":
            await chosen.wait()
        return [name, noise(name, size)]

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(_):
        for n in range(60):
            await offer(n, 100_000)
        backup, primary = offer("backup", 2_000_000), offer("primary", 2_000_000)
        await asyncio.wait([backup, primary], return_when=asyncio.FIRST_COMPLETED)
        name = (primary if primary.done() else backup).result()[0]
        chosen.set()
        return interrupt(name) and name

    chosen = asyncio.Event()
    assert asyncio.run(flow.ainvoke(1, T))["__interrupt__"][0].value == "primary"
    assert asyncio.run(flow.ainvoke(Command(resume="yes"), T)) == "primary"


def test_a_sync_subgraph_of_an_async_run_has_read_its_results_when_its_node_starts():
    """The node may hand its calls to the event loop, where a read would block."""

    def node(state):
        before = saver.reads
        return {"log": [len(echo(noise(0, 5000)).result()), saver.reads - before, interrupt("on?")]}

    inner = chain(Log, node=node).compile()
    graph = Calls(chain(Log, outer=lambda state: inner.invoke(state)).compile(saver := Reading()), True)
    graph.invoke({"log": []}, T)
    assert graph.invoke(Command(resume="on"), T) == {"log": [5000, 0, "on"]}


def test_many_long_lists_can_take_turns():
    @entrypoint(checkpointer=(saver := InMemorySaver()))
    def flow(rounds):
        logs = [[noise(f"{which} {n}", 3000) for n in range(100)] for which in range(16)]
        for _ in range(rounds):
            logs = [echo(longer(log)).result() for log in logs]

    flow.invoke(6, T)
    assert size_of(saver) < 2.2 * 16 * 100 * 3000


def test_a_long_item_that_repeats_in_a_result_is_stored_once_in_each_lane():
    @entrypoint(checkpointer=(saver := InMemorySaver()))
    def flow(_):
        pages = [noise(0, 600_000), "and then the same page again" * 2] * 5 + [noise(1)]
        assert [echo(pages).result() for _ in range(3)] == [pages] * 3
        return interrupt("on?")

    assert finish(flow, 1) == "on"
    assert size_of(saver) < 2.1 * 600_000


def test_a_stored_thread_that_shares_goes_on(tmp_path):
    """``conversation`` wrote the file, up to its pause at turn 10 of 15."""
    (tmp_path / "runs.db").write_bytes(golden("format-2-shared.db.xz"))
    with SqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
        assert shared_packs(saver)
        assert finish(conversation(saver, TURNS["a subgraph in a task"], 10), Command(resume="on")) == said(15)
