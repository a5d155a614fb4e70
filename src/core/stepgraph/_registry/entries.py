"""Reads entry points from installed distributions, without importing any plugin."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import importlib_metadata

from stepgraph._registry.hooks import KINDS
from stepgraph.errors import PluginError

OWN = "stepgraph"
_GROUPS = {f"stepgraph.{kind}": kind for kind in KINDS}


class Entry(NamedTuple):
    """One name that a distribution offers."""

    kind: str
    name: str
    distribution: str
    source: Any
    """An entry point, or the plugin itself where one was handed to a Registry."""


class Scan(NamedTuple):
    """What other distributions offer, and why some could not be read."""

    entries: list[Entry]
    unreadable: dict[str, str]


def normal(distribution: str) -> str:
    """A distribution's name as installers compare it."""
    return re.sub(r"[-_.]+", "-", distribution).lower()


@cache
def built_in() -> list[Entry]:
    """stepgraph's own entries. They are read alone, so no stranger's metadata can break them."""
    try:
        points = importlib_metadata.distribution(OWN).entry_points
    except importlib_metadata.PackageNotFoundError:
        raise PluginError(
            "stepgraph is not installed, so its built-in plugins cannot be found. "
            "Run `pip install .` (or `pip install -e .`) in its folder. A frozen app must bundle stepgraph's "
            "metadata and plugins, as PyInstaller does with `--copy-metadata stepgraph "
            "--collect-submodules stepgraph_plugins`."
        ) from None
    return [Entry(_GROUPS[point.group], point.name, OWN, point) for point in points if point.group in _GROUPS]


def kinds_installed() -> set[str | None]:
    """The kinds that other distributions may offer. This takes a third of the time of ``scan``."""
    own, kinds = {(entry.name, entry.source.value) for entry in built_in()}, set[str | None]()
    for distribution in importlib_metadata.distributions():
        with suppress(Exception):  # then ``scan`` has no entries of it either
            if "[stepgraph." in (distribution.read_text("entry_points.txt") or ""):
                points = distribution.entry_points
                kinds |= {_GROUPS.get(point.group) for point in points if (point.name, point.value) not in own}
    return kinds


def scan() -> Scan:
    """The entries of every other distribution. One that is installed twice counts once."""
    found, seen = Scan([], {}), {OWN}
    for distribution in importlib_metadata.distributions():
        name = "an unnamed distribution"
        try:
            if "[stepgraph." not in (distribution.read_text("entry_points.txt") or ""):
                continue
            name = normal(distribution.name)
            if name not in seen:
                seen.add(name)
                points = [point for point in distribution.entry_points if point.group in _GROUPS]
                found.entries.extend(Entry(_GROUPS[point.group], point.name, name, point) for point in points)
        except Exception as error:
            with suppress(Exception):
                name = normal(distribution.name)
            found.unreadable[name] = f"its entry points cannot be read ({type(error).__name__}: {error})"
    return found


@cache
def adapter_names() -> list[str]:
    """The packages for which stepgraph ships an adapter."""
    return [entry.name for entry in built_in() if entry.kind == "adapters"]


def provider_of(module: str) -> str:
    """The distribution that a module comes from and its installed version, as an error names them."""
    package = module.partition(".")[0]
    offering = [one.distribution for one in scan().entries if one.source.module.partition(".")[0] == package]
    own = [OWN] if package == "stepgraph_plugins" else []
    names = own or offering or importlib_metadata.packages_distributions().get(package, [])
    return f"{names[0]} {importlib_metadata.version(names[0])}" if names else "no installed distribution"
