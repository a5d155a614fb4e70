"""The ready-made agent, and the state that a custom one extends. Needs the ``langchain`` extra."""

from typing import TYPE_CHECKING

from stepgraph.prebuilt._forwarding import forward

__all__ = ["AgentState", "create_react_agent"]

if TYPE_CHECKING:
    from stepgraph_plugins.langchain.agent import AgentState, create_react_agent
else:
    __getattr__ = forward(__name__, __all__)
