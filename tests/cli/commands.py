"""Runs the stepgraph command, in this process or in one of its own."""

import io
import json
import subprocess
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple
from unittest.mock import patch

from stepgraph._cli.main import main

COMMAND = [sys.executable, "-m", "stepgraph"]
EXAMPLES = Path(__file__).parents[2] / "examples"
PRELUDE = """\
import operator, os, sys
from typing import Annotated, Any, TypedDict
from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Command, Send, interrupt

class State(TypedDict, total=False):
    value: Any
    log: Annotated[list, operator.add]

def chain(*nodes, **options):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile(**options)
"""


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=_refuse)

    @property
    def lines(self):
        assert self.code == 0, self.err
        return [json.loads(line, parse_constant=_refuse) for line in self.out.splitlines()]

    def message(self, code=2):
        """The one short message of a command that was refused."""
        assert (self.code, self.out) == (code, "")
        assert self.err.startswith("stepgraph: ") and "Traceback" not in self.err
        return self.err


def write_app(source, name="app.py"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(PRELUDE + dedent(source), encoding="utf-8")


def stepgraph(*argv, stdin=b""):
    """Run in this process, then forget the target's modules as a new process would."""
    out, err, before = io.StringIO(), io.StringIO(), set(sys.modules)
    with (
        redirect_stdout(out),
        redirect_stderr(err),
        warnings.catch_warnings(action="default"),
        patch.multiple(sys, path=list(sys.path), dont_write_bytecode=True, stdin=io.TextIOWrapper(io.BytesIO(stdin))),
    ):
        try:
            code = main([str(argument) for argument in argv])
        except SystemExit as stop:
            code = stop.code
    for name in set(sys.modules) - before:
        file = Path(getattr(sys.modules[name], "__file__", None) or "/")
        if file.is_relative_to(Path.cwd()) or file.is_relative_to(EXAMPLES):
            del sys.modules[name]
    return Result(code, out.getvalue(), err.getvalue())


def in_a_process(*argv, **options):
    done = subprocess.run([*COMMAND, *argv], capture_output=True, encoding="utf-8", timeout=120, **options)
    return Result(done.returncode, done.stdout, done.stderr)
