"""Opens what ``--checkpointer``, ``--store`` and ``--cache`` name."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from stepgraph._cli.errors import UsageError
from stepgraph._registry.lookup import checkpointer, open_cache, open_store
from stepgraph.errors import PluginError

if TYPE_CHECKING:
    from stepgraph._program.compiled import CompiledGraph
    from stepgraph._storage.saver import BaseCheckpointSaver

DEFAULT_URL = "sqlite:///stepgraph.db"


def add_storage_options(parser: argparse._ActionsContainer) -> None:
    """Add ``--checkpointer``. Its value is None unless it is given."""
    parser.add_argument("--checkpointer", metavar="URL", help=f"where threads are stored (default: {DEFAULT_URL})")


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    """Add ``--store`` and ``--cache``."""
    add = parser.add_argument_group("shared by all threads").add_argument
    add("--store", metavar="URL", help="the long-term store, such as sqlite:///app.db, in place of the graph's own")
    add("--cache", metavar="URL", help="where nodes' results are cached, in place of the graph's own cache")


@contextmanager
def _opened(url: str, create: bool) -> Iterator[BaseCheckpointSaver]:
    scheme, _, rest = url.partition(":///")
    path = rest.partition("?")[0].removeprefix("file:")
    if not create and path and scheme in ("sqlite", "aiosqlite") and not any(map(os.path.exists, (path, rest))):
        raise UsageError(
            f"There is no database {path!r}. `stepgraph run --thread ID` makes one, and --checkpointer names another."
        )
    try:
        saver = checkpointer(url)
    except (PluginError, ValueError) as error:
        raise UsageError(str(error)) from error
    with saver:
        yield saver


def open_checkpointer(
    url: str | None, graph: CompiledGraph | None = None, *, create: bool = False
) -> AbstractContextManager[BaseCheckpointSaver]:
    """The saver that a command should use, for the length of a ``with`` block.

    With no ``url`` that is the graph's own, if it has a durable one, and otherwise the default file.
    A SQLite file must exist unless ``create`` is true. Raises ``UsageError``.
    """
    if url is None and graph is not None:
        passing = (type(None), bool, graph.registry.get("checkpointers", "memory"))
        if not isinstance(graph.checkpointer, passing):
            return nullcontext(graph.checkpointer)
    return _opened(DEFAULT_URL if url is None else url, create)


def shared_for(args: argparse.Namespace, graph: CompiledGraph, stack: ExitStack) -> dict[str, Any]:
    """The store and the cache that are named, open until ``stack`` closes.

    A URL cannot say how to embed, so the store takes the index of the one that it replaces, and its expiry settings.
    """
    settings = {"index": getattr(graph.store, "index_config", None), "ttl": getattr(graph.store, "ttl_config", None)}
    kept = {name: value for name, value in settings.items() if value}
    opened = {}
    for option, open_url, options in (("store", open_store, kept), ("cache", open_cache, {})):
        if (url := getattr(args, option)) is not None:
            try:
                opened[option] = open_url(url, registry=graph.registry, **options)
            except (PluginError, TypeError, ValueError) as error:
                raise UsageError(f"--{option}: {error}") from error
            if isinstance(opened[option], AbstractContextManager):
                stack.enter_context(opened[option])
    return opened
