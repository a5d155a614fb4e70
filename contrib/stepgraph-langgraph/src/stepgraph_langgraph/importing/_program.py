"""What the loaded program has that the storage does not name: its subgraphs, and its ``@task`` functions.

A subgraph may be kept anywhere, such as in a dict inside a tool, so all that is alive in the process is looked at.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any

from stepgraph.func import task
from stepgraph.pregel import Pregel

_TASK = type(task(lambda: None))


class Program:
    """``graph`` is the outermost one, and ``dropped`` the keys that its threads may lose."""

    def __init__(self, graph: Pregel, dropped: frozenset[str]) -> None:
        self.graph, self.dropped = graph, dropped

    @cached_property
    def graphs(self) -> list[Pregel]:
        """Every compiled graph."""
        return _alive(Pregel)

    @cached_property
    def task_names(self) -> list[str]:
        """The names of the ``@task`` functions that exist already."""
        return sorted({function.__name__ for function in _alive(_TASK)})

    @cached_property
    def possible_task_names(self) -> list[str]:
        """Every name and short text in the functions that may make ``@task`` functions as they run."""
        found = set(self.task_names)
        for function in _alive(FunctionType):
            codes = list(_with_inner(function.__code__))
            names = {name for code in codes for name in (*code.co_names, *code.co_freevars)}
            if any(function.__globals__.get(name) is task for name in names) or (
                "task" in names and any(name.endswith("func") for name in names)  # imported inside, or as func.task
            ):
                texts = (text for code in codes for text in code.co_consts if isinstance(text, str) and len(text) < 80)
                found.update(names, texts, (code.co_name for code in codes))
        return sorted(found)


def _alive(kind: type) -> list[Any]:
    return [one for one in gc.get_objects() if issubclass(type(one), kind)]  # isinstance would wake lazy proxies


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
