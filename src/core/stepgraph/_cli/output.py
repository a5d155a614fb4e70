"""Keeps stdout for results, and writes them as JSON or as a table."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, TextIO

from stepgraph._cli.jsonable import jsonable
from stepgraph._cli.terminal import set_apart
from stepgraph._inspect.words import letters, visible

_STDOUT, _STDERR = 1, 2


@contextmanager
def diverted_stdout(*, restore: bool = True) -> Iterator[TextIO]:
    """Send to stderr whatever Python, a C library or a child process prints. Yields the real stdout.

    ``restore=False`` also covers what exit handlers and leftover threads print afterwards.
    """
    results = sys.stdout
    results.flush()
    with ExitStack() as stack:
        if sys.__stdout__ is not None and results is sys.__stdout__:
            results = stack.enter_context(open(os.dup(_STDOUT), "w", encoding=results.encoding))
            os.dup2(_STDERR, _STDOUT)
            if restore:
                stack.callback(os.dup2, results.fileno(), _STDOUT)
                stack.callback(sys.stdout.flush)
        stack.enter_context(redirect_stdout(sys.stderr))
        yield results


def as_json(value: Any, *, indent: int | None = None, encoding: str = "utf-8") -> str:
    """Any value as strict JSON that is safe to show on a terminal."""
    text = json.dumps(jsonable(value), indent=indent, ensure_ascii=encoding.lower() != "utf-8")
    if text.replace("\n", "").isprintable():
        return text
    return "".join(letters(text, lambda letter: letter if letter == "\n" else json.dumps(letter)[1:-1]))


def write_json(value: Any, stream: TextIO | None = None, *, indent: int | None = 2) -> None:
    """Print a value as JSON, at once."""
    stream = stream or sys.stdout
    print(as_json(value, indent=indent, encoding=stream.encoding or "utf-8"), file=stream, flush=True)


def write_json_list(items: Iterable[Any]) -> None:
    """Print a JSON array with an item on each line, without holding all of them."""
    before = "["
    for item in items:
        print(before, as_json(item, encoding=sys.stdout.encoding or "utf-8"), sep="\n", end="")
        before = ","
    print("[]" if before == "[" else "\n]")


def write_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. A row is never wrapped or cut, so it can be searched and copied."""
    from rich.cells import cell_len

    lines = [[visible(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (set_apart(cell) + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())
