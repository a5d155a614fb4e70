"""The options by which commands pick threads."""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args

from stepgraph._cli.arguments import read_object
from stepgraph._cli.errors import UsageError
from stepgraph._complaints import suggest
from stepgraph._effects import sync
from stepgraph._types.snapshots import Status

if TYPE_CHECKING:
    from stepgraph._storage.saver import BaseCheckpointSaver
    from stepgraph._storage.standing import Standing


def add_filters(parser: argparse.ArgumentParser) -> Any:
    """Add the filters of ``saver.threads`` that every such command has, and return their group."""
    group = parser.add_argument_group("filters")
    add = group.add_argument
    add("--graph", metavar="NAME", help="last run by the graph with this name")
    add("--status", metavar="STATUS", choices=get_args(Status), help=f"one of {', '.join(get_args(Status))}")
    add("--node", metavar="NAME", help="with this node due")
    add("--metadata", metavar="KEY=VALUE", action="append", default=[], help="with this in it; or a JSON object")
    return group


def has_filter(args: argparse.Namespace) -> bool:
    """Whether any of them is given."""
    return bool(args.metadata) or any(given is not None for given in (args.graph, args.status, args.node))


class _AsTyped(str):
    """Equals the text, and also the number or truth value that it spells, as a shell cannot tell them apart."""

    def __init__(self, text: str) -> None:
        self._meanings: list[Any] = [text]
        with suppress(ValueError, RecursionError):
            self._meanings.append(json.loads(text))

    def __eq__(self, other: object) -> bool:
        return other in self._meanings


def _metadata(given: list[str]) -> dict[str, Any]:
    wanted: dict[str, Any] = {}
    for text in given:
        key, equals, value = text.partition("=")
        if text.lstrip().startswith(("{", "@")):
            wanted |= read_object("--metadata", text)
        elif equals:
            wanted[key] = _AsTyped(value)
        else:
            raise UsageError(f"--metadata takes KEY=VALUE or a JSON object, not {text!r}.")
    return wanted


def filtered(saver: BaseCheckpointSaver, args: argparse.Namespace, **more: Any) -> list[Standing]:
    """The threads that pass the filters, newest first."""
    from stepgraph._storage.listing import find

    found: list[Standing] = []
    filters = {"graph": args.graph, "status": args.status, "node": args.node, "metadata": _metadata(args.metadata)}
    sync.drive(find(saver, found.append, **filters, **more))
    return found


def all_threads(saver: BaseCheckpointSaver) -> list[str]:
    """Their ids, in order."""
    return sorted({thread for thread, _ in saver.logs()})


def namespaces(saver: BaseCheckpointSaver, thread: str) -> list[str]:
    """Those of a thread that must exist."""
    if found := sorted(ns for _, ns in saver.logs(thread)):
        return found
    raise UsageError(f"There is no thread {thread!r}. {suggest(thread, all_threads(saver))}")
