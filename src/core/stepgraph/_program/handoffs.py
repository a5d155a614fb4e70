"""Joins the commands with which several tools or tasks leave a subgraph at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from stepgraph._kernel.copies import field_names
from stepgraph._names import ROOT
from stepgraph._types.commands import Command


def as_one(commands: Sequence[Command[Any]]) -> Command[Any]:
    """A command that does all that these do, which address one graph."""
    if len(commands) == 1:
        return commands[0]
    writes = [write for command in commands for write in _as_pairs(command.update)]
    targets = [
        target
        for command in commands
        for target in (command.goto if isinstance(command.goto, (list, tuple, set, frozenset)) else [command.goto])
    ]
    return Command(graph=commands[0].graph, update=writes or None, goto=targets)


def _as_pairs(update: Any) -> list[Any]:
    if update is None or isinstance(update, Mapping):
        return list((update or {}).items())
    if isinstance(update, (list, tuple)) and all(type(item) is tuple and len(item) == 2 for item in update):
        return list(update)
    names = field_names(update)
    return [(ROOT, update)] if names is None else [(name, getattr(update, name)) for name in names]
