"""Coroutines and threads of one node keep their own results, and a run is a good citizen of its event loop."""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress
from datetime import date
from decimal import Decimal
from http import HTTPMethod
from itertools import count, cycle, product
from pathlib import Path
from unittest.mock import MagicMock
from uuid import UUID

import attrs
import numpy
import pytest

from run.support import EMPTY, PATIENCE, THREAD, Tapped, asked, line, logs, nested, turns
from stepgraph._effects import abandoned
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.func import task
from stepgraph.graph import START
from stepgraph.types import Command, Send, interrupt

NAMES = ["ash", "elm", "oak"]
needs_eager_tasks = pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks are new in 3.12")


async def gathered(work, names):
    return await asyncio.gather(*map(work, names))


async def grouped(work, names):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work(name)) for name in names]
    return [one.result() for one in tasks]


async def as_completed(work, names):
    return sorted([await one for one in asyncio.as_completed([work(name) for name in names])])


async def as_completed_methods(work, names):
    class Worker:
        def __init__(self, name):
            self.name = name

        async def run(self):
            return await work(self.name)

    return await as_completed(lambda name: Worker(name).run(), names)


async def as_completed_wrappers(work, names):
    async def wrapper(*args, **options):
        return await work(*args, **options)

    return await as_completed(wrapper, names)


async def in_two_levels(work, names):
    return [one for part in await asyncio.gather(gathered(work, names[:1]), grouped(work, names[1:])) for one in part]


async def by_closure(work, names):
    def bound(name):
        async def run():
            return await work(name)

        return run()

    return await asyncio.gather(*map(bound, names))


def by_task(record):
    return task(name="record")(record)


def by_subgraph(record):
    graph = line(lambda state: {"log": [record(state["log"][0])]}).compile()

    async def request(name):
        return (await graph.ainvoke({"log": [name]}))["log"][-1]

    return request


def by_thread(record):
    return lambda name: asyncio.to_thread(lambda: by_task(record)(name).result())


def survey(start, way, order, done, stamp=""):
    """Coroutines make two requests each, in ``order``, and then the node pauses."""
    request = way(lambda name: done.append(name) or name[:3])

    async def node(state):
        gates = {name: asyncio.Event() for name in order}
        gates[order[0]].set()

        async def work(name):
            await gates[name[:3]].wait()
            found = [name[:3], await request(name), await request(name)]
            for following in order[order.index(name[:3]) + 1 :][:1]:
                gates[following].set()
            return found

        found = await start(work, [name + stamp for name in NAMES])
        interrupt("Publish?")
        return {"log": found}

    return line(node)


IN_ORDER = [gathered, grouped, in_two_levels, by_closure]
IN_NO_ORDER = [as_completed, as_completed_methods, as_completed_wrappers]


@pytest.mark.parametrize(
    ("start", "way", "stamp"),
    [
        *product(IN_ORDER + IN_NO_ORDER, [by_task, by_subgraph, by_thread], [""]),
        *product(IN_ORDER, [by_task, by_subgraph, by_thread], [" with changed arguments"]),
    ],
)
def test_coroutines_find_their_own_results_in_any_order(executor, start, way, stamp):
    saver, done = InMemorySaver(), []
    asyncio.run(survey(start, way, NAMES, done).compile(saver, executor=executor).ainvoke(EMPTY, THREAD))
    graph = survey(start, way, NAMES[::-1], done, stamp).compile(saver, executor=executor)
    assert asyncio.run(graph.ainvoke(Command(resume="yes"), THREAD)) == {"log": [[name] * 3 for name in NAMES]}
    assert sorted(done) == sorted(NAMES * 2)


def test_threads_that_make_equal_calls_find_the_results_of_their_own_coroutines():
    order, numbers = list(NAMES), count()
    draw = task(name="draw")(lambda: next(numbers))

    async def node(state):
        gates = [asyncio.Event() for _ in range(4)]
        gates[0].set()

        async def work(name):
            await gates[order.index(name)].wait()
            number = await asyncio.to_thread(lambda: draw().result())
            gates[order.index(name) + 1].set()
            return number

        return {"log": [*await gathered(work, NAMES), interrupt("?")]}

    graph = line(node).compile(InMemorySaver())
    asyncio.run(graph.ainvoke(EMPTY, THREAD))
    order.reverse()
    assert asyncio.run(graph.ainvoke(Command(resume="ok"), THREAD)) == {"log": [0, 1, 2, "ok"]}


def survey_on_disk(path, resume):
    import stepgraph

    done = []
    with stepgraph.checkpointer(f"sqlite:///{path}") as saver:
        graph = nested(survey(in_two_levels, by_subgraph, NAMES[:: -1 if resume else 1], done), 1).compile(saver)
        return asyncio.run(graph.ainvoke(Command(resume="yes") if resume else EMPTY, THREAD))["log"], done


def test_coroutines_find_their_own_results_in_a_new_process(tmp_path):
    survey_on_disk(tmp_path / "runs.db", resume=False)
    code = "import json, sys, run.test_coroutines as t; print(json.dumps(t.survey_on_disk(sys.argv[1], True)))"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "runs.db"], cwd=Path(__file__).parents[1])
    assert json.loads(printed) == [[[name] * 3 for name in NAMES], []]


@pytest.mark.parametrize("start", IN_ORDER)
@pytest.mark.parametrize("way", [None, by_task, by_subgraph], ids=["directly", "in a task", "in a subgraph"])
def test_each_coroutine_gets_the_answer_to_its_own_question(executor, start, way):
    order = list(NAMES)

    async def directly(name):
        return interrupt(name)

    async def work(name):
        await turns(5 * order.index(name))
        return [name, await (way(interrupt) if way else directly)(name)]

    async def node(state):
        return {"log": await start(work, NAMES)}

    graph = line(node).compile(InMemorySaver(), executor=executor)
    result = asyncio.run(graph.ainvoke(EMPTY, THREAD))
    for _ in NAMES:
        order.append(order.pop(0))
        question = result["__interrupt__"][0]
        result = asyncio.run(graph.ainvoke(Command(resume={question.id: question.value.upper()}), THREAD))
    assert result == {"log": [[name, name.upper()] for name in NAMES]}


def test_a_subgraph_inside_a_task_finishes_though_its_sibling_pauses():
    done = []

    async def confirm(state):
        answer = interrupt(state["log"][0])
        await turns()
        done.append(answer)

    @task
    async def consult(name):
        await line(confirm).compile().ainvoke({"log": [name]})

    async def node(state):
        await gathered(consult, NAMES)

    graph = line(node).compile(InMemorySaver())
    questions = asyncio.run(graph.ainvoke(EMPTY, THREAD))["__interrupt__"]
    for question in questions:
        asyncio.run(graph.ainvoke(Command(resume={question.id: question.value}), THREAD))
    assert done == NAMES


@pytest.mark.parametrize("start", [gathered, by_closure])
@pytest.mark.parametrize("first", NAMES)
def test_questions_come_in_the_order_of_their_calls_whichever_is_asked_first(start, first):
    @task
    async def consult(name):
        await turns(0 if name == first else 20)
        interrupt(name)

    async def node(state):
        await start(consult, NAMES)

    assert asked(asyncio.run(line(node).compile(InMemorySaver()).ainvoke(EMPTY, THREAD))) == NAMES


def test_a_failure_beside_a_question_in_a_task_group_is_a_failure():
    async def work(name):
        if name == "elm":
            raise LookupError(name)
        interrupt(name)

    async def node(state):
        await grouped(work, NAMES)

    with pytest.raises(ExceptionGroup) as caught:
        asyncio.run(line(node).compile(InMemorySaver()).ainvoke(EMPTY, THREAD))
    assert caught.value.subgroup(LookupError)


def test_the_loops_own_task_factory_is_used_during_a_run_and_is_back_after_it():
    made = []

    def factory(loop, coroutine, **options):
        made.append(coroutine.__name__)
        return asyncio.Task(coroutine, loop=loop, **options)

    async def node(state):
        await asyncio.create_task(turns())

    async def main():
        asyncio.get_running_loop().set_task_factory(factory)
        graph = line(node).compile(InMemorySaver())
        await asyncio.gather(*(graph.ainvoke(EMPTY, {"thread_id": name}) for name in NAMES))
        assert asyncio.get_running_loop().get_task_factory() is factory

    asyncio.run(main())
    assert made.count("turns") == len(NAMES)


@needs_eager_tasks
@pytest.mark.parametrize("way", [by_task, by_subgraph])
@pytest.mark.parametrize("start", [gathered, in_two_levels])
def test_eager_coroutines_find_their_own_results(start, way):
    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        saver, done = Tapped(), []
        await survey(start, way, NAMES, done).compile(saver).ainvoke(EMPTY, THREAD)
        graph = survey(start, way, NAMES[::-1], done).compile(saver)
        return await graph.ainvoke(Command(resume="yes"), THREAD), len(done)

    assert asyncio.run(main()) == ({"log": [[name] * 3 for name in NAMES]}, 6)


@needs_eager_tasks
def test_a_wide_step_of_eager_tasks_does_not_overflow_the_stack():
    @task
    async def echo(number):
        return number

    async def work(number):
        return {"log": [await echo(number)]}

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        builder = line(lambda state: [Send("work", number) for number in range(600)]).add_node(work)
        return await builder.compile(InMemorySaver()).ainvoke(EMPTY, THREAD)

    assert asyncio.run(main()) == {"log": list(range(600))}


async def catch_own_cancel(state):
    """As libraries written before ``Task.uncancel`` do."""
    asyncio.current_task().cancel()
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(PATIENCE)


async def time_out_a_wait(state):
    with suppress(TimeoutError):
        async with asyncio.timeout(0):
            await asyncio.sleep(PATIENCE)


def test_a_run_can_be_cancelled_after_a_timeout_inside_its_node():
    async def main():
        async def node(state):
            await time_out_a_wait(state)
            asyncio.get_running_loop().call_soon(running.cancel)
            await asyncio.sleep(PATIENCE)

        running = asyncio.create_task(line(node).compile().ainvoke(EMPTY))
        await asyncio.wait([running])
        return running.cancelled()

    assert asyncio.run(main())


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize("first", [catch_own_cancel, time_out_a_wait])
def test_a_cancel_that_a_node_caught_does_not_confuse_the_callers_timeout(depth, first):
    async def main():
        async def expire(state):
            limit.reschedule(0)
            await asyncio.sleep(PATIENCE)

        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit:
                await nested(line(first, expire), depth).compile(Tapped()).ainvoke(EMPTY, THREAD)
        assert asyncio.current_task().cancelling() == 0

    asyncio.run(main())


def test_a_run_can_be_made_while_its_caller_cleans_up_after_a_cancel():
    async def main():
        await catch_own_cancel(None)
        result = await line(logs(lambda: "cleaned")).compile(Tapped()).ainvoke(EMPTY, THREAD)
        return result, asyncio.current_task().cancelling()

    assert asyncio.run(main()) == ({"log": ["cleaned"]}, 1)


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize("streamed", [False, True])
def test_an_anyio_scope_cancels_a_run_and_lets_it_save(durability, depth, streamed):
    anyio, ran = pytest.importorskip("anyio"), []

    async def main():
        async def leave(state):
            if not scope.cancel_called:
                scope.cancel()
                await asyncio.sleep(PATIENCE)

        graph = line(lambda state: ran.append(1), nested(line(leave), depth - 1).compile() if depth else leave)
        graph = graph.compile(Tapped())
        with anyio.CancelScope() as scope:
            if streamed:
                [chunk async for chunk in graph.astream(EMPTY, THREAD, stream_mode="custom", durability=durability)]
            else:
                await graph.ainvoke(EMPTY, THREAD, durability=durability)
        assert scope.cancelled_caught and asyncio.current_task().cancelling() == 0
        return await graph.ainvoke(None, THREAD)

    assert (asyncio.run(main()), ran) == (EMPTY, [1])


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("then", ["resume", "stream", "state", "history", "update"])
def test_a_thread_is_usable_straight_after_breaking_out_of_its_stream(durability, then):
    async def main():
        left = asyncio.Event()

        async def sibling(state):
            await left.wait()
            return {"log": ["sibling"]}

        graph = line(logs(lambda: interrupt("?"))).add_node(sibling).add_edge(START, "sibling").compile(Tapped())
        async for chunk in graph.astream(EMPTY, THREAD, durability=durability):
            assert asked(chunk) == ["?"]
            break
        left.set()
        if then == "state":
            assert (await graph.aget_state(THREAD)).interrupts
        elif then == "history":
            assert (await anext(graph.aget_state_history(THREAD))).interrupts
        elif then == "update":
            await graph.aupdate_state(THREAD, None, START)
            await graph.ainvoke(None, THREAD)
        elif then == "stream":
            return [state async for state in graph.astream(Command(resume="yes"), THREAD, stream_mode="values")][-1]
        return await graph.ainvoke(Command(resume="yes"), THREAD)

    assert asyncio.run(main()) == {"log": ["yes", "sibling"]}


@pytest.mark.parametrize("then", ["delete", "prune", "copy", "get", "list"])
def test_a_savers_async_methods_wait_for_a_stream_that_was_left_too(then):
    async def main():
        saver, thread = Tapped(), THREAD["configurable"]["thread_id"]
        async for _ in (
            line(logs(lambda: "a"), logs(lambda: "b")).compile(saver).astream(EMPTY, THREAD, durability="exit")
        ):
            break
        if then == "get":
            assert await saver.aget_tuple(THREAD)
        elif then == "list":
            assert [one async for one in saver.alist(THREAD)]
        elif then == "copy":
            await saver.acopy_thread(thread, "copy")
            assert saver.head("copy")
        else:
            await (saver.adelete_thread(thread) if then == "delete" else saver.aprune([thread], strategy="delete"))
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, asyncio.sleep(0.01))
            assert saver.head(thread) is None

    asyncio.run(main())


@pytest.mark.parametrize("through", ["graph", "saver"])
def test_a_node_of_a_stream_that_was_left_may_read_its_thread_as_it_cleans_up(through):
    found = []

    async def node(state, writer):
        try:
            writer("started")
            await asyncio.sleep(PATIENCE)
        finally:
            read = graph.aget_state if through == "graph" else graph.checkpointer.aget_tuple
            found.append(await asyncio.wait_for(read(THREAD), PATIENCE / 3))

    async def main():
        async for _ in graph.astream(EMPTY, THREAD, stream_mode="custom"):
            break
        await graph.aget_state(THREAD)

    graph = line(node).compile(Tapped())
    asyncio.run(main())
    assert len(found) == 1


def test_asking_a_saver_that_never_waits_still_lets_other_tasks_run():
    async def main():
        graph = line(logs(lambda: "a")).compile(InMemorySaver())
        ran = asyncio.ensure_future(asyncio.sleep(0))
        await graph.aget_state(THREAD)
        await graph.aget_state(THREAD)
        return ran.done()

    assert asyncio.run(main())


def cleans_up_with(cleanup):
    async def node(state, writer):
        try:
            writer("started")
            await asyncio.sleep(PATIENCE)
        finally:
            await cleanup()

    return line(node)


async def leave(graph, count=1):
    """Begin streams and drop them together. Returns once the next call on the thread has."""
    streams = [graph.astream(EMPTY, THREAD, stream_mode="custom") for _ in range(count)]
    assert [await anext(stream) for stream in streams] == ["started"] * count
    streams.clear()
    await asyncio.wait_for(graph.aget_state(THREAD), PATIENCE)


def test_streams_that_were_left_together_do_not_wait_for_each_other(monkeypatch):
    monkeypatch.setattr(abandoned, "_PATIENCE", None)
    found = []

    async def read():
        found.append(await asyncio.wait_for(graph.aget_state(THREAD), PATIENCE / 3))

    graph = cleans_up_with(read).compile(Tapped())
    asyncio.run(leave(graph, 2))
    assert len(found) == 2


def test_the_last_save_of_a_stream_that_was_left_does_not_wait_for_itself(monkeypatch):
    monkeypatch.setattr(abandoned, "_PATIENCE", None)
    found = []

    class Mirror(InMemorySaver):
        async def awrite(self, *args):
            await super().awrite(*args)
            found.append(await asyncio.wait_for(self.aget_tuple(THREAD), PATIENCE / 3))

    asyncio.run(leave(cleans_up_with(lambda: asyncio.sleep(0, found.clear())).compile(Mirror(), if_busy="reject")))
    assert found


def test_a_task_that_a_stream_waits_for_as_it_closes_is_not_held_up_for_good(monkeypatch):
    monkeypatch.setattr(abandoned, "_PATIENCE", 0.05)

    async def main():
        async def audit():
            await wanted.wait()
            return await graph.aget_state(THREAD)

        wanted, auditor = asyncio.Event(), asyncio.create_task(audit())
        graph = cleans_up_with(lambda: wanted.set() or auditor).compile(Tapped())
        await leave(graph)
        return await asyncio.wait_for(auditor, PATIENCE)

    assert asyncio.run(main()).next


@pytest.mark.parametrize(
    "make", [lambda n: UUID(int=n), Decimal, date.fromordinal, lambda n: Path(str(n)), numpy.int64, numpy.float64]
)
def test_coroutines_are_known_by_ids_that_are_not_text(make):
    keys = [make(1), make(2)]

    @task
    async def fetch(key):
        return str(key)

    async def review(key):
        return str(key), await fetch(key)

    async def node(state):
        pairs = await asyncio.gather(*map(review, keys))
        interrupt("ok?")
        return {"log": pairs}

    graph = line(node).compile(InMemorySaver())
    asyncio.run(graph.ainvoke(EMPTY, THREAD))
    keys.reverse()
    assert asyncio.run(graph.ainvoke(Command(resume=1), THREAD))["log"] == [(str(key), str(key)) for key in keys]


@pytest.mark.parametrize("extras", [["eu", "us", "asia"], [MagicMock(spec=kind) for kind in (dict, str, list)]])
def test_coroutines_whose_other_arguments_take_turns_are_known_by_their_order(extras):
    charged, extra = [], cycle(extras)

    @task
    async def charge(order):
        charged.append(order["id"])
        return order["id"]

    async def pay(order, _):
        return await charge(order)

    async def node(state):
        receipts = await asyncio.gather(*(pay({"id": name}, next(extra)) for name in ("ann", "bob")))
        interrupt("ok?")
        return {"log": receipts}

    graph = line(node).compile(InMemorySaver())
    asyncio.run(graph.ainvoke(EMPTY, THREAD))
    assert asyncio.run(graph.ainvoke(Command(resume=1), THREAD))["log"] == charged == ["ann", "bob"]


@attrs.define
class Client:
    options: dict

    def __getattr__(self, name):
        return self.options[name]


class Vector(list):
    def __getitem__(self, place):
        return list.__getitem__(self, int(place))


@pytest.mark.parametrize("argument", [Client({}), Vector(range(100))], ids=["__getattr__", "__getitem__"])
def test_an_argument_that_resists_a_look_does_no_harm(argument):
    async def work(name, _):
        return name

    async def node(state):
        return {"log": await asyncio.gather(*(work(name, argument) for name in NAMES))}

    assert asyncio.run(line(node).compile(InMemorySaver()).ainvoke(EMPTY, THREAD)) == {"log": NAMES}


async def wait_for(work):
    """A user's own, which is not asyncio's."""
    return await gathered(work, NAMES)


def test_the_children_of_a_task_that_is_only_called_wait_for_keep_apart():
    calls, fetch = [], task(name="fetch")(lambda name: calls.append(name) or name)

    async def node(state):
        found = await asyncio.create_task(wait_for(work))
        interrupt("ok?")
        return {"log": found}

    async def work(name):
        return await fetch(name)

    graph = line(node).compile(InMemorySaver())
    asyncio.run(graph.ainvoke(EMPTY, THREAD))
    assert asyncio.run(graph.ainvoke(Command(resume=1), THREAD))["log"] == sorted(calls) == NAMES


async def by_attribute_beside_an_option(work, names):
    class Agent:
        def __init__(self, name):
            self.name = name

        async def run(self, method=HTTPMethod.GET):
            return await work(self.name)

    return await asyncio.gather(*(Agent(name).run() for name in names))


def test_siblings_that_look_alike_keep_their_results_in_another_order():
    names, fetch = [*NAMES], task(name="fetch")(lambda name: name)

    async def work(name):
        return await fetch(name)

    async def node(state):
        found = await by_attribute_beside_an_option(work, names)
        interrupt("ok?")
        return {"log": found}

    graph = line(node).compile(InMemorySaver())
    asyncio.run(graph.ainvoke(EMPTY, THREAD))
    names.reverse()
    assert asyncio.run(graph.ainvoke(Command(resume=1), THREAD))["log"] == names
