"""A node that runs LangChain tools, and what its tools and wrappers receive. Needs the ``langchain`` extra."""

from typing import TYPE_CHECKING

from stepgraph.prebuilt._forwarding import forward

__all__ = [
    "InjectedState",
    "InjectedStore",
    "ToolCallRequest",
    "ToolInvocationError",
    "ToolNode",
    "ToolRuntime",
    "tools_condition",
]

if TYPE_CHECKING:
    from stepgraph_plugins.langchain.tool_node import (
        InjectedState,
        InjectedStore,
        ToolCallRequest,
        ToolInvocationError,
        ToolNode,
        ToolRuntime,
        tools_condition,
    )
else:
    __getattr__ = forward(__name__, dict.fromkeys(__all__, "tool_node"))
