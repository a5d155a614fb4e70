"""What is stored of earlier attempts, and of why a run stopped."""

from contextlib import suppress

import pytest

from browser.graphs import traced
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.errors import GraphDrained, GraphRecursionError, InvalidUpdateError
from stepgraph.func import task
from stepgraph.runtime import RunControl
from stepgraph.types import Command, RetryPolicy, interrupt

RETRY = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)


def flaky(*errors):
    left = list(errors)

    def node(state):
        if left:
            raise left.pop(0)

    return node


def tasks_of(graph, config, node):
    columns = traced(graph, config)["scopes"][0]["columns"]
    return [task for column in columns for task in column.get("tasks", ()) if task["node"] == node]


def attempts(graph, config, node="a"):
    return [
        [one.get("error", one["status"]) for one in task.get("attempts", ())] for task in tasks_of(graph, config, node)
    ]


class Counting(InMemorySaver):
    writes = 0

    def write(self, thread, ns, changes, *rest):
        self.writes += 1
        return super().write(thread, ns, changes, *rest)


@pytest.mark.parametrize("edges", ["START>a", "START>a START>b"], ids=["alone", "beside another"])
def test_a_retry_keeps_its_errors_and_costs_no_write(wired, config, edges):
    def run(*errors):
        graph = wired(edges, a={"action": flaky(*errors), "retry_policy": RETRY}).compile(Counting())
        graph.invoke({}, config)
        return graph

    retried = run(KeyError(1), OSError("two"))
    assert attempts(retried, config) == [["KeyError(1)", "OSError('two')", "ran"]]
    assert "It took 3 attempts. The last to fail raised OSError('two')." in str(retried.explain(config, "a"))
    assert retried.checkpointer.writes == run().checkpointer.writes


def test_an_error_handler_is_an_attempt_of_its_own(wired, config):
    options = {"action": flaky(KeyError(1)), "error_handler": lambda state: {"value": interrupt("Go on?")}}
    graph = wired("START>a", a=options).compile(InMemorySaver())
    graph.invoke({}, config)
    assert attempts(graph, config) == [["KeyError(1)", "paused"]]
    graph.invoke(Command(resume=1), config)
    assert attempts(graph, config) == [["KeyError(1)", "paused", "handled"]]


def test_a_task_function_keeps_its_attempts_too(wired, config):
    fetch = task(flaky(KeyError(1)), name="fetch", retry_policy=RETRY)
    graph = wired("START>a", a=lambda state: fetch(0).result()).compile(InMemorySaver())
    graph.invoke({}, config)
    assert attempts(graph, config, "fetch") == [["KeyError(1)", "ran"]]


def test_an_error_outlasts_an_update_in_its_nodes_name(wired, config):
    graph = wired("START>a", a=flaky(KeyError(1))).compile(InMemorySaver())
    with suppress(KeyError):
        graph.invoke({}, config)
    graph.update_state(config, {"value": 1}, as_node="a")
    assert attempts(graph, config) == [["KeyError(1)", "updated"]]


def test_a_result_that_a_channel_refuses_counts_as_a_failure(wired, config):
    graph = wired("START>a START>b", a=lambda s: {"value": 1}, b=lambda s: {"value": 2}).compile(InMemorySaver())
    for given in ({}, None):
        with pytest.raises(InvalidUpdateError):
            graph.invoke(given, config)
    assert [error[:18] for error in attempts(graph, config)[0]] == ["InvalidUpdateError"] * 2


def test_a_fork_that_answers_anew_has_none_of_the_other_branchs_failures(wired, config):
    graph = wired("START>a", a=lambda state: {"value": 1 / interrupt("By?")}).compile(InMemorySaver())
    graph.invoke({}, config)
    paused = graph.get_state(config).config
    with suppress(ZeroDivisionError):
        graph.invoke(Command(resume=0), config)
    graph.invoke(Command(resume=1), config)
    graph.invoke(Command(resume=2), paused)
    assert [len(one) for one in attempts(graph, config)] == [3, 2]
    assert attempts(graph, config)[1] == ["paused", "ran"]


def test_an_error_without_a_repr_is_still_retried(wired, config):
    class Mute(Exception):
        __repr__ = None

    graph = wired("START>a", a={"action": flaky(Mute()), "retry_policy": RETRY}).compile(InMemorySaver())
    graph.invoke({}, config)
    assert attempts(graph, config) == [["Mute", "ran"]]


def test_only_the_latest_attempts_and_questions_are_kept(wired, config):
    policy = RETRY._replace(max_attempts=200)
    graph = wired("START>a", a={"action": flaky(*map(KeyError, range(150))), "retry_policy": policy})
    graph = graph.compile(InMemorySaver())
    graph.invoke({}, config)
    assert attempts(graph, config) == [[*(f"KeyError({n})" for n in range(51, 150)), "ran"]]

    graph = wired("START>a", a=lambda s: {"log": [interrupt(c * 100_000) for c in "wxyz"]}).compile(InMemorySaver())
    for given in ({}, *[Command(resume=1)] * 4):
        graph.invoke(given, config)
    assert attempts(graph, config) == [["paused"] * 4 + ["ran"]]
    assert len(tasks_of(graph, config, "a")[0]["questions"]) == 2


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_an_explanation_names_the_recursion_limit(wired, config, durability):
    graph = wired("START>a a>a").compile(InMemorySaver())
    with pytest.raises(GraphRecursionError):
        graph.invoke({}, {**config, "recursion_limit": 5}, durability=durability)
    assert "has not run: " in (text := graph.explain(config, "a").reasons[-1].text)
    assert "Recursion limit of 5 reached before the run ended. The cycle a -> a kept firing." in text


def test_an_explanation_names_a_drain_and_a_breakpoint_of_the_call(wired, config):
    control = RunControl()
    graph = wired("START>a a>b b>c", a=lambda state: control.request_drain("deploy")).compile(InMemorySaver())
    with pytest.raises(GraphDrained):
        graph.invoke({}, config, control=control)
    assert graph.explain(config, "b").reasons[0].text.endswith("The run was asked to drain: deploy.")
    graph.invoke(None, config, interrupt_after=["b"])
    assert graph.explain(config, "c").reasons[0].text.endswith("The run stopped at the breakpoint after 'b'.")
