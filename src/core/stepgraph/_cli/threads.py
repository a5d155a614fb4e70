"""``stepgraph threads``, ``history`` and ``prune``."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from stepgraph._cli.arguments import positive
from stepgraph._cli.errors import FAILED, UsageError
from stepgraph._cli.output import as_json, write_json_list, write_table
from stepgraph._cli.storage import add_storage_options, open_saver
from stepgraph._cli.terminal import clipped, counted
from stepgraph._names import suggest

if TYPE_CHECKING:
    from stepgraph._storage.saver import BaseCheckpointSaver

_WIDTH = 100


def add_commands(commands: Any) -> None:
    """Add the three commands."""

    def command(name: str, handler: Any, purpose: str) -> Any:
        parser = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        parser.set_defaults(handler=handler)
        parser.add_argument("--json", action="store_true", help="print JSON")
        add_storage_options(parser)
        return parser

    command("threads", _threads, "list the stored threads, and how each stands")

    history = command("history", _history, "show a thread's checkpoints, newest first")
    history.add_argument("--limit", metavar="N", type=positive, help="show only the N newest")
    history.add_argument("--namespace", metavar="NS", default="", help="show those of a subgraph")
    history.add_argument("--full", action="store_true", help="leave out no part of a long value, as --json does")

    prune = command("prune", _prune, "remove the older checkpoints of threads")
    prune.add_argument("--all", action="store_true", help="prune every thread")
    amount = prune.add_mutually_exclusive_group()
    amount.add_argument("--keep", metavar="N", type=positive, help="how many to keep (default: 1)")
    amount.add_argument("--delete", action="store_true", help="keep nothing: remove the threads")

    for parser, count in ((history, "?"), (prune, "*")):
        parser.add_argument("named", metavar="THREAD", nargs=count, help="a thread's id")
        parser.add_argument("--thread", metavar="ID", action="append", default=[], help="the same, as `run` takes it")


def _all_threads(saver: BaseCheckpointSaver) -> list[str]:
    return sorted({thread for thread, _ in saver.logs()})


def _namespaces(saver: BaseCheckpointSaver, thread: str) -> list[str]:
    if found := sorted(ns for _, ns in saver.logs(thread)):
        return found
    raise UsageError(f"There is no thread {thread!r}. {suggest(thread, _all_threads(saver))}")


def _when(timestamp: str | None) -> str:
    return timestamp[:19].replace("T", " ") if timestamp else "-"


def _problems(entry: Mapping[str, Any]) -> Iterator[str]:
    for failure in entry["errors"]:
        yield clipped(f"{failure['node']} failed: {failure['error']}", _WIDTH) if failure["node"] else failure["error"]
    for question in entry["interrupts"]:
        yield f"asks {clipped(as_json(question.value), _WIDTH)}"


def _threads(args: argparse.Namespace) -> int:
    from stepgraph._cli.stored import summary

    with open_saver(args) as saver:
        found = [summary(saver, thread) for thread in _all_threads(saver)]
    found.sort(key=lambda thread: thread["updated_at"] or "", reverse=True)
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
    with open_saver(args) as saver:
        inner = [ns for ns in _namespaces(saver, named[0]) if ns]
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


def _prune(args: argparse.Namespace) -> int:
    from stepgraph._cli.stored import count_checkpoints

    named = list(dict.fromkeys([*args.named, *args.thread]))
    if bool(named) == args.all:
        raise UsageError("Name the threads to prune, or give --all, but not both. `stepgraph threads` lists them.")
    report = []
    with open_saver(args) as saver:
        for thread in named:  # a misspelt name stops the command before anything is removed
            _namespaces(saver, thread)
        for thread in named or _all_threads(saver):
            before = count_checkpoints(saver, thread)
            saver.prune([thread], strategy="delete" if args.delete else "keep_latest", keep=args.keep or 1)
            kept = count_checkpoints(saver, thread)
            report.append({"thread_id": thread, "removed": before - kept, "kept": kept})
    if args.json:
        write_json_list(report)
    else:
        write_table(["THREAD", "REMOVED", "KEPT"], (list(row.values()) for row in report))
    return 0
