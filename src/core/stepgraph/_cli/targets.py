"""Finds the graph that ``FILE_OR_MODULE:NAME`` names."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from stepgraph._cli.errors import UsageError
from stepgraph._cli.output import diverted_stdout
from stepgraph._complaints import suggest

if TYPE_CHECKING:
    from stepgraph._graph.pregel import Pregel

_FORM = "Write FILE_OR_MODULE:NAME, as in agent.py:graph or my_app.agent:graph."


def load_graph(target: str) -> Pregel:
    """Import the file or module, and return its compiled graph. What the import prints goes to stderr."""
    from stepgraph._graph.builder import StateGraph
    from stepgraph._graph.pregel import Pregel

    source, _, name = target.rpartition(":")
    if not source or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{target!r} does not name a graph. {_FORM}")
    is_module = not source.endswith(".py") and all(part.isidentifier() for part in source.split("."))
    with diverted_stdout():
        found: object = _import_module(source) if is_module else _import_file(source)
    for part in name.split("."):
        if not hasattr(found, part):
            graphs = [key for key, value in getattr(found, "__dict__", {}).items() if isinstance(value, Pregel)]
            hint = suggest(part, graphs) if graphs else f"Define it there: {name} = builder.compile()"
            raise UsageError(f"{source} has no graph named {name!r}. {hint}")
        found = getattr(found, part)
    if isinstance(found, Pregel):
        return found
    if isinstance(found, StateGraph):
        raise UsageError(f"{target} is a builder, which cannot run. Add `graph = {name}.compile()` and name that.")
    if type(found).__module__.startswith("langgraph."):
        raise UsageError(
            f"{target} was built with LangGraph. Change `langgraph` to `stepgraph` in its imports, "
            "or install stepgraph-langgraph and set STEPGRAPH_AS_LANGGRAPH=1."
        )
    made = f"{name}()" if callable(found) else "builder.compile()"
    raise UsageError(
        f"{target} is of type {type(found).__name__}, not a compiled graph. Add `graph = {made}` and name that."
    )


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module exists, and lacks something that it imports
        raise UsageError(f"There is no module {name!r} in this folder or among those installed. {_FORM}") from None


def _import_file(source: str) -> ModuleType:
    """Import a file under the name that ``import`` would give it, as stored values name their classes' modules."""
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        nearby = [file.name for file in path.parent.glob("*.py")]
        hint = suggest(path.name, nearby) if nearby else "Check the path."
        raise UsageError(f"There is no file {source!r}. {hint}")
    root, parts = path.parent, [] if path.name == "__init__.py" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path.insert(0, str(root))
    name = ".".join(parts)
    if len(parts) > 1 or path.name == "__init__.py":
        return importlib.import_module(name)
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"  # a file called types.py must not take the place of Python's own
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{source} is not a Python file. {_FORM}")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
