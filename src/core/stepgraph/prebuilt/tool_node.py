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
    from stepgraph_plugins.langchain.injection import InjectedState, InjectedStore, ToolRuntime
    from stepgraph_plugins.langchain.tool_errors import ToolInvocationError
    from stepgraph_plugins.langchain.tool_node import ToolCallRequest, ToolNode, tools_condition
else:
    __getattr__ = forward(__name__, __all__)
