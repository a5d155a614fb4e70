"""Loads LangGraph's own savers into a process in which ``import langgraph`` gives stepgraph."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from stepgraph.commands import UsageError


def _is_langgraph(name: str) -> bool:
    return name.partition(".")[0] == "langgraph"


class _FromDisk:
    """Goes ahead of the bridge's finder, which the environment may have installed already."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not _is_langgraph(name):
            return None
        if (spec := PathFinder.find_spec(name, path, target)) is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _is_langgraph(name)}


def load_saver(database: str) -> dict[str, ModuleType]:
    """The modules of the saver for "sqlite" or "postgres", by name. They are a copy that nobody else can import."""
    before = _take_modules()
    sys.meta_path.insert(0, _FromDisk)
    try:
        import_module(f"langgraph.checkpoint.{database}")
    except ImportError as error:
        raise UsageError(
            f"LangGraph's saver cannot be loaded ({error}). "
            f"Install it: `pip install './contrib/stepgraph-langgraph[{database}]'` in a clone."
        ) from error
    finally:
        sys.meta_path.remove(_FromDisk)
        loaded = _take_modules()
        sys.modules.update(before)
    return loaded
