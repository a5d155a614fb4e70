"""Reaches the LangChain plugin when one of its names is first used. It says what to install, if need be."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


class PluginModule:
    """Stands for one module of the plugin."""

    def __init__(self, name: str) -> None:
        self._name = f"stepgraph_plugins.langchain.{name}"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect a module's globals must not cause the import
            raise AttributeError(name)
        found = vars(self)[name] = getattr(import_module(self._name), name)
        return found


def forward(module: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A module ``__getattr__``. ``homes`` gives the plugin's module for each public name."""

    def __getattr__(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(PluginModule(homes[name]), name)

    return __getattr__
