"""Parses the command line, calls a command, and turns whatever happens into an exit code."""

from __future__ import annotations

import argparse
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import importlib_metadata

from stepgraph._cli import added, inspecting, new, plugins, pruning, running, threads, worker
from stepgraph._cli.errors import INTERRUPTED, USAGE, UsageError, report
from stepgraph._cli.terminal import say
from stepgraph.errors import StepgraphWarning

_COMMANDS = (running, worker, threads, pruning, inspecting, plugins, new)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(**{"allow_abbrev": False, **options})

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def build_parser(argv: Sequence[str] | None = None) -> argparse.ArgumentParser:
    """The parser of the built-in commands, and of as much of the plugins' as the arguments ``argv`` need."""
    parser = _Parser(prog="stepgraph", description="Run stateful graphs, and look into their stored threads.")
    parser.add_argument("--version", action="version", version=f"stepgraph {importlib_metadata.version('stepgraph')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in _COMMANDS:
        module.add_commands(commands)
    if argv is not None:
        added.add_commands(commands, argv[0] if argv else "--help")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, warnings.showwarning)
            return _dispatch(argv)
    except KeyboardInterrupt as interrupt:
        say(" ".join(["Interrupted.", *getattr(interrupt, "__notes__", ())]))
        return INTERRUPTED
    except Exception as error:
        return report(error)


def _show_warning(usual: Callable[..., None], message: Warning | str, *where: Any, **more: Any) -> None:
    if isinstance(message, StepgraphWarning):
        say(f"stepgraph: warning: {message}")
    else:
        usual(message, *where, **more)


def _dispatch(argv: Sequence[str] | None) -> int:
    parser = build_parser(sys.argv[1:] if argv is None else argv)
    args = parser.parse_args(argv, argparse.Namespace(owns_process=argv is None))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a thread's name may not fit the terminal's encoding
    handler = vars(args).get(added.HANDLER) or vars(args).get("handler")
    if handler is None:
        parser.print_help(sys.stderr)
        return USAGE
    code: int = handler(args)
    sys.stdout.flush()
    return code
