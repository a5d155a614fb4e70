import pytest

import stepgraph
from kernel.graphs import THREAD, both, returning, wire
from stepgraph.channels import LastValue
from stepgraph.errors import GraphRecursionError
from stepgraph.pregel import NodeBuilder, Pregel


def timeline(run, builder, given):
    saver = stepgraph.checkpointer("memory")
    run.invoke(builder.compile(saver), given, THREAD)
    return [found.checkpoint for found in saver.list(THREAD)][::-1]


@both
def test_the_timeline_of_a_then_b(run):
    steps = timeline(run, wire("^>a>b", a=returning({"value": 2}), b=returning(None)), {"value": 1})
    assert [step["channel_versions"] for step in steps] == [
        {"__start__": 1},
        {"__start__": 2, "value": 2, "branch:to:a": 2},
        {"__start__": 2, "value": 3, "branch:to:a": 3, "branch:to:b": 3},
        {"__start__": 2, "value": 3, "branch:to:a": 3, "branch:to:b": 4},
    ]
    assert [step["updated_channels"] for step in steps] == [
        ["__start__"],
        ["branch:to:a", "value"],
        ["branch:to:b", "value"],
        [],
    ]
    assert steps[-1]["versions_seen"] == {
        "__start__": {"__start__": 1},
        "a": {"branch:to:a": 2},
        "b": {"branch:to:b": 3},
    }


@both
def test_an_equal_value_is_still_a_change(run):
    steps = timeline(run, wire("^>a", a=returning({"value": 1})), {"value": 1})
    assert [step["channel_versions"].get("value") for step in steps] == [None, 2, 3]


@both
def test_finishing_shares_the_steps_one_version(run):
    steps = timeline(run, wire("^>a>z ^>b>c", defer=["z"]), {})
    assert [max(step["channel_versions"].values()) for step in steps] == [1, 2, 3, 4, 5]
    assert [step["channel_versions"].get("branch:to:z") for step in steps] == [None, None, 3, 4, 5]
    assert ["branch:to:z" in step["updated_channels"] for step in steps] == [False, False, False, True, False]


@both
def test_a_lasting_value_wakes_a_node_once_for_each_version(run):
    calls = []

    def graph(target):
        node = NodeBuilder().subscribe_only("x").do(lambda x: calls.append(x) or x).write_to(target)
        channels = {"x": LastValue(int), "y": LastValue(int)}
        return Pregel(nodes={"n": node}, channels=channels, input_channels="x", output_channels=target)

    assert (run.invoke(graph("y"), 7), calls) == (7, [7])
    with pytest.raises(GraphRecursionError):
        run.invoke(graph("x"), 7, {"recursion_limit": 5})


@both
def test_a_resumed_run_passes_its_breakpoint_and_stops_at_the_next_turn(run):
    graph = wire("^>a>b>a").compile(stepgraph.checkpointer("memory"), interrupt_before=["b"])
    assert run.invoke(graph, {}, THREAD)["log"] == ["a"]
    assert run.invoke(graph, None, THREAD)["log"] == ["a", "b", "a"]
