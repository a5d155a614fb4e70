"""When Quorum and Arrived wake their node."""

import operator
from typing import Annotated, TypedDict

import pytest
from stepgraph_channels import Arrived, Quorum

from stepgraph import channel, checkpointer
from stepgraph.errors import InvalidUpdateError, StepgraphWarning
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Send

QUORUM, ARRIVED = channel("Quorum", k=2), channel("Arrived")


class State(TypedDict):
    log: Annotated[list, operator.add]
    routes: list


def build(join, rounds=1):
    """Sources a, b and c, of which "slow" reaches c four steps late. "joined" goes round again at once."""
    builder = StateGraph(State)
    for name in ("a", "b", "c", "joined", "slow", "slow2", "slow3", "slow4"):
        builder.add_node(name, lambda _, name=name: {"log": [] if name.startswith("slow") else [name]})
    for pair in [("slow", "slow2"), ("slow2", "slow3"), ("slow3", "slow4"), ("slow4", "c")]:
        builder.add_edge(*pair)
    builder.add_conditional_edges(START, lambda state: state["routes"])
    builder.add_conditional_edges("joined", lambda s: s["routes"] if s["log"].count("joined") < rounds else END)
    return builder.add_edge(["a", "b", "c"], "joined", join=join)


def log(join, *routes, rounds=1):
    return " ".join(build(join, rounds).compile().invoke({"routes": list(routes)})["log"])


def test_a_quorum_does_not_wait_for_a_straggler_or_fire_again_for_it():
    assert log(QUORUM, "a", "b", "slow") == "a b joined c"
    assert log(channel("Quorum", k=1), "a", "slow") == "a joined c"


def test_a_straggler_does_not_count_towards_the_next_round():
    quorum = Quorum(str, "abc", k=2)
    quorum.update(["a", "b"])
    quorum.consume()
    quorum.update(["a"])
    assert quorum.describe() == "has 1 source, with 2 of 3 needed, and will pass over the late arrival of c"
    quorum.update(["c"])
    assert not quorum.is_available()
    quorum.update(["c"])
    assert quorum.get() == ["a", "c"]


@pytest.mark.parametrize("routes", [["a", "b", "slow"], ["a", "b"], ["a", "b", "c"]])
def test_a_quorum_in_a_loop_fires_once_a_round(routes):
    assert log(QUORUM, *routes, rounds=4).count("joined") == 4


def test_a_source_that_one_run_skipped_counts_in_the_next():
    graph, thread = build(QUORUM).compile(checkpointer("memory")), {"configurable": {"thread_id": "t"}}
    graph.invoke({"routes": ["a", "b"]}, thread)
    assert graph.invoke({"routes": ["b", "c"]}, thread)["log"] == ["a", "b", "joined", "b", "c", "joined"]


def test_many_tasks_of_one_source_are_not_a_quorum():
    with pytest.warns(StepgraphWarning, match="still waiting for b, c"):
        assert log(QUORUM, Send("a", {}), Send("a", {})) == "a a"


def test_arrived_waits_for_every_source_that_runs():
    assert log(ARRIVED, "a", "b", "slow") == "a b c joined"
    assert log(ARRIVED, "a", "slow") == "a c joined"
    assert log(ARRIVED, "a", rounds=2) == "a joined a joined"


def test_arrived_does_not_wait_for_the_end_once_all_have_run():
    assert log(ARRIVED, "a", "b", "c", "slow") == "a b c joined c joined"


def test_arrived_stays_closed_if_no_source_ran():
    assert log(ARRIVED) == ""


def test_arrived_says_what_it_waits_for():
    join = Arrived(str, "abc")
    join.update(["b"])
    assert join.describe() == "has 1 of 3 sources, and waits for the rest until nothing else is left to run"
    assert join.waiting_for() == {"a", "c"}


@pytest.mark.parametrize(("k", "message"), [(0, "at least 1"), (4, "only 3 sources")])
def test_a_quorum_that_cannot_be_met_is_refused_at_compile(k, message):
    with pytest.raises(ValueError, match=message):
        build(channel("Quorum", k=k)).compile()


def test_a_stranger_is_not_a_source():
    with pytest.raises(InvalidUpdateError, match="not a source"):
        Arrived(str, "abc").update([["a"]])
