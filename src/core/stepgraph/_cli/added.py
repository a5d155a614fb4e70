"""The commands that plugins add. Only the one that is run is imported."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

from stepgraph._cli.errors import UsageError
from stepgraph._inspect.words import visible
from stepgraph._registry.registry import Registry
from stepgraph.errors import PluginError

HANDLER = "plugin's handler"
"""Where the parsed arguments hold the function to run: a name that no argument of the plugin's will have."""


def add_commands(commands: Any, typed: str) -> None:
    """Add the plugin's command that was ``typed`` as the first argument. For ``--help``, list them all by name."""
    if typed in ("-h", "--help"):
        for name in Registry().names("commands"):
            if name not in commands.choices:
                summary = f"added by a plugin: see `stepgraph {visible(name)} --help`"
                commands.add_parser(visible(name), help=summary.replace("%", "%%"))
    elif typed not in commands.choices and not typed.startswith("-"):
        define = _load(typed, list(commands.choices))
        parser = commands.add_parser(typed)
        try:
            run = define(parser)
        except Exception as error:
            raise PluginError(
                f"The command {typed!r} failed to add its arguments: {type(error).__name__}: {error}"
            ) from error
        if not callable(run):
            raise PluginError(f"The plugin's function for the command {typed!r} must return the function to run.")
        parser.set_defaults(**{HANDLER: partial(_run, typed, run)})


def _load(typed: str, built_in: list[str]) -> Any:
    registry = Registry(overrides={"commands": dict.fromkeys(built_in)})  # so that a typo is matched with those too
    try:
        return registry.get("commands", typed)
    except PluginError as error:
        if typed.rpartition(":")[2] in registry.names("commands"):
            raise
        raise UsageError(str(error)) from None


def _run(name: str, run: Callable[[argparse.Namespace], object], args: argparse.Namespace) -> int:
    code = run(args)
    if code is not None and not isinstance(code, int):
        raise PluginError(f"The command {name!r} returned a {type(code).__name__}, not an exit code or None.")
    return code or 0
