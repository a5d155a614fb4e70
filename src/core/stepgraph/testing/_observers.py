"""The suite for observers."""

from __future__ import annotations

import gc
import logging
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial
from threading import Barrier, BrokenBarrierError, Lock
from traceback import format_exception
from typing import Any

import pytest

from stepgraph import checkpointer
from stepgraph.func import task
from stepgraph.graph import START, StateGraph
from stepgraph.runtime import get_runtime
from stepgraph.testing._graphs import BothWays, Runner, State, chain, fan_out, logs
from stepgraph.testing._laws import Violation, at_once, expect, law, require, transcript
from stepgraph.testing._shared import closing
from stepgraph.types import Command, RetryPolicy, interrupt


class _Failures(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.seen: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "stepgraph" and record.exc_info and record.exc_info[1]:
            self.seen.append(f"{record.getMessage()}\n{''.join(format_exception(record.exc_info[1], limit=-1))}")


@contextmanager
def _no_hook_fails() -> Iterator[None]:
    """A run only logs what an observer raises, so that is where to look."""
    logger, failures = logging.getLogger("stepgraph"), _Failures()
    logger.addHandler(failures)
    try:
        yield
    finally:
        logger.removeHandler(failures)
    if failures.seen:
        raise Violation(failures.seen[0])


def _flaky(_: State) -> State:
    info = get_runtime().execution_info
    if info and info.node_attempt < 2:
        raise ConnectionError
    return {"log": ["second time"]}


def _calls_tasks(_: State) -> State:
    return {"log": [task(lambda: "called")().result()]}


def _programs() -> dict[str, tuple[StateGraph[Any], dict[str, Any]]]:
    """Graphs that end in every way that a run can, each with its options."""
    ask = chain(ask=lambda _: {"log": [interrupt({"why": ["?"]})]})
    retried = StateGraph(State).add_node(_flaky, retry_policy=RetryPolicy(initial_interval=0.001, jitter=False))
    return {
        "writes nested values": (chain(a=logs({"secret": [1]}), b=lambda state: {"item": state["log"][-1:]}), {}),
        "writes nothing": (chain(quiet=lambda _: None), {}),
        "sends to one node three times": (fan_out(lambda state: {"log": [state["item"]]}, 3), {}),
        "fails": (chain(a=logs("a"), fail=lambda _: 1 / 0), {}),
        "retries a node": (retried.add_edge(START, "_flaky"), {}),
        "pauses at an interrupt and is resumed": (ask, {}),
        "pauses at a breakpoint and is resumed": (chain(a=logs("a"), b=logs("b")), {"interrupt_before": ["b"]}),
        "pauses in a subgraph and is resumed": (chain(a=logs("a"), inner=ask.compile()), {}),
        "calls a @task": (chain(caller=_calls_tasks), {}),
    }


def _play(run: Runner, builder: StateGraph[Any], **options: Any) -> list[Any]:
    """All that the caller of a graph can see of a run, and of its resumption."""
    graph, thread = builder.compile(checkpointer("memory"), **options), run.thread()
    given = {"log": [{"in": [0]}], "item": {"password": "x"}}
    seen: list[Any] = [given]
    try:
        result = run(graph, "invoke", given, thread)
        questions = [question.value for question in result.pop("__interrupt__", ())]
        seen += [deepcopy(result), questions]
        if run(graph, "get_state", thread).next:
            seen.append(run(graph, "invoke", Command(resume="yes") if questions else None, thread))
    except ZeroDivisionError as error:
        seen.append(error.args)
    return [*seen, run(graph, "get_state", thread).values]


class _Awkward:
    """A value that cannot be copied, pickled or written as JSON."""

    def __init__(self) -> None:
        self.lock = Lock()


class ObserverConformance(BothWays):
    """Define ``make()`` to return the observer. The kit closes it after each law, if it has ``close``."""

    @pytest.fixture
    def observer(self) -> Iterator[Any]:
        with closing(self.make()) as made:
            yield made

    @law
    def test_its_methods_are_hooks(self, observer: Any) -> None:
        """Each stepgraph_* method is named after an event, takes some of that event's arguments, and is not async."""
        chain(a=logs("a")).compile(observers=[observer]).invoke({})

    @law
    def test_no_event_makes_it_raise(self, observer: Any, run: Runner) -> None:
        """No hook raises, however a run goes. A run only logs such an error, so it would be easy to miss."""
        for what, (builder, options) in _programs().items():
            with transcript(f"a graph that {what}"), _no_hook_fails():
                _play(run, builder, observers=[observer], **options)

    @law
    def test_it_takes_any_value(self, observer: Any, run: Runner) -> None:
        """No hook raises because a value is not JSON or cannot be copied, or because a run has no thread."""
        loop: list[Any] = []
        loop.append(loop)
        for value in (None, b"\xff", {(1, 2): {3}}, "\x00\ud800%s{}", float("nan"), _Awkward(), loop):
            graph = chain(echo=lambda state: {"log": [state["item"]]}).compile(observers=[observer])
            with transcript(f"a graph with no checkpointer, whose state holds {value!r}"), _no_hook_fails():
                run(graph, "invoke", {"item": value})

    @law
    def test_it_changes_nothing(self, observer: Any, run: Runner) -> None:
        """A run gives and stores the same with the observer as without. Copy what a hook is given before editing it."""
        for what in _programs():  # each side gets graphs of its own, as a node's constants may have been edited
            with transcript(f"a graph that {what}"):
                (watched, options), (plain, _) = _programs()[what], _programs()[what]
                seen = _play(run, watched, observers=[observer], **options)
                expect("The list of the input, the results and the stored state", seen, _play(run, plain, **options))

    @law
    def test_runs_and_tasks_may_overlap(self, observer: Any, run: Runner) -> None:
        """One observer serves many runs and tasks at once. Keep state by run.id and task.id, and never block."""
        everyone = Barrier(6, timeout=self._moment)
        graph = fan_out(lambda _: {"log": [everyone.wait()]}, 3).compile(observers=[observer])
        with _no_hook_fails(), suppress(BrokenBarrierError):
            at_once(partial(run, graph, "invoke", {}) for _ in range(2))
        require(not everyone.broken, "Tasks that should have overlapped were made to wait for each other.")

    @law
    def test_it_lets_ended_runs_go(self, observer: Any) -> None:
        """It holds no RunInfo or TaskInfo of an ended run, as each keeps the whole state alive. Keep their ids."""
        graph, context = chain(a=logs("a")).compile(observers=[observer], executor="inline"), _Awkward()
        alive = weakref.ref(context)
        graph.invoke({}, context=context)
        del context
        graph.invoke({})  # holding only the latest run is no leak
        gc.collect()
        require(alive() is None, "An ended run was still in memory after the next one.")
