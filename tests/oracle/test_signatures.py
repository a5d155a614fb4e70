"""Each public name and parameter of LangGraph is in stepgraph, or in the porting guide's table of omissions."""

import functools
import importlib
import inspect
import re
from pathlib import Path
from typing import TypedDict

import pytest

GUIDE = Path(__file__).parents[2] / "docs" / "porting.md"
MODULES = """
    cache.base cache.memory channels channels.any_value channels.base channels.binop channels.delta
    channels.ephemeral_value channels.last_value channels.named_barrier_value channels.topic channels.untracked_value
    checkpoint.base checkpoint.memory checkpoint.postgres checkpoint.postgres.aio checkpoint.sqlite
    checkpoint.sqlite.aio config constants errors func graph graph.message graph.state managed managed.base
    managed.is_last_step prebuilt prebuilt.tool_node pregel runtime store.base store.memory types
    cache.sqlite store.postgres store.postgres.aio store.postgres.base store.sqlite store.sqlite.aio store.sqlite.base
""".split()  # noqa: SIM905
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class State(TypedDict):
    text: str


def compiled(package):
    builder = importlib.import_module(f"{package}.graph").StateGraph(State)
    return builder.add_node("work", lambda state: None).set_entry_point("work").compile()


SAMPLES = {
    "StateGraph": lambda package: compiled(package).builder,
    "CompiledStateGraph": compiled,
    "Pregel": compiled,
    "Interrupt": lambda package: importlib.import_module(f"{package}.types").Interrupt("why?"),
    "ToolNode": lambda package: importlib.import_module(f"{package}.prebuilt").ToolNode([]),
}
"""Classes whose users read attributes that only an instance has."""


def public_names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    defined = (name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__)
    return [name for name in defined if name[0] != "_" and callable(getattr(module, name))]


def members(kind):
    """Each public member that LangGraph gives a class, with the most basic of its classes that has it."""
    owners = (base for base in kind.__mro__ if base.__module__.startswith("langgraph") and "._" not in base.__module__)
    return {
        name: base.__name__.replace("PregelProtocol", "Pregel")
        for base in owners
        for name, value in vars(base).items()
        if name[0] != "_" and not inspect.ismemberdescriptor(value)
    }


def parameters(function):
    try:
        return {name: one for name, one in inspect.signature(function).parameters.items() if name != "self"}
    except (TypeError, ValueError):  # not callable, or a built-in that publishes none
        return {}


class Comparison:
    """What one module lacks, as (owner, name), and the parameters that it has in another form."""

    def __init__(self, path):
        self.owners, self.omitted, self.mismatched = {path}, set(), []
        theirs, ours = (importlib.import_module(f"{package}.{path}") for package in ("langgraph", "stepgraph"))
        for name in public_names(theirs):
            if name not in ours.__all__:
                self.omitted.add((path, name))
            else:
                self.signature(name, getattr(theirs, name), getattr(ours, name))
                if inspect.isclass(getattr(theirs, name)):
                    self.kind(name, getattr(theirs, name), getattr(ours, name))

    def kind(self, name, theirs, ours):
        sample, wanted = ours, members(theirs)
        if name in SAMPLES:
            sample = SAMPLES[name]("stepgraph")
        if name in ("StateGraph", "Pregel"):
            wanted = {key: name for key in vars(SAMPLES[name]("langgraph")) if key[0] != "_"} | wanted
        for member, owner in wanted.items():
            self.owners.add(owner)
            if not hasattr(sample, member):
                self.omitted.add((owner, member))
            elif inspect.isroutine(getattr(theirs, member, None)):
                self.signature(f"{owner}.{member}", getattr(theirs, member), getattr(sample, member))

    def signature(self, owner, theirs, ours):
        self.owners.add(owner)
        theirs, ours = parameters(theirs), parameters(ours)
        for place, (name, their) in enumerate(theirs.items()):
            our = ours.get(name)
            if their.kind in VARIADIC:
                continue  # LangGraph takes its deprecated arguments this way
            if our is None or our.kind < their.kind == their.POSITIONAL_OR_KEYWORD:
                self.omitted.add((owner, name))
            elif their.kind != their.KEYWORD_ONLY and (our.kind > their.kind or list(ours).index(name) != place):
                self.mismatched.append(f"{owner}: {name} is not argument {place}")
            elif isinstance(their.default, (int, float, str, tuple, type(None))) and our.default != their.default:
                self.mismatched.append(f"{owner}: {name} defaults to {our.default!r}, not {their.default!r}")
            elif our.default is our.empty and their.default is not their.empty:
                self.mismatched.append(f"{owner}: {name} is required")
        for name, our in ours.items():
            added = name not in theirs and our.kind not in (*VARIADIC, our.POSITIONAL_ONLY)
            if theirs and added and our.default is our.empty:
                self.mismatched.append(f"{owner}: {name} is new, and required")


@functools.cache
def comparison(path):
    if "postgres" in path:
        pytest.importorskip("langgraph.checkpoint.postgres")
        pytest.importorskip("stepgraph_postgres")
    return Comparison(path)


@functools.cache
def documented():
    """Each (owner, name) of the guide's table: the code in a row's first cell, with that in its second."""
    section = GUIDE.read_text().partition("\n## Left out\n")[2].partition("\n## ")[0]
    rows = [[re.findall(r"`([\w.]+)`", cell) for cell in row.split("|")] for row in re.findall(r"(?m)^\|.*", section)]
    return {(owner, name) for _, owners, names, *_ in rows for owner in owners for name in names}


@pytest.mark.parametrize("path", MODULES)
def test_every_omission_is_in_the_guide(path):
    assert sorted(comparison(path).omitted - documented()) == []


@pytest.mark.parametrize("path", MODULES)
def test_shared_parameters_have_the_same_places_and_defaults(path):
    assert comparison(path).mismatched == []


def test_the_guide_lists_nothing_that_is_there():
    compared = [comparison(path) for path in MODULES if "postgres" not in path]
    owners, omitted = (set().union(*(getattr(one, what) for one in compared)) for what in ("owners", "omitted"))
    assert sorted(pair for pair in documented() - omitted if pair[0] in owners) == []
