"""Reaches the LangChain plugin when one of its names is first used. It says what to install, if need be."""

from collections.abc import Callable, Sequence
from typing import Any

from stepgraph._lazy import LazyModule

_HOMES = {
    **dict.fromkeys(("AgentState", "create_react_agent"), "agent"),
    **dict.fromkeys(("InjectedState", "InjectedStore", "ToolRuntime"), "injection"),
    **dict.fromkeys(("ToolCallRequest", "ToolNode", "tools_condition"), "tool_node"),
    "ToolInvocationError": "tool_errors",
}


def plugin_module(name: str) -> Any:
    """Stands for one module of the plugin."""
    return LazyModule(f"stepgraph_plugins.langchain.{name}")


def forward(module: str, names: Sequence[str]) -> Callable[[str], Any]:
    """A module ``__getattr__`` that finds these names in the plugin."""

    def __getattr__(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(plugin_module(_HOMES[name]), name)

    return __getattr__
