import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context

import pytest

from durability.support import Log, T, abreast, asks, chain, says, thread
from run.support import PATIENCE
from stepgraph._effects.alarms import ALARMS
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from stepgraph.errors import (
    EmptyInputError,
    GraphDrained,
    StepgraphWarning,
    ThreadBusyError,
    ThreadConflictError,
    UnknownInterruptError,
)
from stepgraph.func import entrypoint, task
from stepgraph.runtime import RunControl
from stepgraph.types import Command, RetryPolicy
from threads.workers import OWNED, Held, Process, status, until

EMPTY = {"log": []}
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


def test_a_second_caller_is_rejected_before_any_node_runs(world):
    held, calls = Held(), []
    graph = world.compile(chain(Log, first=says("first", calls), held=held), **OWNED)
    with held.during(graph.invoke, EMPTY, T) as first:
        assert status(world.saver) == "running"
        for refused in (
            lambda: graph.invoke(EMPTY, T),
            lambda: graph.stream(None, T),
            lambda: graph.update_state(T, EMPTY),
        ):
            with pytest.raises(ThreadBusyError, match="'t' is busy"):
                refused()
        assert graph.get_state(T).next == ("held",)
    assert (first.result(), calls, status(world.saver)) == ({"log": ["first", "held"]}, ["first"], "finished")
    assert graph.invoke(EMPTY, T) == {"log": ["first", "held"] * 2}


@pytest.mark.parametrize("if_busy", ["reject", "wait", "interrupt"])
@pytest.mark.parametrize("by_id", [False, True])
def test_many_clicks_pay_once_and_answer_no_later_question(world, if_busy, by_id):
    pay = Held("paid")
    graph = world.compile(chain(Log, ask=asks("Pay?"), pay=pay, again=asks("Again?")), if_busy=if_busy)
    (question,) = graph.invoke(EMPTY, T)["__interrupt__"]
    click = Command(resume={question.id: "yes"} if by_id else "yes")
    with pay.during(graph.invoke, click, T) as first, pytest.raises((ThreadBusyError, UnknownInterruptError)):
        graph.invoke(click, T)
    assert (first.result()["log"], pay.calls) == (["yes", "paid"], 1)


def test_of_clicks_that_arrive_together_one_counts():
    arrived, paid = threading.Barrier(4), []

    class Together(InMemorySaver):
        def write(self, thread, ns, records, expect, head):
            if paid == ["ready"] and list(records) == ["lease"] and "!P" in expect:
                arrived.wait(PATIENCE)
            super().write(thread, ns, records, expect, head)

    store, builder = Together(), chain(Log, ask=asks("Pay?"), pay=says("paid", paid), again=asks("Again?"))
    builder.compile(store).invoke(EMPTY, T)
    paid.append("ready")
    graphs = [builder.compile(Process(store), if_busy="wait") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        clicks = [pool.submit(graph.invoke, Command(resume="yes"), T) for graph in graphs]
    assert sorted(type(click.exception()).__name__ for click in clicks) == ["NoneType", *["UnknownInterruptError"] * 3]
    assert (paid, graphs[0].get_state(T).next) == (["ready", "paid"], ("again",))


def test_waiting_callers_take_their_turns_in_order():
    async def main():
        go = asyncio.Event()

        async def slow(state):
            await go.wait()

        graph = chain(Log, slow=slow).compile(InMemorySaver(), if_busy="wait")
        runs = [asyncio.create_task(graph.ainvoke({"log": [number]}, T)) for number in range(20)]
        await asyncio.sleep(0.05)
        runs.pop(7).cancel()
        go.set()
        return await asyncio.gather(*runs)

    assert asyncio.run(main())[-1] == {"log": [number for number in range(20) if number != 7]}


def test_callers_in_several_processes_wait_and_lose_no_message(world):
    graphs = [chain(Log, "a").compile(Process(world.saver.target), if_busy="wait") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: graphs[number % 4].invoke({"log": [number]}, T), range(12)))
    log = graphs[0].get_state(T).values["log"]
    assert (sorted(log[::2]), log[1::2]) == (list(range(12)), ["a"] * 12)


def test_an_update_waits_for_the_run(world):
    held = Held()
    graph = world.compile(chain(Log, held=held), if_busy="wait")
    with ThreadPoolExecutor(1) as pool, held.during(graph.invoke, EMPTY, T):
        update = pool.submit(graph.update_state, T, {"log": ["edit"]})
        time.sleep(0.05)
        assert not update.done()
    assert graph.get_state(update.result()).values == {"log": ["held", "edit"]}


def test_a_caller_that_waits_can_be_drained():
    held, control = Held(), RunControl()
    graph = chain(Log, held=held).compile(InMemorySaver(), if_busy="wait")
    control.request_drain()
    with held.during(graph.invoke, EMPTY, T), pytest.raises(GraphDrained):
        graph.invoke(EMPTY, T, control=control)


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("depth", [0, 1])
def test_an_interrupting_run_cancels_the_first(elsewhere, depth):
    async def main():
        entered, store = asyncio.Event(), InMemorySaver()

        async def slow(state):
            if state["log"] == ["first"]:
                entered.set()
                await asyncio.sleep(10 * PATIENCE)

        builder = chain(Log, slow=chain(Log, slow=slow).compile() if depth else slow)
        graph = builder.compile(store, if_busy="interrupt", lease=0.6)
        first = asyncio.create_task(graph.ainvoke({"log": ["first"]}, T))
        await entered.wait()
        second = graph.copy({"checkpointer": Process(store)}) if elsewhere else graph
        assert (await second.ainvoke({"log": ["second"]}, T))["log"][:2] == ["first", "second"]
        with pytest.raises(ThreadConflictError, match="taken over thread 't'"):
            await asyncio.wait_for(first, PATIENCE)
        assert status(store) == "finished"

    asyncio.run(main())


def _in_a_workflow(held, later):
    @entrypoint()
    def workflow(state):
        held(state)
        return task(later)(state).result()

    return chain(Log, flow=workflow), {}


def _retried(held, later):
    def flaky(state):
        if held.calls:
            return later(state)
        held(state)
        raise ConnectionError

    builder = abreast(Log, flaky=flaky)
    return builder.set_node_defaults(retry_policy=RetryPolicy(initial_interval=0), error_handler=later), {}


FURTHER = {
    "the next step": lambda held, later: (chain(Log, held=held, later=later), {"durability": "exit"}),
    "a queued sibling": lambda held, later: (abreast(Log, a=held, b=later), {"durability": "exit"}),
    "a step of a subgraph": lambda held, later: (chain(Log, sub=chain(Log, a=held, b=later).compile(False)), {}),
    "a call": _in_a_workflow,
    "a retry or a handler": _retried,
}


@pytest.mark.parametrize("what", FURTHER)
def test_a_run_that_has_lost_its_lease_starts_no_further_task(world, what):
    held, calls = Held(), []
    builder, options = FURTHER[what](held, says("later", calls))
    graph = world.compile(builder, **OWNED)
    with held.during(graph.invoke, EMPTY, {**T, "max_concurrency": 1}, **options) as first:
        chain(Log, "other").compile(Process(world.saver.target)).invoke(EMPTY, T, if_busy="interrupt")
    assert isinstance(first.exception(), ThreadConflictError)
    assert (calls, status(world.saver)) == ([], "finished")


def test_a_lease_is_renewed_while_a_node_blocks_the_event_loop():
    renewals = []
    process = Process(InMemorySaver(), lambda ns, records: renewals.extend(key for key in records if key == "lease"))

    async def blocks(state):
        until(lambda: len(renewals) > 4 and status(process.store) == "running")

    assert asyncio.run(chain(Log, blocks=blocks).compile(process, **OWNED, lease=0.3).ainvoke(EMPTY, T)) == EMPTY
    count = len(renewals)
    time.sleep(0.25)
    assert len(renewals) == count


def test_a_run_without_the_option_writes_no_lease_and_nothing_more():
    writes = []
    process = Process(InMemorySaver(), lambda ns, records: writes.append(list(records)))
    graph = chain(Log, "a", ask=asks("?")).compile(process)
    graph.invoke(EMPTY, T)
    graph.invoke(Command(resume=1), T)
    assert len(writes) == 5 and not any("lease" in keys for keys in writes)


def test_a_refused_call_leaves_the_thread_as_it_was(world):
    graph = world.compile(chain(Log, ask=asks("?")), **OWNED)
    for value, error in (
        (None, EmptyInputError),
        (Command(resume=1), UnknownInterruptError),
        ({"log": lambda: 0}, TypeError),
    ):
        with pytest.raises(error):
            graph.invoke(value, thread("new"))
    graph.invoke(EMPTY, T)
    with pytest.raises(UnknownInterruptError):
        graph.invoke(Command(resume={"0" * 32: 1}), T)
    assert [(one.thread_id, one.status) for one in world.saver.threads(status="paused")] == [("t", "paused")]
    assert len(world.saver.threads()) == 1
    assert graph.invoke(Command(resume=1), T) == {"log": [1]}


def test_a_run_that_is_cut_short_frees_its_thread_at_once():
    saver = InMemorySaver()
    graph = chain(Log, "a", "b", "c").compile(saver, **OWNED)
    for _ in graph.stream(EMPTY, T):
        break
    assert status(saver) == "stalled"
    assert graph.invoke(None, T) == {"log": ["a", "b", "c"]}


def test_a_cancel_at_any_write_frees_the_thread():
    async def main(moment):
        class Cancelling(InMemorySaver):
            writes = 0

            async def awrite(self, *arguments):
                self.write(*arguments)
                self.writes += 1
                if self.writes == moment:
                    run.cancel()
                await asyncio.sleep(0)

        graph = chain(Log, "a", "b").compile(Cancelling(), **OWNED)
        run = asyncio.create_task(graph.ainvoke(EMPTY, T))
        with pytest.raises(asyncio.CancelledError):
            await run
        assert (await graph.ainvoke(EMPTY, T))["log"][-2:] == ["a", "b"]

    for moment in range(1, 5):
        asyncio.run(main(moment))


@pytest.mark.parametrize("mode", ["updates", "values", ["updates", "custom"]])
def test_a_reader_that_is_shown_the_only_question_can_answer_it_at_once(mode):
    graph, results = chain(Log, ask=asks("?")).compile(InMemorySaver(), **OWNED), []
    for chunk in graph.stream(EMPTY, T, stream_mode=mode):
        if "__interrupt__" in (chunk[1] if isinstance(mode, list) else chunk):
            results.append(graph.invoke(Command(resume="yes"), T))
    assert results == [{"log": ["yes"]}]


def test_a_node_cannot_wait_for_its_own_run():
    graph = chain(Log, edit=lambda state: graph.update_state(T, EMPTY)).compile(InMemorySaver(), if_busy="wait")
    with pytest.raises(ThreadBusyError, match="the very run"):
        graph.invoke(EMPTY, T)


def test_pruning_passes_over_a_running_thread_and_a_copy_is_free(world):
    held = Held()
    graph = world.compile(chain(Log, "a", held=held), **OWNED)
    with held.during(graph.invoke, EMPTY, T) as run:
        with pytest.warns(StepgraphWarning, match="'t' was not pruned"):
            world.saver.prune(["t"])
        world.saver.copy_thread("t", "copy")
        assert status(world.saver, "copy") == "unfinished"
    assert run.result() == graph.invoke(None, thread("copy")) == {"log": ["a", "held"]}


def test_an_entrypoint_takes_the_options():
    held = Held()
    workflow = entrypoint(InMemorySaver(), **OWNED, lease=5)(lambda state: held(state))
    with held.during(workflow.invoke, EMPTY, T), pytest.raises(ThreadBusyError):
        workflow.invoke(EMPTY, T)
    assert workflow.checkpointer.threads()[0].graph == "support"


@pytest.mark.parametrize(
    "options", [{"if_busy": "queue"}, {"if_busy": True}, {"lease": 0}, {"lease": float("nan")}, {"lease": "30"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        chain(Log, "a").compile(InMemorySaver(), **options)


def test_if_busy_warns_where_it_can_do_nothing():
    with pytest.warns(StepgraphWarning, match="without a checkpointer"):
        chain(Log, "a").compile(if_busy="wait").invoke(EMPTY)
    outer = chain(Log, inner=chain(Log, "a").compile(if_busy="wait"))
    with pytest.warns(StepgraphWarning, match="in a subgraph"):
        outer.compile(InMemorySaver()).invoke(EMPTY, T)
    assert outer.compile(InMemorySaver(), if_busy="reject").invoke(EMPTY, T) == {"log": ["a"]}


def test_a_caller_does_not_wait_for_a_stream_that_it_has_open_itself():
    graph = chain(Log, "a", "b").compile(InMemorySaver(), if_busy="wait")

    async def in_the_loop():
        async for _ in graph.astream(EMPTY, T):
            with pytest.raises(ThreadBusyError, match="itself has open"):
                await graph.aupdate_state(T, {"log": ["edit"]})
            beside = asyncio.create_task(graph.ainvoke({"log": ["beside"]}, T))
            break
        return await beside

    assert asyncio.run(asyncio.wait_for(in_the_loop(), PATIENCE))["log"][-3:] == ["beside", "a", "b"]
    with closing(graph.stream(EMPTY, T)) as chunks, ThreadPoolExecutor(1) as pool:
        next(chunks)
        with pytest.raises(ThreadBusyError, match="itself has open"):
            graph.invoke(EMPTY, T)
        beside = pool.submit(copy_context().run, graph.invoke, {"log": ["beside"]}, T)
        chunks.close()
    assert beside.result()["log"][-3:] == ["beside", "a", "b"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_saver_closes_only_after_the_last_save_of_a_stream_that_was_left(tmp_path, durability):
    async def request():
        async with AsyncSqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
            async for _ in chain(Log, "a", "b").compile(saver, **OWNED).astream(EMPTY, T, durability=durability):
                break
        async with AsyncSqliteSaver.from_conn_string(tmp_path / "runs.db") as saver:
            return await chain(Log, "a", "b").compile(saver, **OWNED).ainvoke(None, T)

    assert asyncio.run(request()) == {"log": ["a", "b"]}


def test_many_alarms_share_a_few_threads():
    callers, count = [], 1000
    for _ in range(count):
        ALARMS.set(lambda: callers.append(threading.current_thread()), 0.05)
    until(lambda: len(callers) == count)
    assert len({*callers}) < count / 4


def test_alarms_that_are_stuck_do_not_hold_up_another():
    freed, threads, before = threading.Event(), [], threading.active_count()
    for _ in range(600):
        ALARMS.set(lambda: freed.wait(2 * PATIENCE), 0)
    ALARMS.set(lambda: threads.append(threading.active_count()) or freed.set(), 0.01)
    assert freed.wait(PATIENCE)
    assert threads[0] - before < 700
