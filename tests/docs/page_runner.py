"""Runs the examples of one Markdown page in the current folder: ``python page_runner.py PAGE``.

docs/contributing.md says what each kind of fence means.
"""

import contextlib
import io
import linecache
import os
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r'^( *)```(\w*)(?: title="([^"]+)")?\n(.*?)^\1```$', re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    title: str | None
    body: str
    line: int


def blocks_of(text):
    return [Block(m[2], m[3], dedent(m[4]), text.count("\n", 0, m.start()) + 1) for m in FENCE.finditer(text)]


def matches(expected, actual):
    """Whether the texts are equal, apart from trailing spaces and whatever "..." stands for."""

    def tidy(text):
        return "\n".join(line.rstrip() for line in text.strip().splitlines())

    pattern = ".*".join(map(re.escape, re.sub(r"^\.\.\.\n", "...", tidy(expected), flags=re.MULTILINE).split("...")))
    return re.fullmatch(pattern, tidy(actual), re.DOTALL) is not None


def compare(where, expected, actual):
    if not matches(expected, actual):
        raise SystemExit(f"{where}: the page says\n{expected}\nbut the output was\n{actual}")


def run_python(where, source, namespace):
    linecache.cache[where] = (len(source), None, source.splitlines(keepends=True), where)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(source, where, "exec"), namespace)
    return printed.getvalue()


def run_console(where, session):
    for command, expected in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
        done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        compare(f"{where}: $ {command}", expected, done.stdout)
        if done.returncode and ("Traceback" in done.stdout) != ("Traceback" in expected):
            raise SystemExit(f"{where}: $ {command} crashed:\n{done.stdout}")


def run_setup(script):
    """Run a tutorial's install commands, and keep the environment that they leave for the commands that follow."""
    script = script.replace("~/stepgraph", shlex.quote(str(ROOT)))
    left = subprocess.run(["bash", "-ec", f"{{\n{script}}} >&2; env -0"], stdout=subprocess.PIPE, text=True, check=True)
    os.environ.update(entry.split("=", 1) for entry in left.stdout.split("\0") if entry)


def run_page(page):
    blocks = blocks_of(page.read_text(encoding="utf-8"))
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[0] = str(Path.cwd())
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        where = f"{page.name}:{block.line}"
        if block.title:
            Path(block.title).parent.mkdir(parents=True, exist_ok=True)
            Path(block.title).write_text(block.body, encoding="utf-8")
        elif block.language == "python":
            printed = run_python(where, block.body, vars(script))
            if following and following.language == "text":
                compare(where, following.body, printed)
        elif block.language == "console":
            run_console(where, block.body)
        elif block.language == "sh" and page.parent.name == "tutorials":
            run_setup(block.body)


if __name__ == "__main__":
    runner = sys.modules["__main__"]  # keeps this module alive once the page has taken its name
    run_page(Path(sys.argv[1]))
