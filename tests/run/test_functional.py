"""Workflows made of ``entrypoint`` and ``task``."""

import asyncio
import threading
from dataclasses import dataclass

import pytest

from run.support import Joined
from stepgraph import Registry
from stepgraph.cache.memory import InMemoryCache
from stepgraph.channels import LastValue
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import NodeTimeoutError, SerializationError
from stepgraph.func import entrypoint, task
from stepgraph.types import CachePolicy, Command, RetryPolicy, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
QUICK = RetryPolicy(initial_interval=0.001, jitter=False)


@dataclass
class Receipt:
    items: tuple


@task
def double(number):
    return number * 2


@task
async def triple(number):
    return number * 3


@task
def ask(question):
    return interrupt(question)


def counter(*errors, **policies):
    """A task that raises each error in turn and then returns its argument, and the list of its calls."""
    calls, left = [], list(errors)

    @task(**policies)
    def work(value):
        calls.append(value)
        if left:
            raise left.pop(0)
        return value

    return work, calls


def test_tasks_overlap():
    barrier = threading.Barrier(8, timeout=30)
    meet = task(lambda: barrier.wait())
    flow = entrypoint()(lambda count: sorted(future.result() for future in [meet() for _ in range(count)]))
    assert flow.invoke(8) == list(range(8))


def test_async_tasks_overlap_and_mix_with_sync_ones():
    @task
    async def meet(barrier):
        return await asyncio.wait_for(barrier.wait(), 10)

    @entrypoint()
    async def flow(count):
        barrier = asyncio.Barrier(count)
        return sorted(await asyncio.gather(*(meet(barrier) for _ in range(count)), double(100)))

    assert asyncio.run(flow.ainvoke(100)) == [*range(100), 200]


def test_a_sync_workflow_calls_async_tasks_only_under_the_async_driver():
    flow = entrypoint()(lambda number: triple(number).result())
    assert asyncio.run(flow.ainvoke(1)) == 3
    with pytest.raises(TypeError, match="ainvoke"):
        flow.invoke(1)


@pytest.mark.parametrize("limit", [1, 2, None])
def test_tasks_that_wait_for_tasks_never_starve(limit):
    outer = task(lambda number: double(number).result())
    flow = entrypoint()(lambda count: sum(future.result(30) for future in [outer(n) for n in range(count)]))
    assert flow.invoke(100, {"max_concurrency": limit}) == 9900


def test_max_concurrency_limits_tasks():
    running, peaks = set(), []

    @task
    async def work(number):
        running.add(number)
        await asyncio.sleep(0)
        peaks.append(len(running))
        running.remove(number)

    @entrypoint()
    async def flow(count):
        await asyncio.gather(*map(work, range(count)))

    asyncio.run(flow.ainvoke(9, {"max_concurrency": 3}))
    assert max(peaks) == 3


def test_a_run_waits_for_a_task_that_nobody_awaits():
    work, calls = counter()
    entrypoint()(lambda value: work(value) and None).invoke("sent")
    assert calls == ["sent"]


def test_results_survive_a_restart_with_their_types(tmp_path):
    work, calls = counter()

    def order(items):
        return [work(Receipt(tuple(items))).result(), interrupt("ship?")]

    for value in (["tea"], Command(resume=False)):
        with SqliteSaver.from_conn_string(str(tmp_path / "runs.db")) as saver:
            result = entrypoint(saver)(order).invoke(value, THREAD)
    assert result == [Receipt(("tea",)), False]
    assert len(calls) == 1


def test_editing_a_result_does_not_change_what_a_resume_sees():
    work, _ = counter()

    @entrypoint(InMemorySaver())
    def flow(value):
        items = work([]).result()
        items.append(value)
        interrupt("go on?")
        return items

    flow.invoke("once", THREAD)
    assert flow.invoke(Command(resume=True), THREAD) == ["once"]


def test_a_result_that_cannot_be_stored_fails_the_run():
    flow = entrypoint(InMemorySaver())(lambda value: task(lambda: object())().result() and None)
    with pytest.raises(SerializationError):
        flow.invoke(1, THREAD)


def test_a_resume_after_a_failure_repeats_only_the_failed_task():
    (first, first_calls), (second, second_calls) = counter(), counter(ValueError("once"))
    flow = entrypoint(InMemorySaver())(lambda value: [first(value).result(), second(value).result()])
    with pytest.raises(ValueError, match="once"):
        flow.invoke("x", THREAD)
    assert flow.invoke(None, THREAD) == ["x", "x"]
    assert (len(first_calls), len(second_calls)) == (1, 2)


def test_new_input_runs_tasks_afresh():
    flow = entrypoint(InMemorySaver())(lambda number: [double(number).result(), interrupt("?")])
    flow.invoke(1, THREAD)
    flow.invoke(5, THREAD)
    assert flow.invoke(Command(resume="!"), THREAD) == [10, "!"]


def test_parallel_questions_are_asked_together_and_answered_by_id():
    flow = entrypoint(InMemorySaver())(lambda texts: [future.result() for future in list(map(ask, texts))])
    first, second = flow.invoke(["a", "b"], THREAD)["__interrupt__"]
    assert flow.invoke(Command(resume={second.id: "B"}), THREAD) == {"__interrupt__": [first]}
    assert flow.invoke(Command(resume={first.id: "A"}), THREAD) == ["A", "B"]


def test_previous_is_kept_per_thread_and_only_from_runs_that_end():
    @entrypoint(InMemorySaver())
    def total(number, *, previous):
        return entrypoint.final(value=previous, save=(previous or 0) + 10 // number)

    assert [total.invoke(number, THREAD) for number in (1, 2)] == [None, 10]
    with pytest.raises(ZeroDivisionError):
        total.invoke(0, THREAD)
    assert total.invoke(1, THREAD) == 15
    assert total.invoke(1, {"configurable": {"thread_id": "other"}}) is None


def test_a_task_is_retried():
    work, calls = counter(ConnectionError(), retry_policy=QUICK)
    assert entrypoint()(lambda value: work(value).result()).invoke("x") == "x"
    assert calls == ["x", "x"]


def test_a_retried_workflow_calls_its_tasks_again():
    work, calls = counter()
    outages = [ConnectionError()]

    @entrypoint(retry_policy=QUICK)
    def flow(value):
        result = work(value).result()
        if outages:
            raise outages.pop()
        return result

    assert (flow.invoke("x"), calls) == ("x", ["x", "x"])


def test_a_task_is_cached_across_runs_until_cleared():
    (work, calls), cache = counter(cache_policy=CachePolicy()), InMemoryCache()
    flow = entrypoint(cache=cache)(lambda value: work(value).result())
    assert [flow.invoke(value) for value in "aab"] == ["a", "a", "b"]
    asyncio.run(work.aclear_cache(cache))
    flow.invoke("a")
    assert calls == ["a", "b", "a"]


def test_sync_tasks_and_workflows_time_out():
    release = threading.Event()
    slow = task(name="slow", timeout=0.01)(lambda: release.wait())
    try:
        with pytest.raises(NodeTimeoutError, match="'slow'"):
            entrypoint()(lambda value: slow().result()).invoke(1)
        with pytest.raises(NodeTimeoutError, match="lambda"):
            entrypoint(timeout=0.01)(lambda value: release.wait()).invoke(1)
    finally:
        release.set()


def test_updates_stream_while_the_workflow_runs():
    seen = threading.Event()

    @entrypoint()
    def flow(number):
        double(number).result()
        return seen.wait(30)

    stream = flow.stream(1)
    assert next(stream) == {"double": 2}
    seen.set()
    assert list(stream) == [{"flow": True}]


def test_a_method_can_be_a_task():
    class Shop:
        rate = 3

        @task
        def price(self, count):
            return count * self.rate

    assert entrypoint()(lambda count: Shop().price(count).result()).invoke(2) == 6


def test_an_argument_beats_an_injected_parameter_of_its_name():
    work = task(lambda config: config)
    flow = entrypoint()(lambda value: [work(value).result(), work(config=value).result()])
    assert flow.invoke("mine") == ["mine", "mine"]


def test_a_task_outside_a_run_is_refused():
    with pytest.raises(RuntimeError, match=r"double\(\) was called outside"):
        double(1)


@pytest.mark.parametrize(
    ("decorate", "error", "message"),
    [
        (lambda: entrypoint(lambda value: value), TypeError, "parentheses"),
        (lambda: entrypoint()(lambda: None), ValueError, "first parameter"),
        (lambda: entrypoint()(lambda value: (yield value)), NotImplementedError, "generator"),
        (lambda: task("name"), TypeError, "name="),
    ],
)
def test_a_misused_decorator_says_what_to_write(decorate, error, message):
    with pytest.raises(error, match=message):
        decorate()


def test_saving_only_at_exit_keeps_results_and_links_in_the_history():
    flow = entrypoint(InMemorySaver())(lambda number: [double(number).result(), interrupt("?")])
    for value in (1, Command(resume="!")):
        flow.invoke(value, THREAD, durability="exit")
    ended, paused = flow.get_state_history(THREAD)
    assert (ended.parent_config, paused.tasks[0].result) == (paused.config, [2, "!"])


def test_an_entrypoint_takes_a_registry_observers_and_an_executor():
    class Loud(LastValue):
        pass

    class Names(list):
        def stepgraph_task_start(self, task):
            self.append(task.name)

    @task
    def where():
        return threading.current_thread()

    names, executor, registry = Names(), Joined(), Registry(overrides={"channels": {"LastValue": Loud}})

    @entrypoint(registry=registry, observers=[names], executor=executor)
    def flow(_):
        return where().result()

    assert flow.invoke(0) in executor.threads
    assert (names, type(flow.channels["__end__"])) == (["flow", "where"], Loud)
