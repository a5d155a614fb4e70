import asyncio
import logging
import operator
from typing import Annotated, TypedDict

import pytest

import stepgraph
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, StateGraph
from stepgraph.types import Command, RetryPolicy, Send, interrupt


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]


def joined(**options):
    builder = StateGraph(State)
    builder.add_node("left", lambda state: {"log": ["a secret"], "__private__": 1})
    builder.add_node("right", lambda state: None)
    builder.add_node("merge", lambda state: None)
    builder.add_edge(START, "left").add_edge("left", "right").add_edge(["left", "right"], "merge")
    return builder.compile(observers=[stepgraph.observer("log", **options)])


def single(node, name="work", **options):
    return StateGraph(State).add_node(name, node, **options).add_edge(START, name)


def watched(builder, checkpointer=None):
    lines = []
    return builder.compile(checkpointer, observers=[stepgraph.observer("log", write=lines.append)]), lines


@pytest.mark.parametrize("call", [lambda graph: graph.invoke({}), lambda graph: asyncio.run(graph.ainvoke({}))])
def test_reports_each_plan_and_version_change_but_no_value(call):
    lines = []
    call(joined(write=lines.append))
    assert lines == [
        "step -1:   __start__ v0 -> v1 written by the input",
        "step 0: plan START",
        "step 0:   branch:to:left v0 -> v2 written by START",
        "step 0:   __start__ v1 -> v2 cleared",
        "step 1: plan left (branch:to:left)",
        "step 1:   log v0 -> v3 written by left",
        "step 1:   branch:to:right v0 -> v3 written by left",
        "step 1:   join:left+right:merge v0 -> v3 written by left (has 1 of 2 sources)",
        "step 1:   branch:to:left v2 -> v3 cleared",
        "step 2: plan right (branch:to:right)",
        "step 2:   join:left+right:merge v3 -> v4 written by right (has 2 of 2 sources)",
        "step 2:   branch:to:right v3 -> v4 cleared",
        "step 3: plan merge (join:left+right:merge)",
        "step 3:   join:left+right:merge v4 -> v5 consumed",
    ]


def test_channels_chooses_by_name_or_pattern_and_keeps_the_plans():
    lines = []
    joined(write=lines.append, channels=["log", "join:*"]).invoke({})
    assert {line.split()[2] for line in lines} == {"plan", "log", "join:left+right:merge"}
    assert "step 2: plan right (branch:to:right)" in lines


@pytest.mark.parametrize(
    ("options", "name", "level"),
    [
        ({}, "stepgraph.steps", logging.INFO),
        ({"logger": "app", "level": "debug"}, "app", logging.DEBUG),
        ({"logger": logging.getLogger("own"), "level": logging.WARNING}, "own", logging.WARNING),
    ],
)
def test_lines_go_to_logging_with_their_thread_and_step(caplog, options, name, level):
    with caplog.at_level(logging.DEBUG):
        joined(**options).invoke({}, {"configurable": {"thread_id": "t"}})
    record = next(record for record in caplog.records if "plan right" in record.getMessage())
    assert (record.name, record.levelno, record.thread_id, record.step) == (name, level, "t", 2)


def test_write_replaces_logging(caplog):
    with caplog.at_level(logging.DEBUG, "stepgraph"):
        joined(write=len).invoke({})
    assert not caplog.records


def test_sends_are_counted_and_subgraphs_are_named():
    builder = StateGraph(State).add_node("inner", single(lambda state: None).compile())
    graph, lines = watched(builder.add_conditional_edges(START, lambda state: [Send("inner", {})] * 3))
    graph.invoke({})
    assert "step 1: plan inner (3 Sends)" in lines
    assert lines.count("[inner] step 1: plan work (branch:to:work)") == 3


def test_a_pause_is_reported_and_versions_go_on_after_it():
    graph, lines = watched(single(lambda state: {"log": [interrupt("?")]}), InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    graph.invoke({"log": []}, config)
    assert lines[-1] == "step 1:   work paused at an interrupt"
    lines.clear()
    graph.invoke(Command(resume=1), config)
    assert lines[:2] == ["step 1: plan work (branch:to:work)", "step 1:   log v2 -> v3 written by work"]


def test_retries_and_failures_are_reported():
    def fail(state):
        raise ConnectionError("down")

    graph, lines = watched(single(fail, retry_policy=RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)))
    with pytest.raises(ConnectionError):
        graph.invoke({})
    assert lines[-2:] == [
        "step 1:   work raised ConnectionError('down') and is retried in 0.0 s",
        "step 1:   work failed with ConnectionError('down')",
    ]


def test_a_name_cannot_forge_a_line_or_steer_the_terminal():
    graph, lines = watched(single(lambda state: None, "a\n\x1b[2J%s"))
    graph.invoke({})
    assert all(line.isprintable() for line in lines)
    assert any(r"plan a\n\x1b[2J%s" in line for line in lines)


@pytest.mark.parametrize("options", [{"channels": "log"}, {"level": "loud"}, {"write": "x"}, {"logger": 1}])
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(options))} takes"):
        stepgraph.observer("log", **options)
