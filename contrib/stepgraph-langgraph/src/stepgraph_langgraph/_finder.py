"""Answers ``import langgraph...`` with modules that hold stepgraph's objects.

It may be loaded as Python starts, so it imports nothing of stepgraph until LangGraph is asked for.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from stepgraph_langgraph._table import ADDED, PREPARED, SHARED

SWITCH = "STEPGRAPH_AS_LANGGRAPH"
_ROOT = "langgraph"


def install() -> None:
    """From here on, in this process and those that it starts, ``import langgraph...`` gives stepgraph's objects.

    Raises ``RuntimeError`` if LangGraph has been imported already. A second call does nothing.
    """
    if _FINDER not in sys.meta_path:
        if _ROOT in sys.modules:
            raise RuntimeError(
                "LangGraph has already been imported, and whatever imported it would keep LangGraph's objects. "
                f"Call stepgraph.compat.install() before the program's other imports, or start it with {SWITCH}=1."
            )
        sys.meta_path.insert(0, _FINDER)
    os.environ[SWITCH] = "1"


def install_if_asked() -> None:
    """Obey the environment variable. The package's ``.pth`` file calls this if that is set."""
    value = os.environ[SWITCH].strip().lower()
    if value in ("1", "true", "yes", "on"):
        install()
    elif value not in ("", "0", "false", "no", "off"):
        # Python would print an exception from here, and then run the program on an engine that nobody chose.
        os.write(2, f"{SWITCH} must be 1 or 0, not {value!r}.\n".encode())
        os._exit(2)


def _lacking(name: str) -> str:
    return (
        f"stepgraph, which stands in for LangGraph in this process, does not have {name!r}. "
        "Its porting guide, docs/porting.md, lists what is left out and what to use instead."
    )


def _counterpart(path: str) -> ModuleType | None:
    """stepgraph's public module at a path such as ``graph.state``."""
    parts, name = path.split("."), f"stepgraph.{path}"
    if parts[0] not in SHARED or any(part.startswith("_") for part in parts):
        return None
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return None


def _homes(path: str) -> dict[str, str]:
    """For each name of one of LangGraph's modules, the module that really has it."""
    shared = _counterpart(path)
    homes = dict.fromkeys(getattr(shared, "__all__", ()), f"stepgraph.{path}")
    return homes | {name: home for home, names in ADDED.get(path, {}).items() for name in names.split()}


class _Finder:
    """Both finder and loader. It has the last word on every name under ``langgraph``."""

    def find_spec(self, name: str, search: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        root, _, path = name.partition(".")
        if root != _ROOT:
            return None
        if path and not _counterpart(path) and not any(f"{known}.".startswith(f"{path}.") for known in ADDED):
            # With its `name` set, `from module import missing` would replace this error with Python's own.
            raise ModuleNotFoundError(_lacking(name))
        # Each is a package, so that `from module import missing` comes here too.
        return ModuleSpec(name, self, origin="stepgraph", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = module.__name__.partition(".")[2]
        homes = _homes(path)

        def find(name: str) -> object:
            if name not in homes:
                raise AttributeError(_lacking(f"{module.__name__}.{name}"), name=name, obj=module)
            found = vars(module)[name] = getattr(import_module(homes[name]), name)
            return found

        public = [name for name in homes if not name.startswith("_")]
        vars(module).update(__all__=public, __getattr__=find, __dir__=lambda: sorted({*vars(module), *homes}))
        if path in PREPARED:
            getattr(import_module("stepgraph_langgraph._members"), PREPARED[path])()


_FINDER = _Finder()
