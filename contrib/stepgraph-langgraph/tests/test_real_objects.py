"""LangGraph's own objects, handed to stepgraph without the bridge."""

from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver as TheirSaver
from langgraph.checkpoint.sqlite import SqliteSaver as TheirSqlite
from langgraph.types import Command as TheirCommand
from langgraph.types import Send as TheirSend

from stepgraph.checkpoint.memory import InMemorySaver
from stepgraph.func import entrypoint
from stepgraph.graph import START, StateGraph
from stepgraph.prebuilt import ToolNode
from stepgraph.types import Command

THREAD = {"configurable": {"thread_id": "1"}}


class State(TypedDict):
    n: int


def builder(result=None, schema=State):
    return StateGraph(schema).add_node("a", lambda state: result).add_edge(START, "a")


def refused(name, module="types"):
    return pytest.raises(TypeError, match=f"`from stepgraph.{module} import {name}`")


@pytest.mark.parametrize("schema", [State, dict])
@pytest.mark.parametrize(
    ("result", "name"),
    [
        (TheirCommand(update={"n": 1}), "Command"),
        ([TheirCommand(update={"n": 1})], "Command"),
        ([Command(update={"n": 1}), TheirCommand(goto="a")], "Command"),
        (TheirSend("a", {}), "Send"),
        (Command(goto=[TheirSend("a", {})]), "Send"),
    ],
)
def test_as_a_nodes_result(schema, result, name):
    with refused(name):
        builder(result, schema).compile().invoke({"n": 0})


@pytest.mark.parametrize("path_map", [None, ["a"]])
def test_as_a_routers_choice(path_map):
    with refused("Send"):
        builder().add_conditional_edges("a", lambda state: [TheirSend("a", {})], path_map).compile().invoke({"n": 0})


def test_as_input_or_an_update_which_leaves_the_thread_alone():
    graph, workflow = builder().compile(InMemorySaver()), entrypoint()(lambda given: given)
    graph.invoke({"n": 0}, THREAD)
    before = graph.get_state(THREAD)
    for attempt in (graph.invoke, workflow.invoke, lambda given, config: graph.update_state(config, given)):
        with refused("Command"):
            attempt(TheirCommand(resume="yes"), THREAD)
    assert graph.get_state(THREAD) == before


def test_as_a_tools_result():
    @tool
    def leave() -> TheirCommand:
        """Leave."""
        return TheirCommand(goto="a")

    with refused("Command"):
        ToolNode([leave]).invoke([AIMessage("", tool_calls=[{"name": "leave", "args": {}, "id": "1"}])])


def test_as_a_checkpointer():
    with refused("InMemorySaver", "checkpoint.memory"):
        builder().compile(TheirSaver())
    with refused("InMemorySaver", "checkpoint.memory"):
        entrypoint(TheirSaver())(lambda given: given)
    with TheirSqlite.from_conn_string(":memory:") as saver, refused("SqliteSaver", "checkpoint.sqlite"):
        builder().compile().checkpointer = saver
