import operator

import pytest

from kernel.graphs import both
from stepgraph.channels import BinaryOperatorAggregate, EphemeralValue, LastValue, NamedBarrierValue, Topic
from stepgraph.constants import TASKS
from stepgraph.pregel import ChannelWrite, ChannelWriteEntry, NodeBuilder, Pregel, PregelNode
from stepgraph.types import Send


def pregel(nodes, inputs="a", outputs="c", **channels):
    channels = {name: LastValue(int) for name in "abc"} | channels
    return Pregel(nodes=nodes, channels=channels, input_channels=inputs, output_channels=outputs)


def on(name):
    return NodeBuilder().subscribe_only(name)


@both
def test_nodes_chain_through_channels_and_actions_through_do(run):
    nodes = {"one": on("a").do(run.node(lambda n: n + 1)).do(str).write_to("b"), "two": on("b").do(len).write_to("c")}
    assert run.invoke(pregel(nodes), 99) == 3
    assert run.invoke(pregel(nodes, ["a"], ["b", "c"]), {"a": 99}) == {"b": "100", "c": 3}
    assert run.invoke(pregel(nodes), 99, output_keys="b") == "100"
    assert run.stream(pregel(nodes), 99, stream_mode="updates") == [{"one": {"b": "100"}}, {"two": {"c": 3}}]


@both
def test_subscribing_wakes_a_node_and_reading_does_not(run):
    node = NodeBuilder().subscribe_to("a", read=False).read_from("b").write_to("c")
    graph = pregel({"node": node}, ["a", "b"])
    assert run.invoke(graph, {"a": 1, "b": 2}) == {"b": 2}
    assert run.invoke(graph, {"b": 2}) is None
    assert graph.trigger_to_nodes == {"a": ["node"]}


@both
def test_skip_none_ends_a_cycle(run):
    node = on("a").do(lambda text: text * 2 if len(text) < 5 else None).write_to(ChannelWriteEntry("a", skip_none=True))
    graph = pregel({"grow": node}, ["a"], ["a"], a=EphemeralValue(str))
    assert run.invoke(graph, {"a": "x"}) == {"a": "x" * 8}


@both
def test_keywords_write_constants_or_functions_of_the_result(run):
    graph = pregel({"node": on("a").write_to(b=7, c=lambda n: -n)}, outputs=["b", "c"])
    assert run.invoke(graph, 2) == {"b": 7, "c": -2}


@both
def test_a_barrier_waits_for_writers_of_different_steps(run):
    nodes = {
        "one": on("a").write_to("b", "all", gate="one"),
        "two": on("b").do(lambda n: n * 10).write_to("all", gate="two"),
        "sum": NodeBuilder()
        .subscribe_to("gate", read=False)
        .read_from("all")
        .do(lambda s: sum(s["all"]))
        .write_to("c"),
    }
    graph = pregel(nodes, all=Topic(int, accumulate=True), gate=NamedBarrierValue(str, {"one", "two"}))
    assert run.invoke(graph, 2) == 22


@both
def test_a_hand_made_node_can_send(run):
    fan = PregelNode(
        channels="a",
        triggers=["a"],
        bound=lambda count: [Send("work", n) for n in range(count)],
        writers=[ChannelWrite([ChannelWriteEntry(TASKS), Send("work", "fixed")])],
    )
    nodes = {"fan": fan, "work": NodeBuilder().do(lambda n: [n]).write_to("c")}
    assert run.invoke(pregel(nodes, c=BinaryOperatorAggregate(list, operator.add)), 2) == [0, 1, "fixed"]


def test_meta_reaches_the_nodes_config():
    node = on("a").meta("tag", owner="me").do(lambda _, config: (config["tags"], config["metadata"]["owner"]))
    assert pregel({"node": node.write_to("c")}).invoke(1) == (["tag"], "me")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: pregel({"n": on("ghost")}),
        lambda: pregel({"n": on("a").write_to("ghost")}),
        lambda: pregel({"n": on("a")}, inputs="ghost"),
        lambda: pregel({"n": on("a")}, outputs=["ghost"]),
        lambda: pregel({"n": on("a")}).invoke(1, output_keys="ghost"),
    ],
)
def test_a_channel_that_does_not_exist_is_named(mistake):
    with pytest.raises(ValueError, match="'ghost', which does not exist"):
        mistake()


def test_a_node_that_is_a_bare_function_is_told_about_the_builder():
    with pytest.raises(TypeError, match=r"'n'.*NodeBuilder"):
        pregel({"n": len})


def test_copy_and_with_config_leave_the_original_alone():
    graph = pregel({"n": on("a").do(lambda _, config: config["configurable"].get("who")).write_to("c")})
    assert graph.with_config(configurable={"who": "ada"}).invoke(1) == "ada"
    assert graph.copy({"config": {"configurable": {"who": "bo"}}}).invoke(1) == "bo"
    assert graph.invoke(1) is None
    with pytest.raises(TypeError, match="Did you mean 'step_timeout'"):
        graph.copy({"step_timout": 1})
