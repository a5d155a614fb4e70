"""``stepgraph run``: its options."""

from __future__ import annotations

import argparse
from typing import Any

from stepgraph._cli.arguments import positive
from stepgraph._cli.storage import add_shared_options, add_storage_options


def add_commands(commands: Any) -> None:
    """Add ``run``."""
    parser = commands.add_parser(
        "run",
        help="run a graph and print its final state as JSON",
        description="Run a graph and print its final state as JSON. Each JSON value may also be @FILE, or - for stdin.",
    )
    parser.set_defaults(handler=_run)
    add = parser.add_argument
    add("target", metavar="FILE_OR_MODULE:NAME", help="a compiled graph, such as agent.py:graph")
    add("--input", metavar="JSON", help="the graph's input (default: {})")
    add("--context", metavar="JSON", help="what nodes read as runtime.context")
    add("--config", metavar="JSON", help="the run's config, such as max_concurrency or configurable values")
    add("--recursion-limit", metavar="N", type=positive, help="the most steps that the run may take")
    add("--async", dest="on_loop", action="store_true", help="use an event loop even if no node is an `async def`")

    threads = parser.add_argument_group("durable runs")
    threads.add_argument("--thread", metavar="ID", help="store each step, and continue if the last run is unfinished")
    threads.add_argument("--resume", metavar="JSON", help="answer the question that the thread is paused on")
    add_storage_options(threads)

    add_shared_options(parser)

    add = parser.add_argument_group("output").add_argument
    add(
        "--stream",
        metavar="MODE",
        action="append",
        help="print JSON lines instead: values, updates, custom, tasks, checkpoints, debug, messages or tools; "
        "repeat it for several",
    )
    add("--subgraphs", action="store_true", help="stream from subgraphs too, with the namespace in front")
    add("--explain", action="store_true", help="say on stderr why each node runs")
    add("--no-progress", action="store_true", help="draw nothing on the terminal while the graph runs")


def _run(args: argparse.Namespace) -> int:
    from stepgraph._cli.runner import run

    return run(args)
