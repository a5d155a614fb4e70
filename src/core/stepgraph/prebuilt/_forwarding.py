"""Reaches the LangChain plugin when one of its names is first used. It says what to install, if need be."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

_HOMES = {
    **dict.fromkeys(("AgentState", "create_react_agent"), "agent"),
    **dict.fromkeys(("InjectedState", "InjectedStore", "ToolRuntime"), "injection"),
    **dict.fromkeys(("ToolCallRequest", "ToolNode", "tools_condition"), "tool_node"),
    "ToolInvocationError": "tool_errors",
}


class PluginModule:
    """Stands for one module of the plugin."""

    def __init__(self, name: str) -> None:
        self._name = f"stepgraph_plugins.langchain.{name}"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect a module's globals must not cause the import
            raise AttributeError(name)
        found = vars(self)[name] = getattr(import_module(self._name), name)
        return found


def forward(module: str, names: Sequence[str]) -> Callable[[str], Any]:
    """A module ``__getattr__`` that finds these names in the plugin."""

    def __getattr__(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(PluginModule(_HOMES[name]), name)

    return __getattr__
