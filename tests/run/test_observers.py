import contextvars
import dataclasses

import pytest

import stepgraph
from kernel.graphs import both, raising, returning, wire
from stepgraph.errors import PluginError
from stepgraph.types import RetryPolicy, interrupt


@dataclasses.dataclass
class Diary:
    events: list = dataclasses.field(default_factory=list)
    changes: list = dataclasses.field(default_factory=list)

    def stepgraph_run_start(self, run):
        self.events.append(("run", run.input))

    def stepgraph_step_start(self, step, tasks):
        self.events.append(("step", step, [task.name for task in tasks]))

    def stepgraph_task_start(self, task):
        self.events.append(("task", task.name))

    def stepgraph_task_retry(self, task, error):
        self.events.append(("retry", task.attempt, error))

    def stepgraph_task_end(self, writes, interrupts, error):
        self.events.append(("task end", list(writes), len(interrupts), error))

    def stepgraph_channel_change(self, step, change):
        self.changes.append((step, change))

    def stepgraph_step_end(self, step, error):
        self.events.append(("step end", step, error))

    def stepgraph_run_end(self, output, interrupts, error):
        self.events.append(("run end", output, len(interrupts), error))


@both
def test_the_events_of_a_run_in_order(run):
    diary = Diary()
    run.invoke(wire("^>a").compile(observers=[diary]), {"value": 1})
    assert diary.events == [
        ("run", {"value": 1}),
        ("step", 0, ["__start__"]),
        ("task", "__start__"),
        ("task end", [("value", 1), ("branch:to:a", None)], 0, None),
        ("step end", 0, None),
        ("step", 1, ["a"]),
        ("task", "a"),
        ("task end", [("log", ["a"])], 0, None),
        ("step end", 1, None),
        ("run end", {"value": 1, "log": ["a"]}, 0, None),
    ]


@both
def test_a_channel_change_has_its_cause_versions_and_writers(run):
    diary = Diary()
    run.invoke(wire("^>a ^>b>c a,b>z", defer=["z"]).compile(observers=[diary]), {})

    def of(channel):
        found = ((step, change) for step, change in diary.changes if change.channel == channel)
        return [(step, one.cause, one.previous_version, one.version, one.writers, one.available) for step, one in found]

    assert of("branch:to:a") == [(0, "write", 0, 2, ("__start__",), True), (1, "tick", 2, 3, (), False)]
    assert of("join:a+b:z") == [
        (1, "write", 0, 3, ("a", "b"), False),
        (2, "finish", 3, 4, (), True),
        (3, "consume", 4, 5, (), False),
    ]


@both
def test_a_failure_is_told_to_the_task_the_step_and_the_run(run):
    diary, error = Diary(), ConnectionError()
    retries = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)
    builder = wire("").add_node("a", run.node(raising(error)), retry_policy=retries).set_entry_point("a")
    with pytest.raises(ConnectionError):
        run.invoke(builder.compile(observers=[diary]), {})
    assert [event[0] for event in diary.events[-4:]] == ["retry", "task end", "step end", "run end"]
    assert all(event[-1] is error for event in diary.events[-4:])


@both
def test_a_pause_is_no_error(run):
    diary = Diary()
    graph = wire("^>a", a=lambda _: interrupt("?")).compile(stepgraph.checkpointer("memory"), observers=[diary])
    run.invoke(graph, {}, {"configurable": {"thread_id": "t"}})
    assert diary.events[-3:] == [("task end", [], 1, None), ("step end", 1, None), ("run end", {"log": []}, 1, None)]


def test_an_abandoned_stream_ends_whatever_it_started():
    diary = Diary()
    chunks = wire("^>a>b").compile(observers=[diary]).stream({})
    next(chunks)
    chunks.close()
    kinds = [event[0] for event in diary.events]
    assert all(kinds.count(kind) == kinds.count(f"{kind} end") > 0 for kind in ("run", "step", "task"))


@both
def test_a_subgraph_is_observed_once_and_knows_its_parent(run):
    runs = []

    class Nesting:
        def stepgraph_run_start(self, run):
            runs.append(run)

    observers = [Nesting()]
    inner = wire("^>a").compile(name="inner", observers=observers)
    run.invoke(wire("^>sub", sub=inner).compile(name="outer", observers=observers), {})
    assert [(one.name, one.parent and one.parent.name) for one in runs] == [("outer", None), ("inner", "sub")]
    assert runs[1].namespace == (f"sub:{runs[1].parent.id}",)


@both
def test_a_node_sees_what_task_start_sets_and_task_end_can_reset_it(run, caplog):
    span, tokens = contextvars.ContextVar("span"), {}

    class Tracer:
        def stepgraph_task_start(self, task):
            tokens[task.id] = span.set(task.name)

        def stepgraph_task_end(self, task):
            span.reset(tokens.pop(task.id))

    def node(state):
        return {"log": [span.get()]}

    assert run.invoke(wire("^>a ^>b", a=node, b=run.node(node)).compile(observers=[Tracer()]), {})["log"] == ["a", "b"]
    assert not tokens and not caplog.records


@both
def test_a_failing_observer_is_logged_and_disturbs_nothing(run, caplog):
    class Broken:
        def stepgraph_task_end(self):
            raise RuntimeError("broken")

    diary = Diary()
    assert run.invoke(wire("^>a").compile(observers=[Broken(), diary]), {}) == {"log": ["a"]}
    assert len(diary.events) == 10 and "Broken failed in stepgraph_task_end" in caplog.text


def test_private_state_is_not_shown():
    diary = Diary()
    wire("^>a", a=returning({"__private__": "hush", "value": "loud"})).compile(observers=[diary]).invoke({})
    assert "loud" in repr(diary) and "hush" not in repr(diary)


def test_a_hooks_argument_may_have_a_default():
    class Lenient:
        def stepgraph_run_end(self, output=None):
            self.output = output

    observer = Lenient()
    wire("^>a").compile(observers=[observer]).invoke({})
    assert observer.output == {"log": ["a"]}


async def awaited(self): ...


@pytest.mark.parametrize(
    ("methods", "said"),
    [
        ({"stepgraph_task_ended": lambda self: None}, "Did you mean 'stepgraph_task_end'"),
        ({"stepgraph_task_end": lambda self, result: None}, "result"),
        ({"stepgraph_task_end": awaited}, "async"),
        ({"stepgraph_task_end": lambda self, *, task: None}, "keyword-only"),
        ({}, "not an observer"),
    ],
)
def test_an_observer_that_could_not_work_is_refused_at_compile(methods, said):
    with pytest.raises(PluginError, match=said):
        wire("^>a").compile(observers=[type("Observer", (), methods)()])
