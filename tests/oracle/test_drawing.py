"""``get_graph()`` against LangGraph's, for the same builder calls."""

import importlib
import inspect
from typing import TypedDict

import pytest
from langchain_core.runnables.graph import CurveStyle, MermaidDrawMethod, NodeStyles

START, END = "__start__", "__end__"


class State(TypedDict):
    value: int


def idle(state):
    return None


def having(new, nodes, *edges):
    builder = new(State)
    for name in nodes:
        builder.add_node(name, idle)
    for edge in edges:
        builder.add_edge(*edge)
    return builder


def chain(new):
    return having(new, "ab", (START, "a"), "ab").compile()


def agent(new):
    return having(new, "ab", (START, "a"), "ba").add_conditional_edges("a", idle, ["b", END]).compile()


def fan(new):
    return having(new, "ab", (START, "a"), (START, "b")).compile()


def annotated(new):
    builder = having(new, "abc", (START, "a"))
    builder.add_node("d", idle, metadata={"team": "x"}, defer=True).add_edge(["b", "c"], "d")
    builder.add_conditional_edges("a", idle, {"yes": "b", "c": "c", True: END})
    return builder.compile(interrupt_before=["b"], interrupt_after=["b", "c"])


def commands(new):
    return having(new, "b", (START, "a")).add_node("a", idle, destinations={"b": "go", END: "stop"}).compile()


def nested(new):
    middle = having(new, "m", (START, "m"), ("m", "in")).add_node("in", chain(new)).compile()
    builder = having(new, "a", (START, "a"), "st").add_node("s", middle).add_node("t", fan(new))
    return builder.add_conditional_edges("a", idle, {"go": "s", "t": "t"}).compile()


def nested_agent(new):
    return having(new, "z", (START, "s"), "sz").add_node("s", agent(new)).compile()


def both(build, **options):
    packages = (importlib.import_module(f"{name}.graph") for name in ("stepgraph", "langgraph"))
    return [build(package.StateGraph).get_graph(**options) for package in packages]


def shape(graph):
    data = graph.to_json()
    for node in data["nodes"]:
        node.get("data", {}).pop("id", None)  # the import path of a class of the package's own
    return (
        {key: (node.id, node.name, node.metadata) for key, node in graph.nodes.items()},
        [tuple(edge) for edge in graph.edges],
        data,
        (graph.first_node().id, graph.last_node().id),
    )


@pytest.mark.parametrize("xray", [False, 1, True])
@pytest.mark.parametrize("build", [chain, agent, fan, annotated, commands, nested, nested_agent])
def test_nodes_edges_and_json_are_the_same(build, xray):
    ours, theirs = both(build, xray=xray)
    assert shape(ours) == shape(theirs)


@pytest.mark.parametrize("method", ["draw_mermaid", "draw_mermaid_png", "draw_png", "draw_ascii", "to_json"])
def test_drawing_methods_take_the_same_arguments(method):
    ours, theirs = (list(inspect.signature(getattr(graph, method)).parameters) for graph in both(chain))
    assert ours == theirs


def test_langchains_option_objects_are_understood():
    ours, _ = both(chain)
    options = {"curve_style": CurveStyle.STEP, "node_colors": NodeStyles(first="fill:#ffdfba")}
    text = ours.draw_mermaid(**options)
    assert '"curve": "step"' in text and "classDef first fill:#ffdfba" in text
    inspect.signature(ours.draw_mermaid_png).bind(draw_method=MermaidDrawMethod.API, **options)
