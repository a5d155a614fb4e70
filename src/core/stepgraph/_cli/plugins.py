"""``stepgraph plugins``."""

from __future__ import annotations

import argparse
from typing import Any

from stepgraph._cli.output import diverted_stdout, write_json_list, write_table
from stepgraph._registry.registry import Registry


def add_commands(commands: Any) -> None:
    """Add ``plugins``."""
    parser = commands.add_parser(
        "plugins",
        help="list the installed plugins, and whether each loads",
        description="Import each installed plugin, and list its kind, name and distribution and whether it loads.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=_plugins)


def _plugins(args: argparse.Namespace) -> int:
    with diverted_stdout():
        report = Registry().check()
    if args.json:
        write_json_list({**status._asdict(), "loads": status.error is None} for status in report)
    else:
        rows = (
            [kind or "-", name or "-", owner, f"no: {error}" if error else "yes"] for kind, name, owner, error in report
        )
        write_table(["KIND", "NAME", "DISTRIBUTION", "LOADS"], rows)
    return 0
