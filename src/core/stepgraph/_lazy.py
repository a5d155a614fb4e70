"""Modules that most programs never need, and that some need for every run or task."""

from importlib import import_module
from typing import Any


class LazyModule:
    """Stands for a module, which is imported when one of its names is first used.

    An import inside a function would do the same, but looks the module up each time that it is passed.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect a module's globals must not cause the import
            raise AttributeError(name)
        found = vars(self)[name] = getattr(import_module(self._name), name)
        return found
