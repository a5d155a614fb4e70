"""``stepgraph prune``."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from time import monotonic
from typing import TYPE_CHECKING, Any

from stepgraph._cli.arguments import age, positive
from stepgraph._cli.errors import UsageError
from stepgraph._cli.finding import add_filters, all_threads, filtered, has_filter, namespaces
from stepgraph._cli.output import write_json_list, write_table
from stepgraph._cli.storage import add_storage_options, open_checkpointer
from stepgraph._cli.terminal import say
from stepgraph._effects import sync

if TYPE_CHECKING:
    from stepgraph._storage.saver import BaseCheckpointSaver

_BETWEEN_LINES = 2.0
"""Seconds between two lines of progress, where there is no terminal to draw on."""


def add_commands(commands: Any) -> None:
    """Add ``prune``."""
    purpose = "remove the older checkpoints of threads"
    parser = commands.add_parser("prune", help=purpose, description=f"{purpose.capitalize()}.")
    parser.set_defaults(handler=_prune)
    add = parser.add_argument
    add("named", metavar="THREAD", nargs="*", help="a thread's id")
    add("--thread", metavar="ID", action="append", default=[], help="the same, as `run` takes it")
    add("--all", action="store_true", help="prune every thread")
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("--keep", metavar="N", type=positive, help="how many to keep (default: 1)")
    amount.add_argument("--delete", action="store_true", help="keep nothing: remove the threads")
    add("--dry-run", action="store_true", help="say what would be removed, and change nothing")
    add("--json", action="store_true", help="print JSON")
    add_storage_options(parser)
    add_filters(parser).add_argument(
        "--older-than", metavar="AGE", type=age, help="not updated for this long, such as 90s, 15m, 12h, 30d or 2w"
    )


def _prune(args: argparse.Namespace) -> int:
    named, filters = list(dict.fromkeys([*args.named, *args.thread])), has_filter(args) or args.older_than is not None
    if (named and args.all) or not (named or args.all or filters):
        raise UsageError(
            "Name the threads to prune, or give --all, but not both. Or pick them with filters such as --older-than. "
            "`stepgraph threads` lists them."
        )
    report = []
    with open_checkpointer(args.checkpointer) as saver:
        for thread in named:  # a misspelt name stops the command before anything is removed
            namespaces(saver, thread)
        picked = _picked(saver, args) if filters else {}
        threads = [one for one in named or sorted(picked) if one in picked] if filters else named or all_threads(saver)
        for thread in _with_progress(threads):
            if not filters or saver.head(thread) == picked[thread]:  # or it has been used since it was picked
                report.append(_prune_one(saver, thread, args))
    if args.json:
        write_json_list(report)
    else:
        write_table(["THREAD", "REMOVED", "KEPT"], (list(row.values()) for row in report))
    if args.dry_run:
        say("This was a dry run. Nothing was removed.")
    return 0


def _picked(saver: BaseCheckpointSaver, args: argparse.Namespace) -> dict[str, str | None]:
    """The tokens of the threads that pass the filters. One that is running passes only if that is asked for."""
    from stepgraph._storage.standing import last_active

    before = None if args.older_than is None else datetime.now(UTC) - args.older_than
    found = filtered(saver, args, before=before)
    if before:
        found = [one for one in found if sync.drive(last_active(one)) < before.timestamp()]
    return {one.thread.id: one.thread.token for one in found if one.status != "running" or args.status == "running"}


def _prune_one(saver: BaseCheckpointSaver, thread: str, args: argparse.Namespace) -> dict[str, Any]:
    from stepgraph._cli.stored import count_checkpoints
    from stepgraph._storage.upkeep import prunable

    before, keep = count_checkpoints(saver, thread), args.keep or 1
    if args.dry_run:
        kept = 0 if args.delete else before - sync.drive(prunable(saver, thread, keep))
    else:
        saver.prune([thread], strategy="delete" if args.delete else "keep_latest", keep=keep)
        kept = count_checkpoints(saver, thread)
    return {"thread_id": thread, "removed": before - kept, "kept": kept}


def _with_progress(threads: Sequence[str]) -> Iterable[str]:
    if not sys.stderr.isatty():
        return _with_lines(threads)
    from rich.console import Console
    from rich.progress import track

    return track(threads, "Pruning", console=Console(stderr=True), transient=True)


def _with_lines(threads: Sequence[str]) -> Iterator[str]:
    last = monotonic()
    for done, thread in enumerate(threads):
        if monotonic() - last > _BETWEEN_LINES:
            say(f"{done:,} of {len(threads):,} threads done.")
            last = monotonic()
        yield thread
