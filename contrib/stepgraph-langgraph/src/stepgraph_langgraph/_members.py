"""Gives stepgraph's classes the members that libraries expect of LangGraph's, once LangGraph is imported."""

from __future__ import annotations

from functools import wraps
from operator import attrgetter
from typing import Any

from stepgraph.adapters import use_adapter
from stepgraph.channels import DeltaChannel
from stepgraph.constants import END, START, TASKS
from stepgraph.graph import StateGraph


def prepare_engine() -> None:
    """What every graph needs."""
    use_adapter("stepgraph-langgraph:langgraph")
    _add(StateGraph, schemas=property(_schemas))
    make_channel = DeltaChannel.__init__

    @wraps(make_channel)
    def without_frequency(self: Any, *args: Any, snapshot_frequency: int = 100, **options: Any) -> None:
        # It tunes LangGraph's storage. stepgraph warns of it, which a library's users could do nothing about.
        make_channel(self, *args, snapshot_frequency=100 if snapshot_frequency >= 1 else snapshot_frequency, **options)

    _add(DeltaChannel, __init__=without_frequency)


def prepare_tool_node() -> None:
    """It comes later than the rest, since it imports LangChain."""
    from stepgraph.prebuilt import ToolNode
    from stepgraph_langgraph._names.configs import runtime_in

    plain, awaited = ToolNode.invoke, ToolNode.ainvoke

    # Unit tests of tools hand a ToolNode its runtime in the config.
    @wraps(plain)
    def invoke(self: ToolNode, input: Any, config: Any = None, **options: Any) -> Any:
        return plain(self, input, config, **{"runtime": runtime_in(config), **options})

    @wraps(awaited)
    async def ainvoke(self: ToolNode, input: Any, config: Any = None, **options: Any) -> Any:
        return await awaited(self, input, config, **{"runtime": runtime_in(config), **options})

    _add(
        ToolNode,
        invoke=invoke,
        ainvoke=ainvoke,
        _handle_tool_errors=property(attrgetter("handle_tool_errors")),
        _tools_by_name=property(attrgetter("tools_by_name")),
    )


def _add(kind: type, **members: Any) -> None:
    for name, member in members.items():
        setattr(kind, name, member)


def _schemas(builder: StateGraph) -> dict[Any, dict[str, Any]]:
    """Each schema that a builder knows, with the channel of each of its keys."""
    main = (builder.state_schema, builder.input_schema, builder.output_schema)
    return {schema: _channels(schema) for schema in {*main, *(node.input_schema for node in builder.nodes.values())}}


def _channels(schema: Any) -> dict[str, Any]:
    channels = StateGraph(schema).add_edge(START, END).compile().channels
    return {key: channel for key, channel in channels.items() if key not in (START, TASKS, "__private__")}
