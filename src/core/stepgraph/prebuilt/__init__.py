"""A ready-made agent, and a node that runs LangChain tools. Needs the ``langchain`` extra."""

from typing import TYPE_CHECKING

from stepgraph.prebuilt._forwarding import forward

__all__ = ["InjectedState", "InjectedStore", "ToolNode", "ToolRuntime", "create_react_agent", "tools_condition"]

if TYPE_CHECKING:
    from stepgraph_plugins.langchain.agent import create_react_agent
    from stepgraph_plugins.langchain.injection import InjectedState, InjectedStore, ToolRuntime
    from stepgraph_plugins.langchain.tool_node import ToolNode, tools_condition
else:
    __getattr__ = forward(__name__, __all__)
