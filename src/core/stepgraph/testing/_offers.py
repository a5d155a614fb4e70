"""Checks that a distribution's entry points load, and that they and its hooks name the same things."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import importlib_metadata
import pluggy

from stepgraph._complaints import suggest
from stepgraph._registry.entries import OWN, Entry, normal
from stepgraph._registry.hooks import KINDS, Events
from stepgraph._registry.registry import _load, _offers
from stepgraph.errors import PluginError

_GROUPS = [f"{OWN}.{kind}" for kind in KINDS]
_HOOKS = [f"{OWN}_{kind}" for kind in KINDS]


class Offer(NamedTuple):
    """An entry point that loads."""

    kind: str
    name: str
    plugin: Any


def inspect_distribution(name: str) -> tuple[list[Offer], list[str]]:
    """What the distribution offers, and what is wrong with how it does so."""
    points = [point for point in importlib_metadata.distribution(name).entry_points if point.group.startswith(OWN)]
    offers, problems, modules = [], [], {}
    for point in points:
        kind = point.group.partition(".")[2]
        if point.group not in _GROUPS:
            problems.append(f"{point.group!r} is not an entry-point group. {suggest(point.group, _GROUPS)}")
            continue
        try:
            offers.append(Offer(kind, point.name, _load(Entry(kind, point.name, normal(name), point))))
        except PluginError as error:
            problems.append(str(error))
            if error.__cause__:  # the module or its hook raised, and would again
                continue
        modules[point.value] = point.load()
    listed = {(point.group, point.name) for point in points}
    for path, module in modules.items():
        problems += _mismatches(path, module, listed)
    if not points:
        problems.append(f'It has no entry point in a group such as [project.entry-points."{_GROUPS[0]}"].')
    return offers, problems


def _mismatches(path: str, module: object, listed: set[tuple[str, str]]) -> Iterator[str]:
    manager = pluggy.PluginManager(OWN)
    for name in dir(module):
        if manager.parse_hookimpl_opts(module, name) and name not in _HOOKS and name not in vars(Events):
            yield f"{path} marks {name} with @hookimpl, but there is no such hook. {suggest(name, _HOOKS)}"
    for kind, group in zip(KINDS, _GROUPS, strict=True):
        try:
            unlisted = [name for name in _offers(module, kind) if (group, name) not in listed]
        except Exception as error:
            yield f"The hook stepgraph_{kind} in {path} raised {type(error).__name__}: {error}"
            continue
        for name in unlisted:
            yield (
                f"The hook stepgraph_{kind} in {path} returns {name!r}, which nobody can ask for. "
                f'Add `{name} = "{path}"` to [project.entry-points."{group}"].'
            )
