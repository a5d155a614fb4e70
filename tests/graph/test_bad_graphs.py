"""Each mistake gets a short message with its cause and its remedy."""

import operator
from typing import Annotated, Literal, TypedDict

import pytest

import stepgraph
from kernel.graphs import State, both, returning, wire
from stepgraph.channels import NamedBarrierValue
from stepgraph.errors import EmptyInputError, InvalidUpdateError, StepgraphWarning
from stepgraph.graph import END, START, StateGraph
from stepgraph.managed import RemainingSteps
from stepgraph.types import Command


def node(state): ...


async def later(state, other=None): ...


def to_ghost(state) -> Command[Literal["ghost"]]: ...


def keyed(**hints):
    return TypedDict("Keyed", hints)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda b: b.add_edge("fetch", "fetc"), "ends at the unknown node 'fetc'.*Did you mean 'fetch'"),
        (lambda b: b.add_edge("ghost", END), "starts at the unknown node 'ghost'. Add it with add_node"),
        (lambda b: b.add_edge(["fetch", "ghost"], END), "unknown node 'ghost'"),
        (lambda b: b.add_conditional_edges("ghost", node), "unknown node 'ghost'"),
        (lambda b: b.add_conditional_edges("fetch", node, {1: "ghost"}), "router 'node'.*unknown node 'ghost'"),
        (lambda b: b.add_node(to_ghost), "'to_ghost'.*unknown node 'ghost'"),
        (lambda b: b.add_edge(END, "fetch"), "END cannot be the start"),
        (lambda b: b.add_edge("fetch", START), "START cannot be its end"),
        (lambda b: b.add_edge("fetch", ["a", "b"]), "add an edge each"),
        (lambda b: b.add_edge(node, "fetch"), "takes names of nodes"),
        (lambda b: b.add_edge([], "fetch"), "one or more sources"),
        (lambda b: b.add_edge(["fetch"], "fetch", join="Quorum"), r"join takes channel\(name"),
        (lambda b: b.add_node("fetch", node), "already present. Give this one another name"),
        (lambda b: b.add_node(END, node), "reserved. Give the node another name"),
        (lambda b: b.add_node("a:b", node), "':' are reserved"),
        (lambda b: b.add_node(node, "name"), "name first"),
        (lambda b: b.add_node("a"), "'a' must be a function"),
        (lambda b: b.add_node("a", wire("^>a")), r"Call \.compile\(\)"),
        (lambda b: b.compile(interrupt_before=["fetc"]), "Did you mean 'fetch'"),
        (lambda b: b.compile(interrupt_after="fetch"), r"Write \['fetch'\]"),
        (lambda b: b.compile(checkpointer="runs.db"), "stepgraph.checkpointer"),
        (lambda b: b.compile(step_timeout=0), "step_timeout.*above 0"),
        (lambda b: b.compile(step_timeout="5"), "step_timeout"),
        (lambda b: b.compile(write_order="time"), "'name' or 'registration'"),
        (lambda b: b.compile(executor=4), "executor takes"),
        (lambda b: wire("a>$").compile(), r"no entry point.*add_edge\(START"),
    ],
)
def test_mistakes_in_nodes_edges_and_options(mistake, said):
    with pytest.raises((ValueError, TypeError), match=said):
        mistake(wire("^>fetch")).compile()


@pytest.mark.parametrize(
    ("schemas", "said"),
    [
        ({"state_schema": {"x": int}}, "A schema is a class"),
        ({"state_schema": keyed(x=Annotated[list, len])}, "'x': len must take two arguments"),
        ({"state_schema": keyed(x=Annotated[list, later])}, "'x' is async"),
        ({"state_schema": keyed(x=Annotated[list, NamedBarrierValue])}, "Put an instance in the annotation"),
        ({"state_schema": keyed(x=Annotated[list, stepgraph.reducer])}, "'x'"),
        ({"state_schema": keyed(x="Undefined")}, "'Undefined'.*module level"),
        ({"state_schema": keyed(__interrupt__=int)}, "reserved"),
        ({"state_schema": State, "input_schema": keyed(log=Annotated[list, operator.mul])}, "another reducer"),
        ({"state_schema": State, "output_schema": keyed(left=RemainingSteps)}, "managed key 'left'"),
    ],
)
def test_unusable_annotations(schemas, said):
    with pytest.raises((ValueError, TypeError), match=said):
        StateGraph(**schemas).add_node(node).add_edge(START, "node").compile()


@pytest.mark.parametrize("method", ["invoke", "ainvoke", "stream", "get_state"])
def test_a_builder_says_to_compile_it(method):
    with pytest.raises(AttributeError, match=rf"builder\.compile\(\), then graph\.{method}"):
        getattr(wire("^>a"), method)({})


def test_a_change_after_compile_warns_and_leaves_the_compiled_graph_alone():
    builder = wire("^>a b")
    graph = builder.compile()
    with pytest.warns(StepgraphWarning, match="Compile it again"):
        builder.add_edge("a", "b")
    assert (graph.invoke({})["log"], builder.compile().invoke({})["log"]) == (["a"], ["a", "b"])


@pytest.mark.parametrize("edges", ["^>a", "^>a ^>b"])
def test_an_async_node_under_invoke_says_to_use_ainvoke(edges):
    with pytest.raises(TypeError, match=r"'a' uses the async function 'later'.*ainvoke"):
        wire(edges, a=later).compile().invoke({})


@both
@pytest.mark.parametrize(
    ("result", "remedy"),
    [(5, "Return a dict"), ("b", r"Command\(goto"), ([1], "Return a dict"), ((n for n in ()), "get_stream_writer")],
)
def test_a_wrong_return_type_names_the_node(run, result, remedy):
    with pytest.raises(InvalidUpdateError, match=f"from node 'a', but got {type(result).__name__}.*{remedy}"):
        run.invoke(wire("^>a", a=returning(result)).compile(), {})


@both
@pytest.mark.parametrize(
    ("arguments", "error", "said"),
    [
        ([None], EmptyInputError, "Pass an input"),
        ([Command()], EmptyInputError, "Command is empty"),
        (["hello"], InvalidUpdateError, "keys are: log, value"),
        ([Command(resume=1)], RuntimeError, "needs a checkpointer"),
        ([{}, "thread-1"], TypeError, "config must be a dict"),
    ],
)
def test_bad_calls(run, arguments, error, said):
    with pytest.raises(error, match=said):
        run.invoke(wire("^>a").compile(), *arguments)
