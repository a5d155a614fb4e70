"""The laws that whole graphs must keep, whichever checkpointer or executor serves them.

Nodes here share nothing with the test but their input and result, as they may run in another process.
"""

from __future__ import annotations

import asyncio
import operator
from collections.abc import Callable
from random import Random
from typing import Annotated, Any, TypedDict
from uuid import uuid4

import pytest

from stepgraph.graph import START, StateGraph
from stepgraph.runtime import get_runtime
from stepgraph.testing._laws import Suite, expect, law, raises, require
from stepgraph.types import Command, RetryPolicy, Send, interrupt

Config = dict[str, Any]


class State(TypedDict, total=False):
    log: Annotated[list[Any], operator.add]
    item: Any


class Runner:
    """Calls graphs and savers through their sync methods, or through their async ones."""

    def __init__(self, asynchronous: bool, options: dict[str, Any]) -> None:
        self.asynchronous, self.options = asynchronous, options
        self.threads: list[str] = []

    def thread(self) -> Config:
        """The config of an unused thread, so that the store need not be empty."""
        self.threads.append(f"conformance-{uuid4().hex}")
        return {"configurable": {"thread_id": self.threads[-1]}}

    def compile(self, builder: StateGraph[Any], **options: Any) -> Any:
        return builder.compile(**{**self.options, **options})

    def __call__(self, target: Any, method: str, *args: Any, **options: Any) -> Any:
        if self.asynchronous:
            return asyncio.run(getattr(target, f"a{method}")(*args, **options))
        return getattr(target, method)(*args, **options)

    def all(self, target: Any, method: str, *args: Any, **options: Any) -> list[Any]:
        """Everything that an iterating method yields."""

        async def gather() -> list[Any]:
            return [item async for item in getattr(target, f"a{method}")(*args, **options)]

        return asyncio.run(gather()) if self.asynchronous else list(getattr(target, method)(*args, **options))


def chain(**nodes: Any) -> StateGraph[Any]:
    """The nodes, one after another."""
    return StateGraph(State).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def fan_out(node: Any, width: int) -> StateGraph[Any]:
    """``width`` tasks of one node in one step, with ``item`` counting from 0."""
    builder: StateGraph[Any] = StateGraph(State).add_node("work", node)
    return builder.add_conditional_edges(START, lambda _: [Send("work", {"item": item}) for item in range(width)])


def logs(entry: object) -> Callable[[State], State]:
    """A node that adds one entry to the log."""
    return lambda _: {"log": [entry]}


def _questions(result: dict[str, Any]) -> list[Any]:
    return [pending.value for pending in result.get("__interrupt__", ())]


class BothWays(Suite):
    """A law that takes ``run`` is checked through the sync methods, and again through the async ones."""

    @pytest.fixture(params=["sync", "async"])
    def run(self, request: pytest.FixtureRequest) -> Runner:
        return Runner(request.param == "async", {})


class GraphLaws(Suite):
    """A subclass supplies the fixture ``_compile_options``, which puts its plugin into each graph."""

    @pytest.fixture(params=["sync", "async"])
    def run(self, request: pytest.FixtureRequest, _compile_options: dict[str, Any]) -> Any:
        runner = Runner(request.param == "async", _compile_options)
        yield runner
        for thread in runner.threads:
            _compile_options["checkpointer"].delete_thread(thread)

    @law
    def test_a_thread_carries_on_across_runs(self, run: Runner) -> None:
        """Each run of a thread starts from where the last one ended, and its history has every step, newest first."""
        graph, thread = run.compile(chain(a=logs("a"), b=logs("b"))), run.thread()
        for turn in range(1, 4):
            expect("The log", run(graph, "invoke", {"log": ["in"]}, thread)["log"], ["in", "a", "b"] * turn)
        steps = [snapshot.metadata["step"] for snapshot in run.all(graph, "get_state_history", thread)]
        expect("The history's list of steps", steps, list(range(10, -2, -1)))

    @law
    def test_fan_out_keeps_every_result_in_order(self, run: Runner) -> None:
        """Every task of a wide step runs on its own input, and the results apply in the order sent."""
        graph, thread = run.compile(fan_out(lambda state: {"log": [state["item"]]}, 24)), run.thread()
        expect("The log", run(graph, "invoke", {}, thread)["log"], list(range(24)))
        expect("The stored log", run(graph, "get_state", thread).values["log"], list(range(24)))

    @law
    def test_values_keep_their_types(self, run: Runner) -> None:
        """Values come back as they were written, whatever their type or size."""
        large = Random(0).randbytes(2**20)  # which does not compress
        value = [(1, "é\x00\ud800"), {2, 3}, {4: None}, 2**80, -0.0, large]
        graph, thread = run.compile(chain(echo=lambda state: {"log": state["item"]})), run.thread()
        run(graph, "invoke", {"item": value}, thread)
        expect("The stored log", repr(run(graph, "get_state", thread).values["log"]), repr(value))

    @law
    def test_repeated_interrupts(self, run: Runner) -> None:
        """A node that asks several questions pauses at each, and gets each answer in its place."""

        def ask(_: State) -> State:
            return {"log": [interrupt(question) for question in range(3)]}

        graph, thread = run.compile(chain(ask=ask, end=logs("end"))), run.thread()
        result = run(graph, "invoke", {}, thread)
        for question, answer in enumerate(["yes", 0, "no"]):
            expect("The list of open questions", _questions(result), [question])
            stored = [pending.value for pending in run(graph, "get_state", thread).interrupts]
            expect("The stored list of open questions", stored, [question])
            result = run(graph, "invoke", Command(resume=answer), thread)
        expect("The result", result, {"log": ["yes", 0, "no", "end"]})

    @law
    def test_finished_siblings_do_not_run_again(self, run: Runner) -> None:
        """Parallel tasks are answered one by one, and those that finished before a pause do not run again."""

        def work(state: State) -> State:
            return {"log": [interrupt(state["item"]) if state["item"] else uuid4().hex]}

        graph, thread = run.compile(fan_out(work, 3)), run.thread()
        first, second = run(graph, "invoke", {}, thread)["__interrupt__"]
        (finished,) = run(graph, "get_state", thread).values["log"]
        result = run(graph, "invoke", Command(resume={second.id: f"to {second.value}"}), thread)
        expect("The list of open questions", _questions(result), [first.value])
        result = run(graph, "invoke", Command(resume={first.id: f"to {first.value}"}), thread)
        expect("The result", result, {"log": [finished, "to 1", "to 2"]})

    @law
    def test_sibling_forks(self, run: Runner) -> None:
        """Forks of one checkpoint each go their own way, and leave the original history as it was."""
        graph, thread = run.compile(chain(a=logs("a"), b=logs("b"), c=logs("c"))), run.thread()
        run(graph, "invoke", {}, thread)
        history = run.all(graph, "get_state_history", thread)
        point = next(snapshot for snapshot in history if snapshot.next == ("b",))
        forks = {name: run(graph, "update_state", point.config, {"log": [name]}) for name in ("left", "right")}
        for name, fork in forks.items():
            expect(f"The log of the {name} fork", run(graph, "invoke", None, fork)["log"], ["a", name, "b", "c"])
        for name, fork in forks.items():
            expect(f"The start of the {name} fork", run(graph, "get_state", fork).values["log"], ["a", name])
        for snapshot in history:
            expect("An earlier checkpoint", run(graph, "get_state", snapshot.config).values, snapshot.values)

    @law
    def test_subgraphs_pause_and_resume(self, run: Runner) -> None:
        """Parallel subgraphs each keep their own place through a pause, two levels down."""

        def ask(state: State) -> State:
            return {"log": [(state["item"], interrupt(state["item"]))]}

        inner = chain(mark=lambda state: {"item": (state["item"], uuid4().hex)}, ask=ask).compile()
        middle = chain(inner=inner).compile()
        graph = run.compile(fan_out(lambda state: {"log": middle.invoke(state)["log"]}, 2))
        thread = run.thread()
        pending = sorted(run(graph, "invoke", {}, thread)["__interrupt__"], key=lambda question: question.value)
        expect("The list of tasks that asked", [question.value[0] for question in pending], [0, 1])
        result = run(graph, "invoke", Command(resume={question.id: question.value[0] for question in pending}), thread)
        expect("The result", result, {"log": [(question.value, question.value[0]) for question in pending]})

    @law
    def test_a_failed_step_changes_nothing(self, run: Runner) -> None:
        """A node's own exception reaches the caller, none of that step's writes apply, and the thread can resume."""

        def work(state: State) -> State:
            if state["item"] == 1 and get_runtime().context == "fail":
                raise ZeroDivisionError("on purpose")
            return {"log": [state["item"]]}

        graph, thread = run.compile(fan_out(work, 3)), run.thread()
        with raises(ZeroDivisionError, "The run"):
            run(graph, "invoke", {"log": ["in"]}, thread, context="fail")
        expect("The stored state", run(graph, "get_state", thread).values, {"log": ["in"]})
        expect("The resumed run's log", run(graph, "invoke", None, thread, context="pass")["log"], ["in", 0, 1, 2])

    @law
    def test_retries(self, run: Runner) -> None:
        """Each retry calls the node afresh."""

        def flaky(_: State) -> State:
            info = get_runtime().execution_info
            require(info, "The node has no execution_info.")
            if info and info.node_attempt < 3:
                raise ConnectionError("on purpose")
            return {"log": ["third time"]}

        policy = RetryPolicy(initial_interval=0.001, jitter=False)
        builder = StateGraph(State).add_node("flaky", flaky, retry_policy=policy).add_edge(START, "flaky")
        expect("The result", run(run.compile(builder), "invoke", {}, run.thread()), {"log": ["third time"]})
