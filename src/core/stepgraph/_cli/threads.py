"""``stepgraph threads`` and ``history``."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from stepgraph._cli.arguments import moment, positive
from stepgraph._cli.errors import FAILED, UsageError
from stepgraph._cli.finding import add_filters, filtered, namespaces
from stepgraph._cli.output import as_json, write_json_list, write_table
from stepgraph._cli.storage import add_storage_options, open_checkpointer
from stepgraph._cli.terminal import clipped, counted
from stepgraph._complaints import suggest

if TYPE_CHECKING:
    pass

_WIDTH = 100


def add_commands(commands: Any) -> None:
    """Add the two commands."""

    def command(name: str, handler: Any, purpose: str) -> Any:
        parser = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        parser.set_defaults(handler=handler)
        parser.add_argument("--json", action="store_true", help="print JSON")
        add_storage_options(parser)
        return parser

    listing = command("threads", _threads, "list the stored threads, newest first, and how each stands")
    add = add_filters(listing).add_argument
    add("--before", metavar="TIME", type=moment, help="last updated before this, such as 2026-05-01T09:00Z")
    add("--limit", metavar="N", type=positive, help="only the N newest")

    history = command("history", _history, "show a thread's checkpoints, newest first")
    history.add_argument("--limit", metavar="N", type=positive, help="show only the N newest")
    history.add_argument("--namespace", metavar="NS", default="", help="show those of a subgraph")
    history.add_argument("--full", action="store_true", help="leave out no part of a long value, as --json does")
    history.add_argument("named", metavar="THREAD", nargs="?", help="a thread's id")
    history.add_argument("--thread", metavar="ID", action="append", default=[], help="the same, as `run` takes it")


def _when(timestamp: str | None) -> str:
    return timestamp[:19].replace("T", " ") if timestamp else "-"


def _problems(entry: Mapping[str, Any]) -> Iterator[str]:
    for failure in entry["errors"]:
        yield clipped(f"{failure['node']} failed: {failure['error']}", _WIDTH) if failure["node"] else failure["error"]
    for question in entry["interrupts"]:
        yield f"asks {clipped(as_json(question.value), _WIDTH)}"


def _threads(args: argparse.Namespace) -> int:
    from stepgraph._cli.stored import summary

    with open_checkpointer(args.checkpointer) as saver:
        found = [summary(thread) for thread in filtered(saver, args, before=args.before, limit=args.limit)]
    found.sort(key=lambda thread: thread["status"] == "damaged")  # last, where they are seen
    if args.json:
        write_json_list(found)
    else:
        write_table(["THREAD", "STATUS", "STEP", "UPDATED (UTC)", "NEXT"], map(_thread_row, found))
    return FAILED if any(thread["status"] == "damaged" for thread in found) else 0


def _thread_row(thread: Mapping[str, Any]) -> list[object]:
    problem = next(_problems(thread), None)
    waiting = ": ".join(filter(None, [counted(thread["next"]), problem]))
    step = "-" if thread["step"] is None else thread["step"]
    return [thread["thread_id"], thread["status"], step, _when(thread["updated_at"]), waiting]


def _history(args: argparse.Namespace) -> int:
    from stepgraph._cli.history import history_lines, subgraph_lines
    from stepgraph._cli.stored import checkpoints

    named = args.thread if args.named is None else [args.named, *args.thread]
    if len(named) != 1:
        raise UsageError("Name one thread, as in `stepgraph history THREAD`. `stepgraph threads` lists them.")
    with open_checkpointer(args.checkpointer) as saver:
        inner = [ns for ns in namespaces(saver, named[0]) if ns]
        if args.namespace and args.namespace not in inner:
            raise UsageError(f"The thread has no namespace {args.namespace!r}. {suggest(args.namespace, inner)}")
        if args.json:
            write_json_list(checkpoints(saver, named[0], args.namespace, args.limit))
            return 0
        for line in history_lines(saver, named[0], args.namespace, args.limit, full=args.full):
            print(line)
        if inner and not args.namespace:
            print("Subgraphs, for --namespace:", *subgraph_lines(saver, named[0], inner), sep="\n  ")
    return 0
