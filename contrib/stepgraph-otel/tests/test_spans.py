"""The observer, with the real OpenTelemetry SDK."""

import asyncio
import gc
import json
import logging
import operator
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from threading import Barrier, Event
from typing import Annotated, TypedDict

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import StatusCode

import stepgraph
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import GraphDrained
from stepgraph.func import entrypoint, task
from stepgraph.graph import START, StateGraph
from stepgraph.runtime import RunControl
from stepgraph.types import Command, RetryPolicy, Send, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
PRIVATE = "confi" + "dential"  # in two parts, since a stack trace quotes source lines


class State(TypedDict):
    log: Annotated[list, operator.add]


def logs(entry):
    return lambda _: {"log": [entry]}


def chain(**nodes):
    builder = StateGraph(State)
    for source, name in pairwise([START, *nodes]):
        builder.add_node(name, nodes[name]).add_edge(source, name)
    return builder


class Traces(SpanProcessor):
    """A provider that keeps what it exports, and counts the spans that start."""

    def __init__(self):
        self.provider, self.exporter, self.started = TracerProvider(), InMemorySpanExporter(), []
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.provider.add_span_processor(self)
        self.span = self.provider.get_tracer("app").start_as_current_span

    def on_start(self, span, parent_context=None):
        self.started.append(span.name)

    def observer(self, **options):
        return stepgraph.observer("otel", tracer_provider=self.provider, **options)

    def compile(self, builder, **options):
        return builder.compile(name="main", observers=[self.observer()], **options)

    def all(self, name=None):
        return [span for span in self.exporter.get_finished_spans() if name in (None, span.name)]

    def one(self, name):
        [span] = self.all(name)
        return span

    def path(self, span):
        """The names from the root down to this span."""
        parents = [other for other in self.all() if span.parent and other.context.span_id == span.parent.span_id]
        return f"{self.path(parents[0])} > {span.name}" if parents else span.name

    def outcomes(self, name):
        return [span.attributes["stepgraph.outcome"] for span in self.all(name)]

    def failed(self):
        return [span.name for span in self.all() if span.status.status_code is StatusCode.ERROR]


@pytest.fixture
def traces(caplog):
    made = Traces()
    yield made
    assert sorted(made.started) == sorted(span.name for span in made.all()), "a span was never ended"
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.WARNING] == []


@pytest.fixture(params=["sync", "async"])
def run(request):
    if request.param == "sync":
        return lambda graph, *args, **options: graph.invoke(*args, **options)
    return lambda graph, *args, **options: asyncio.run(graph.ainvoke(*args, **options))


def test_runs_hold_steps_and_steps_hold_tasks(traces, run):
    graph = traces.compile(chain(a=logs("a"), b=logs("b")), checkpointer=InMemorySaver())
    with traces.span("request") as request:
        run(graph, {"log": []}, THREAD)
        assert trace.get_current_span() is request
    assert traces.path(traces.one("task b")) == "request > run main > step > task b"
    assert dict(traces.one("task b").attributes) == {
        "stepgraph.node": "b",
        "stepgraph.step": 2,
        "stepgraph.task.id": list(graph.get_state_history(THREAD))[1].tasks[0].id,
        "stepgraph.task.triggers": ("branch:to:b",),
        "stepgraph.task.attempts": 1,
        "stepgraph.task.writes": ("log",),
        "stepgraph.outcome": "ok",
    }
    step = traces.all("step")[-1]
    assert step.context.span_id == traces.one("task b").parent.span_id
    assert (step.attributes["stepgraph.step"], step.attributes["stepgraph.step.nodes"]) == (2, ("b",))
    assert traces.one("run main").attributes["stepgraph.thread.id"] == "t"


def test_spans_made_in_parallel_threads_nest_under_their_own_tasks(traces, run):
    together = Barrier(4, timeout=30)

    def work(number):
        together.wait()
        with traces.span("query"):
            together.wait()
        return {"log": [baggage.get_baggage("tenant")]}

    builder = StateGraph(State).add_node(work)
    builder.add_conditional_edges(START, lambda _: [Send("work", number) for number in range(4)])
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    assert run(traces.compile(builder), {"log": []}) == {"log": ["acme"] * 4}
    context.detach(token)
    parents = {span.parent.span_id for span in traces.all("query")}
    assert len(parents) == 4
    assert parents == {span.context.span_id for span in traces.all("task work")}
    assert traces.all("step")[-1].attributes["stepgraph.step.tasks"] == 4


def test_spans_made_in_interleaved_async_nodes_nest_under_their_own_tasks(traces):
    builder, together = StateGraph(State), asyncio.Barrier(2)
    for name in "ab":

        async def node(_, name=name):
            await together.wait()
            with traces.span(f"in {name}"):
                await together.wait()

        builder.add_node(name, node).add_edge(START, name)
    asyncio.run(traces.compile(builder).ainvoke({"log": []}))
    assert [traces.path(traces.one(f"in {name}")) for name in "ab"] == [
        f"run main > step > task {name} > in {name}" for name in "ab"
    ]


def test_concurrent_runs_have_separate_traces(traces):
    together = Barrier(3, timeout=30)
    graph = traces.compile(chain(a=lambda _: {"log": [together.wait()]}))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(graph.invoke, [{"log": []}] * 3))
    assert len({span.context.trace_id for span in traces.all("task a")}) == 3
    assert {traces.path(span) for span in traces.all("task a")} == {"run main > step > task a"}


def test_subgraphs_nest_under_whatever_called_them(traces, run):
    called = chain(y=logs("y")).compile(name="called")

    def caller(state):
        with traces.span("mine"):
            return called.invoke(state)

    run(traces.compile(chain(sub=chain(x=logs("x")).compile(name="inner"), caller=caller)), {"log": []})
    assert traces.path(traces.one("task x")) == "run main > step > task sub > run inner > step > task x"
    assert traces.path(traces.one("task y")) == "run main > step > task caller > mine > run called > step > task y"
    task_id = traces.one("task sub").attributes["stepgraph.task.id"]
    assert traces.one("run inner").attributes["stepgraph.namespace"] == (f"sub:{task_id}",)


def test_task_calls_nest_under_their_caller(traces, run):
    @task
    def leaf(number):
        with traces.span("query"):
            return number * 2

    def node(_):
        with traces.span("mine"):
            return {"log": [future.result() for future in [leaf(1), leaf(2)]]}

    assert run(traces.compile(chain(a=node)), {"log": []}) == {"log": [2, 4]}
    assert [traces.path(span) for span in traces.all("query")] == [
        "run main > step > task a > mine > task leaf > query"
    ] * 2


def test_an_async_entrypoint_is_traced(traces):
    @task
    async def leaf(number):
        return number + 1

    @entrypoint()
    async def flow(number):
        return await leaf(number)

    assert asyncio.run(flow.copy({"observers": [traces.observer()]}).ainvoke(1)) == 2
    assert traces.path(traces.one("task leaf")).endswith("> step > task flow > task leaf")


def test_retries_are_events_on_one_span(traces, run):
    failures = [ConnectionError("second"), ConnectionError("first")]

    def flaky(_):
        if failures:
            raise failures.pop()

    policy = RetryPolicy(initial_interval=0.001, jitter=False)
    run(traces.compile(StateGraph(State).add_node(flaky, retry_policy=policy).add_edge(START, "flaky")), {"log": []})
    span, keys = traces.one("task flaky"), ("stepgraph.attempt", "stepgraph.delay", "exception.message")
    assert [(event.name, *map(event.attributes.get, keys)) for event in span.events] == [
        ("retry", 1, 0.001, "first"),
        ("retry", 2, 0.002, "second"),
    ]
    assert (span.attributes["stepgraph.task.attempts"], traces.failed()) == (3, [])


def test_an_error_marks_its_task_step_and_run(traces, run):
    def broken(_):
        raise ValueError("no \ud800 good")

    with pytest.raises(ValueError, match="good"):
        run(traces.compile(chain(a=logs("a"), b=broken)), {"log": []})
    assert traces.failed() == ["task b", "step", "run main"]
    span = traces.one("task b")
    assert (span.attributes["error.type"], span.status.description) == ("ValueError", "no \\ud800 good")
    assert "in broken" in span.events[0].attributes["exception.stacktrace"]


def test_a_failing_reducer_marks_the_step_but_not_the_task(traces, run):
    with pytest.raises(TypeError):
        run(traces.compile(chain(a=lambda _: {"log": 1})), {"log": []})
    assert traces.failed() == ["step", "run main"]


def test_an_interrupt_is_a_pause_at_every_level_and_no_error(traces, run):
    inner = chain(ask=lambda _: {"log": [interrupt("?")]}).compile(name="inner")
    graph = traces.compile(chain(sub=inner), checkpointer=InMemorySaver())
    [asked] = run(graph, {"log": []}, THREAD)["__interrupt__"]
    assert traces.outcomes("step")[-2:] == ["paused", "paused"]
    run(graph, Command(resume="yes"), THREAD)
    for name in ("task ask", "run inner", "task sub", "run main"):
        assert traces.outcomes(name) == ["paused", "ok"]
        assert traces.all(name)[0].attributes["stepgraph.interrupt.ids"] == (asked.id,)
    assert (traces.failed(), [span for span in traces.all() if span.events]) == ([], [])


def test_a_breakpoint_is_a_pause(traces, run):
    run(traces.compile(chain(a=logs("a")), checkpointer=InMemorySaver(), interrupt_before=["a"]), {"log": []}, THREAD)
    assert traces.outcomes("run main") == ["paused"]


def test_a_command_for_the_parent_and_a_drain_are_no_errors(traces, run):
    control = RunControl()
    inner = chain(up=lambda _: Command(graph=Command.PARENT, update={"log": ["up"]})).compile(name="inner")
    with pytest.raises(GraphDrained):
        run(traces.compile(chain(sub=inner, a=lambda _: control.request_drain(), b=logs("b"))), {}, control=control)
    assert (traces.outcomes("run inner"), traces.outcomes("run main"), traces.failed()) == (["ok"], ["drained"], [])


def test_cancelling_ends_every_span(traces):
    async def main():
        started = asyncio.Event()

        async def waits(_):
            started.set()
            await asyncio.Event().wait()

        running = asyncio.create_task(traces.compile(chain(a=waits)).ainvoke({"log": []}))
        await started.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(main())
    assert (traces.outcomes("task a"), traces.outcomes("run main")) == (["cancelled"], ["cancelled"])
    assert traces.failed() == []


def test_a_stream_does_not_change_its_readers_current_span_and_may_be_left_early(traces):
    stream = traces.compile(chain(a=logs("a"), b=logs("b"))).stream({"log": []})
    assert next(stream) == {"a": {"log": ["a"]}}
    assert trace.get_current_span() is trace.INVALID_SPAN
    stream.close()
    assert traces.outcomes("run main") == ["cancelled"]


def test_a_node_that_outlives_its_run_has_its_span_ended_with_the_run(traces):
    release = Event()
    with pytest.raises(TimeoutError):
        traces.compile(chain(slow=lambda _: release.wait(30) and None), step_timeout=0.5).invoke({"log": []})
    assert (traces.outcomes("task slow"), traces.outcomes("run main")) == (["cancelled"], ["error"])
    release.set()


@pytest.mark.parametrize("include_state", [False, True])
def test_state_is_left_out_unless_asked_for(traces, run, include_state):
    builder = chain(a=logs(PRIVATE), ask=lambda _: {"log": [interrupt(PRIVATE)]})
    graph = builder.compile(checkpointer=InMemorySaver(), observers=[traces.observer(include_state=include_state)])
    run(graph, {"log": [PRIVATE]}, {**THREAD, "metadata": {"note": PRIVATE}})
    run(graph, Command(resume=PRIVATE), THREAD)
    assert any(PRIVATE in span.to_json() for span in traces.all()) == include_state


def test_state_is_json_without_what_a_node_keeps_private(traces):
    builder = chain(a=lambda _: {"log": ["é", b"x"], "__private__": PRIVATE})
    builder.compile(name="main", observers=[traces.observer(include_state=True)]).invoke({"log": [1]})

    def state(name):
        return [json.loads(traces.one(name).attributes[f"stepgraph.{key}"]) for key in ("input", "output")]

    assert state("task a") == [{"log": [1]}, [["log", ["é", "b'x'"]]]]
    assert state("run main") == [{"log": [1]}, {"log": [1, "é", "b'x'"]}]


class Unprintable:
    def __repr__(self):
        raise RuntimeError("no repr")


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize("value", ["x" * 1000, "\ud800", {(1, 2): 3}, cycle(), Unprintable()], ids=range(5))
def test_any_value_is_shown_as_short_valid_text(traces, value):
    chain(a=logs(1)).compile(observers=[traces.observer(include_state=True, max_length=30)]).invoke({"log": [value]})
    shown = traces.one("task a").attributes["stepgraph.input"]
    assert shown.encode().startswith((b'{"log": [', b"{'log': ["))
    assert len(shown) <= 30


def test_state_past_the_cut_or_in_an_unsampled_span_is_not_visited(traces):
    visits = []

    class Watched:
        def __repr__(self):
            visits.append(self)
            return "watched"

    unsampled = stepgraph.observer("otel", tracer_provider=TracerProvider(ALWAYS_OFF), include_state=True)
    for observer, padding in [(traces.observer(include_state=True, max_length=10), "x" * 10), (unsampled, "")]:
        chain(a=logs(1)).compile(observers=[observer]).invoke({"log": [padding, Watched()]})
    assert visits == []


@pytest.mark.parametrize("moment", ["on_start", "on_end"])
def test_a_failing_span_processor_never_breaks_a_run(run, caplog, moment):
    def fail(*_, **__):
        raise RuntimeError("the collector is on fire")

    provider = TracerProvider()
    provider.add_span_processor(type("Broken", (SpanProcessor,), {moment: fail})())
    graph = chain(a=logs("a")).compile(observers=[stepgraph.observer("otel", tracer_provider=provider)])
    assert run(graph, {"log": []}) == {"log": ["a"]}
    assert "the collector is on fire" in caplog.text


def test_with_no_sdk_set_up_it_does_nothing(run, caplog):
    assert run(chain(a=logs("a")).compile(observers=[stepgraph.observer("otel")]), {"log": []}) == {"log": ["a"]}
    assert not caplog.records


def test_a_finished_run_is_not_kept_alive(traces):
    value = Unprintable()
    graph, alive = traces.compile(chain(a=logs("a"))), weakref.ref(value)
    graph.invoke({"log": [value]})
    del value
    gc.collect()
    assert alive() is None


def test_a_bad_option_is_named():
    with pytest.raises(ValueError, match="max_length"):
        stepgraph.observer("otel", max_length=0)
