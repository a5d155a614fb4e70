"""Differences from LangGraph that the random comparison has to steer around."""

import operator
from typing import Annotated, TypedDict

import pytest

from stepgraph.channels import EphemeralValue, Topic
from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.graph import START, StateGraph
from stepgraph.types import Command, Send, interrupt

THREAD = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    brief: Annotated[int, EphemeralValue]
    topic: Annotated[list, Topic(int)]


def logs(name):
    return lambda _: {"log": [name]}


def asks(_):
    return {"log": [interrupt("first?"), interrupt("second?")]}


def side_by_side(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def test_a_deferred_node_waits_for_pending_sends():
    builder = StateGraph(State).add_node("a_last", logs("last"), defer=True).add_node("work", logs("work"))
    builder.add_edge(START, "a_last").add_conditional_edges(START, lambda _: [Send("work", {})])
    assert builder.compile().invoke({}) == {"log": ["work", "last"]}


@pytest.mark.parametrize("saver", [None, InMemorySaver()])
def test_a_command_as_first_input_is_applied_once_and_starts_at_start(saver):
    graph = side_by_side(a=logs("a")).add_node("b", logs("b")).compile(saver)
    assert graph.invoke(Command(update={"log": ["given"]}, goto="b"), THREAD) == {"log": ["given", "a", "b"]}


def test_an_answer_goes_to_one_question_only():
    graph = side_by_side(a=asks).compile(InMemorySaver())
    graph.invoke({}, THREAD)
    graph.invoke(Command(resume="one"), THREAD)
    assert [asked.value for asked in graph.invoke(None, THREAD)["__interrupt__"]] == ["second?"]


def test_a_paused_state_shows_what_siblings_wrote_to_channels_that_tick():
    graph = side_by_side(a=asks, b=lambda _: {"brief": 1, "topic": 2}).compile(InMemorySaver())
    graph.invoke({}, THREAD)
    assert graph.get_state(THREAD).values == {"log": [], "brief": 1, "topic": [2]}


def test_an_answered_question_is_not_pending_once_its_subgraph_is_at_a_breakpoint():
    inner = side_by_side(a=lambda _: {"log": [interrupt("?")]}).compile(interrupt_after=["a"])
    graph = side_by_side(inner=inner).compile(InMemorySaver())
    graph.invoke({}, THREAD)
    graph.invoke(Command(resume="yes"), THREAD)
    state = graph.get_state(THREAD)
    assert (state.next, state.interrupts) == (("inner",), ())


def test_an_update_finds_the_last_node_even_if_two_of_its_triggers_fired():
    builder = side_by_side(a=logs("a")).add_node("b", logs("b")).add_node("c", logs("c"))
    graph = builder.add_edge("a", "b").add_edge(["a"], "b").add_edge("b", "c").compile(InMemorySaver())
    graph.invoke({}, THREAD, interrupt_after=["b"])
    graph.update_state(THREAD, {"log": ["edit"]})
    assert graph.invoke(None, THREAD) == {"log": ["a", "b", "edit", "c"]}


def test_an_update_leaves_a_finished_tasks_result_alone():
    graph = side_by_side(a=asks, b=logs("b")).compile(InMemorySaver())
    graph.invoke({}, THREAD)
    paused = graph.get_state(THREAD).config
    graph.update_state(THREAD, {"log": ["edit"]}, as_node="b")
    assert [task.result for task in graph.get_state(paused).tasks] == [None, {"log": ["b"]}]


def test_an_update_inside_a_paused_subgraph_keeps_its_question_answerable_by_id():
    inner = side_by_side(a=lambda state: {"log": [interrupt("?"), len(state["log"])]}).compile()
    graph = side_by_side(inner=inner).compile(InMemorySaver())
    (asked,) = graph.invoke({}, THREAD)["__interrupt__"]
    graph.update_state(graph.get_state(THREAD, subgraphs=True).tasks[0].state.config, {"log": ["edit"]})
    assert graph.invoke(Command(resume={asked.id: "yes"}), THREAD) == {"log": ["edit", "yes", 1]}


def test_replaying_an_update_that_has_run_forks_and_lists_tasks_by_name():
    graph = side_by_side(z=logs("z"), a=logs("a")).compile(InMemorySaver())
    updated = graph.update_state(THREAD, {"log": []})
    graph.invoke(None, updated)
    chunks = list(graph.stream(None, updated, stream_mode="checkpoints"))
    assert [(chunk["metadata"]["source"], chunk["next"]) for chunk in chunks] == [("fork", ["a", "z"]), ("loop", [])]


def test_versions_are_integers():
    saver = InMemorySaver()
    side_by_side(a=logs("a")).compile(saver).invoke({"log": []}, THREAD)
    assert saver.get(THREAD)["channel_versions"] == {"__start__": 2, "log": 3, "branch:to:a": 3}
