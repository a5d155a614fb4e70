import enum
from typing import Literal

import pytest

from kernel.graphs import both, returning, wire
from stepgraph.errors import InvalidUpdateError
from stepgraph.graph import END, START
from stepgraph.types import Command, Send


class Name(enum.StrEnum):
    B = "b"


@both
def test_a_router_sees_its_own_nodes_writes_and_not_its_siblings(run):
    seen, builder = [], wire("^>a ^>b ^>c")
    builder.add_conditional_edges("b", run.node(lambda state: seen.append(state["log"]) or END))
    run.invoke(builder.compile(executor="inline"), {"log": ["in"]})
    assert seen == [["in", "b"]]


@both
@pytest.mark.parametrize(
    ("choice", "path_map", "log"),
    [
        ("b", None, "ab"),
        (Name.B, None, "ab"),
        (["c", "b", "b", END], None, "abc"),
        ([], None, "a"),
        (END, None, "a"),
        (False, {True: "b", False: "c"}, "ac"),
        (None, {None: "b"}, "ab"),
        ([Send("b", {}), "c"], ["c"], "acb"),
    ],
)
def test_what_a_router_may_return(run, choice, path_map, log):
    builder = wire("^>a b c").add_conditional_edges("a", run.node(returning(choice)), path_map)
    assert "".join(run.invoke(builder.compile(), {})["log"]) == log


@both
def test_several_routers_and_an_edge_all_apply(run):
    builder = wire("a>b c d").set_conditional_entry_point(lambda state: state["value"])
    builder.add_conditional_edges("a", returning("c")).add_conditional_edges("a", returning("d"))
    assert "".join(run.invoke(builder.compile(), {"value": "a"})["log"]) == "abcd"


@both
@pytest.mark.parametrize(
    ("result", "log"),
    [
        (Command(goto="c"), "bc"),
        (Command(goto=END), "b"),
        (Command(goto={"c"}), "bc"),
        (Command(goto=["c", Send("c", {})], update={"log": ["a"]}), "abcc"),
        (Send("c", {}), "bc"),
        ([Send("c", {}), Send("c", {})], "bcc"),
        ([{"log": ["a"]}, Command(goto="c")], "abc"),
        ([], "b"),
    ],
    ids=repr,
)
def test_commands_and_sends_add_to_static_edges(run, result, log):
    assert "".join(run.invoke(wire("^>a>b c", a=run.node(returning(result))).compile(), {})["log"]) == log


def test_a_route_missing_from_the_path_map_raises():
    def route(state) -> Literal["a"]:
        return "b"

    with pytest.raises(KeyError, match=r"'route' on '__start__' returned 'b'.*may return: 'a'"):
        wire("a b").add_conditional_edges(START, route).compile().invoke({})


@pytest.mark.parametrize("choice", [None, 5, START, {"log": []}, Send(END, {})], ids=repr)
def test_a_route_that_cannot_be_a_target_raises(choice):
    with pytest.raises((ValueError, InvalidUpdateError), match="'a'"):
        wire("^>a").add_conditional_edges("a", returning(choice)).compile().invoke({})


def test_a_joins_channel_is_named_whatever_the_order_of_its_sources():
    one, other = (wire(f"^>a ^>b {sources}>c").compile() for sources in ("a,b", "b,a"))
    assert set(one.channels) == set(other.channels)
    assert one.trigger_to_nodes["join:a+b:c"] == ["c"]
