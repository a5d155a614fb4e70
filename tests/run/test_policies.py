"""Retries, timeouts, error handlers, caches and draining."""

import asyncio
import operator
import threading
from datetime import timedelta
from typing import Annotated, TypedDict

import pytest

from stepgraph import hookimpl
from stepgraph.cache.memory import InMemoryCache
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import (
    GraphDrained,
    InvalidUpdateError,
    NodeError,
    NodeTimeoutError,
    SerializationError,
    StepgraphWarning,
)
from stepgraph.graph import END, START, StateGraph
from stepgraph.runtime import RunControl, Runtime
from stepgraph.types import CachePolicy, Command, RetryPolicy, Send, TimeoutPolicy, default_retry_on, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
EMPTY = {"log": []}
QUICK = RetryPolicy(initial_interval=0.001, jitter=False)


class State(TypedDict):
    log: Annotated[list, operator.add]


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda graph, *args, **options: graph.invoke(*args, **options)
    return lambda graph, *args, **options: asyncio.run(graph.ainvoke(*args, **options))


@pytest.fixture
def release():
    """Set when the test ends, which frees any thread that a timeout left behind."""
    event = threading.Event()
    yield event
    event.set()


class Work:
    """A node that raises each of its errors in turn, and then logs how often it has been called."""

    def __init__(self, *errors):
        self.errors, self.calls = list(errors), 0

    def __call__(self, state):
        self.calls += 1
        if self.errors:
            raise self.errors.pop(0)
        return {"log": [self.calls]}


def alone(work, **policies):
    return StateGraph(State).add_node("work", work, **policies).add_edge(START, "work")


def then(builder, after):
    return builder.add_node("after", after).add_edge("work", "after")


def recover(state, error: NodeError):
    return {"log": [f"{error.node}: {error.error!r}"]}


class TestRetries:
    def waits(self, policy):
        delays = []

        class Observer:
            @hookimpl
            def stepgraph_task_retry(self, delay):
                delays.append(delay)

        graph = alone(Work(*[ConnectionError()] * 5), retry_policy=policy).compile(observers=[Observer()])
        assert graph.invoke(EMPTY) == {"log": [6]}
        return delays

    def test_waits_grow_up_to_the_maximum(self):
        policy = RetryPolicy(initial_interval=0.001, backoff_factor=3, max_interval=0.01, max_attempts=6, jitter=False)
        assert self.waits(policy) == pytest.approx([0.001, 0.003, 0.009, 0.01, 0.01])

    def test_jitter_varies_the_waits_and_stays_under_the_maximum(self):
        waits = self.waits(RetryPolicy(initial_interval=0.01, max_interval=0.01, max_attempts=6))
        assert len(set(waits)) == 5
        assert 0 <= min(waits) <= max(waits) <= 0.01

    def test_the_last_error_is_raised_when_attempts_run_out(self, invoke):
        work = Work(*map(ConnectionError, "abcd"))
        with pytest.raises(ConnectionError, match=r"^c\b"):
            invoke(alone(work, retry_policy=QUICK).compile(), EMPTY)
        assert work.calls == 3

    @pytest.mark.parametrize("kind", [ValueError, RuntimeError, OSError, KeyError, TimeoutError, TypeError])
    def test_the_default_rule_skips_bugs(self, kind):
        assert not default_retry_on(kind())

    @pytest.mark.parametrize("error", [ConnectionResetError(), Exception(), NodeTimeoutError("n", 1, kind="run")])
    def test_the_default_rule_retries_the_rest(self, error):
        assert default_retry_on(error)

    def test_the_first_policy_that_matches_decides(self, invoke):
        policies = [QUICK._replace(retry_on=KeyError, max_attempts=1), QUICK._replace(retry_on=[LookupError])]
        assert invoke(alone(Work(IndexError()), retry_policy=policies).compile(), EMPTY) == {"log": [2]}
        with pytest.raises(KeyError):
            invoke(alone(Work(KeyError()), retry_policy=policies).compile(), EMPTY)

    def test_an_attempt_whose_router_fails_leaves_no_writes(self, invoke):
        router = Work(ConnectionError())
        builder = alone(Work(), retry_policy=QUICK).add_conditional_edges("work", lambda state: router(state) and END)
        assert invoke(builder.compile(InMemorySaver()), EMPTY, THREAD) == {"log": [2]}

    def test_attempts_share_a_task_and_a_first_time(self, invoke):
        seen, flaky = [], Work(ConnectionError())

        def work(state, runtime: Runtime):
            seen.append(runtime.execution_info)
            return flaky(state)

        invoke(alone(work, retry_policy=QUICK).compile(InMemorySaver()), EMPTY, THREAD)
        assert (seen[0].node_attempt, seen[0].thread_id) == (1, "t")
        assert seen[1] == seen[0].patch(node_attempt=2)

    def test_a_retried_subgraph_keeps_its_finished_steps(self, invoke):
        first = Work()
        inner = then(alone(first), Work(ConnectionError())).compile()
        assert invoke(alone(inner, retry_policy=QUICK).compile(InMemorySaver()), EMPTY, THREAD) == {"log": [1, 2]}
        assert first.calls == 1

    def test_cancelling_a_run_ends_its_wait(self):
        async def main():
            failed = asyncio.Event()

            async def work(state):
                failed.set()
                raise ConnectionError

            graph = alone(work, retry_policy=RetryPolicy(initial_interval=3600, max_interval=3600)).compile()
            run = asyncio.ensure_future(graph.ainvoke(EMPTY))
            await failed.wait()
            run.cancel()
            await run

        with pytest.raises(asyncio.CancelledError):
            asyncio.run(main())

    def test_history_forgets_an_error_once_the_task_succeeds(self, invoke):
        graph = alone(Work(ValueError("once"))).compile(InMemorySaver())
        with pytest.raises(ValueError, match="once"):
            invoke(graph, EMPTY, THREAD)
        failed = graph.get_state(THREAD)
        assert failed.tasks[0].error == "ValueError('once')"
        invoke(graph, None, THREAD)
        assert [(task.error, task.result) for task in graph.get_state(failed.config).tasks] == [(None, {"log": [2]})]


class TestTimeouts:
    @pytest.mark.parametrize(
        ("timeout", "kind"),
        [
            (0.01, "run"),
            (timedelta(milliseconds=10), "run"),
            (TimeoutPolicy(run_timeout=60, idle_timeout=0.01), "idle"),
        ],
    )
    def test_a_sync_node_is_left_behind(self, invoke, release, timeout, kind):
        with pytest.raises(NodeTimeoutError) as caught:
            invoke(alone(lambda state: release.wait(), timeout=timeout).compile(), EMPTY)
        assert (caught.value.node, caught.value.kind, caught.value.timeout) == ("work", kind, 0.01)

    def test_an_async_node_is_cancelled(self):
        async def main():
            cancelled = asyncio.Event()

            async def work(state):
                try:
                    await asyncio.Event().wait()
                finally:
                    cancelled.set()

            with pytest.raises(NodeTimeoutError):
                await alone(work, timeout=0.2).compile().ainvoke(EMPTY)
            await cancelled.wait()

        asyncio.run(main())

    def test_what_a_late_attempt_streams_and_returns_is_dropped(self, invoke, release):
        ended = threading.Event()

        def work(state, runtime: Runtime):
            try:
                release.wait()
                runtime.stream_writer("late")
                return {"log": ["late"]}
            finally:
                ended.set()

        def after(state):
            release.set()
            ended.wait()

        builder = alone(work, timeout=0.2, error_handler=lambda state: Command(goto="after")).add_node(after)
        assert invoke(builder.compile(), EMPTY, stream_mode=["custom", "values"]) == [("values", EMPTY)]

    @pytest.mark.parametrize(
        ("refresh_on", "signal", "kind"),
        [("heartbeat", "beat", "run"), ("auto", "chunk", "run"), ("heartbeat", "chunk", "idle")],
    )
    def test_progress_puts_off_only_the_idle_limit(self, release, refresh_on, signal, kind):
        def work(state, runtime: Runtime):
            while not release.wait(0.01):
                runtime.heartbeat() if signal == "beat" else runtime.stream_writer("working")

        policy = TimeoutPolicy(idle_timeout=0.6, run_timeout=0.65, refresh_on=refresh_on)
        with pytest.raises(NodeTimeoutError) as caught:
            alone(work, timeout=policy).compile().invoke(EMPTY)
        assert caught.value.kind == kind

    def test_each_attempt_has_its_own_limit(self, invoke, release):
        attempts = []

        def work(state, runtime: Runtime):
            attempts.append(runtime.execution_info.node_attempt)
            release.wait()

        with pytest.raises(NodeTimeoutError):
            invoke(alone(work, timeout=0.1, retry_policy=QUICK._replace(max_attempts=2)).compile(), EMPTY)
        assert attempts[-1] == 2

    def test_a_stored_send_keeps_its_timeout(self, invoke, release):
        builder = StateGraph(State).add_node("work", lambda state: release.wait(), timeout=3600)
        builder.add_conditional_edges(START, lambda state: Send("work", state, timeout=0.01))
        graph = builder.compile(InMemorySaver(), interrupt_before=["work"])
        invoke(graph, EMPTY, THREAD)
        with pytest.raises(NodeTimeoutError):
            invoke(graph, None, THREAD)

    @pytest.mark.parametrize("timeout", [3600, float("inf"), timedelta.max])
    def test_a_node_within_its_limit_pauses_and_resumes(self, invoke, timeout):
        graph = alone(lambda state: {"log": [interrupt("?")]}, timeout=timeout).compile(InMemorySaver())
        assert invoke(graph, EMPTY, THREAD)["__interrupt__"][0].value == "?"
        assert invoke(graph, Command(resume="!"), THREAD) == {"log": ["!"]}


class TestHandlers:
    def test_a_handler_follows_the_retries_and_replaces_the_edges(self, invoke):
        work, after = Work(*map(ConnectionError, "abc")), Work()
        graph = then(alone(work, retry_policy=QUICK, error_handler=recover), after).compile()
        assert invoke(graph, EMPTY) == {"log": ["work: ConnectionError('c')"]}
        assert (after.calls, list(graph.nodes)) == (0, [START, "work", "after"])

    def test_the_siblings_of_a_handled_node_finish(self, invoke):
        builder = alone(Work(ValueError()), error_handler=recover).add_node("other", Work()).add_edge(START, "other")
        assert invoke(builder.compile(), EMPTY) == {"log": [1, "work: ValueError()"]}

    def test_a_paused_handler_resumes_without_the_node(self, invoke):
        calls = []

        def work(state):
            calls.append(interrupt("pay?"))
            raise ValueError("declined")

        def handler(state, error: NodeError):
            return {"log": [interrupt("what now?"), repr(error.error)]}

        graph = alone(work, error_handler=handler).compile(InMemorySaver())
        invoke(graph, EMPTY, THREAD)
        assert invoke(graph, Command(resume="yes"), THREAD)["__interrupt__"][0].value == "what now?"
        assert [one.value for one in graph.get_state(THREAD).interrupts] == ["what now?"]
        assert invoke(graph, Command(resume="skip"), THREAD) == {"log": ["skip", "ValueError('declined')"]}
        assert calls == ["yes"]

    def test_a_default_handler_does_not_catch_itself(self, invoke):
        handler = Work(KeyError("handler"))
        graph = alone(Work(ValueError())).set_node_defaults(error_handler=handler).compile(InMemorySaver())
        with pytest.raises(KeyError, match="handler"):
            invoke(graph, EMPTY, THREAD)
        assert (handler.calls, graph.get_state(THREAD).tasks[0].error) == (1, "KeyError('handler')")

    def test_a_subgraph_does_not_inherit_defaults(self, invoke):
        builder = alone(alone(Work(ValueError())).compile()).set_node_defaults(error_handler=recover)
        chunks = invoke(builder.compile(), EMPTY, stream_mode="updates", subgraphs=True)
        assert chunks == [((), {"__default_error_handler__": {"log": ["work: ValueError()"]}})]


def cached(work, **options):
    return alone(work, cache_policy=CachePolicy(**options))


class TestCaches:
    def test_an_equal_input_reuses_the_result(self, invoke):
        graph = cached(Work()).compile(cache=InMemoryCache())
        inputs = [{"a": 1, "b": {2, 10}}, {"b": {10, 2}, "a": 1}, {"a": True, "b": {2, 10}}]
        assert [invoke(graph, {"log": [value]})["log"][-1] for value in inputs] == [1, 1, 2]

    def test_a_hit_is_marked_and_cannot_be_edited(self, invoke):
        graph = cached(Work()).compile(cache=InMemoryCache())
        for _ in range(2):
            invoke(graph, EMPTY, stream_mode="updates")[0]["work"]["log"].append("edited")
        assert invoke(graph, EMPTY, stream_mode="updates") == [{"work": {"log": [1]}, "__metadata__": {"cached": True}}]

    def test_routers_run_again_after_a_hit(self, invoke):
        builder = cached(Work(), key_func=lambda state: "same").add_node("after", lambda state: {"log": ["after"]})
        builder.add_conditional_edges("work", lambda state: state["log"][0])
        graph = builder.compile(cache=InMemoryCache())
        assert invoke(graph, {"log": [END]}) == {"log": [END, 1]}
        assert invoke(graph, {"log": ["after"]}) == {"log": ["after", 1, "after"]}

    def test_an_expired_result_is_not_used(self, invoke):
        graph = cached(Work(), ttl=0).compile(cache=InMemoryCache())
        assert [invoke(graph, EMPTY)["log"] for _ in range(2)] == [[1], [2]]

    def test_clearing_takes_the_named_nodes(self):
        builder = then(alone(Work()), Work()).set_node_defaults(cache_policy=CachePolicy(key_func=lambda state: ""))
        graph = builder.compile(cache=InMemoryCache())
        graph.invoke(EMPTY)
        graph.clear_cache(["after"])
        assert graph.invoke(EMPTY) == {"log": [1, 2]}
        asyncio.run(graph.aclear_cache())
        assert graph.invoke(EMPTY) == {"log": [2, 3]}
        with pytest.raises(ValueError, match="'after'"):
            graph.clear_cache(["aftr"])

    def test_a_subgraph_uses_the_cache_of_its_parent(self, invoke):
        graph = alone(cached(Work()).compile()).compile(cache=InMemoryCache())
        assert invoke(graph, EMPTY) == invoke(graph, EMPTY) == {"log": [1]}

    def test_a_result_that_was_refused_is_not_kept(self, invoke):
        results = [EMPTY, "not an update"]
        graph = cached(lambda state: results.pop()).compile(cache=InMemoryCache())
        with pytest.raises(InvalidUpdateError):
            invoke(graph, EMPTY)
        assert invoke(graph, EMPTY) == EMPTY

    def test_a_key_must_be_text_or_bytes(self, invoke):
        with pytest.raises(TypeError, match="key_func"):
            invoke(cached(Work(), key_func=lambda state: None).compile(cache=InMemoryCache()), EMPTY)

    def test_an_input_that_cannot_be_stored_has_no_default_key(self, invoke):
        with pytest.raises(SerializationError, match="cache key"):
            invoke(cached(Work()).compile(cache=InMemoryCache()), {"log": [object()]})

    def test_a_policy_with_no_cache_warns(self, invoke):
        with pytest.warns(StepgraphWarning, match="cache"):
            invoke(cached(Work()).compile(), EMPTY)


class TestDraining:
    @pytest.mark.parametrize("durability", ["sync", "exit"])
    def test_the_step_ends_and_is_saved(self, invoke, durability):
        control = RunControl()
        builder = then(alone(lambda state: control.request_drain("deploy") or {"log": ["work"]}), Work())
        graph = builder.compile(InMemorySaver())
        with pytest.raises(GraphDrained) as caught:
            invoke(graph, EMPTY, THREAD, control=control, durability=durability)
        assert (caught.value.reason, graph.get_state(THREAD).next) == ("deploy", ("after",))
        assert invoke(graph, None, THREAD) == {"log": ["work", 1]}

    def test_a_subgraph_stops_too_and_that_is_no_failure(self, invoke):
        def drain(state, runtime: Runtime):
            runtime.control.request_drain()

        after = Work()
        builder = alone(then(alone(drain), after).compile(), retry_policy=QUICK, error_handler=recover)
        graph = builder.compile(InMemorySaver())
        with pytest.raises(GraphDrained):
            invoke(graph, EMPTY, THREAD)
        assert after.calls == 0
        assert invoke(graph, None, THREAD) == {"log": [1]}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("retry_policy", 3),
        ("retry_policy", RetryPolicy(retry_on="ValueError")),
        ("retry_policy", RetryPolicy(retry_on=[3])),
        ("retry_policy", RetryPolicy(initial_interval=-1)),
        ("cache_policy", True),
        ("error_handler", "recover"),
        ("timeout", 0),
        ("timeout", float("nan")),
        ("timeout", TimeoutPolicy()),
        ("timeout", TimeoutPolicy(idle_timeout=1, refresh_on="never")),
    ],
)
def test_a_bad_policy_is_refused_before_any_run(name, value):
    with pytest.raises((TypeError, ValueError), match=r"(?i)retry|interval|cache|handler|timeout|refresh_on"):
        alone(Work(), **{name: value}).compile()


@pytest.mark.parametrize(
    "rescue",
    [{"retry_policy": RetryPolicy(initial_interval=0)}, {"error_handler": lambda state: None}],
    ids=["retry", "handler"],
)
def test_an_error_whose_rescue_a_failed_sibling_cut_off_does_not_hide_that_failure(rescue):
    async def flaky(state):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            raise ConnectionError from None

    async def broken(state):
        await asyncio.sleep(0)
        raise ZeroDivisionError

    builder = StateGraph(dict).add_node("a", flaky, **rescue).add_node("b", broken)
    with pytest.raises(ZeroDivisionError):
        asyncio.run(builder.add_edge(START, "a").add_edge(START, "b").compile().ainvoke({}))
