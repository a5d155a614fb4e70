"""``stepgraph import``: brings threads from LangGraph's storage. Nothing here is for other code to import."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from stepgraph import hookimpl


def _define(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    parser.description = (
        "Bring threads from LangGraph's SQLite or PostgreSQL storage, each with its state, pending tasks, finished "
        "results and open questions. It never overwrites a thread or changes the source, and can be run again."
    )
    parser.epilog = "The source must be trusted: LangGraph's reader imports and calls whatever the stored data names."
    add = parser.add_argument
    add("target", metavar="FILE_OR_MODULE:NAME", help="the graph that the threads belong to, ported or not")
    add("--from", dest="source", metavar="URL", required=True, help="sqlite:///FILE or postgresql://...")
    add("--checkpointer", metavar="URL", help="where they go (default: the graph's own, or sqlite:///stepgraph.db)")
    add("--thread", metavar="ID", action="append", help="bring only this thread; repeat it for several")
    add("--drop", metavar="KEY", action="append", default=[], help="leave behind a key that the state no longer has")
    add("--dry-run", action="store_true", help="read and check every thread, and store nothing")
    add("--json", action="store_true", help="print what became of each thread as JSON")
    return _run


def _run(args: argparse.Namespace) -> int:
    from stepgraph_langgraph.importing._command import run

    return run(args)


@hookimpl
def stepgraph_commands() -> dict[str, Callable[..., object]]:
    return {"import": _define}
