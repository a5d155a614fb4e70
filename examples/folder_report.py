"""Report on the files under a folder: totals, the commonest types, and the largest files.

    stepgraph run examples/folder_report.py:graph --input '{"folder": "."}'

``scan`` sends each file to a ``measure`` task of its own, and reducers merge what those return.
``rank`` and ``classify`` then run side by side, and a join has ``report`` wait for both.
"""

import heapq
import operator
import os
from collections import Counter
from pathlib import Path
from typing import Annotated, TypedDict

from stepgraph.graph import END, START, StateGraph
from stepgraph.types import Overwrite, Send

TOP = 10
BLOCK = 1 << 20


class File(TypedDict):
    name: str
    bytes: int


class Problem(TypedDict):
    name: str
    reason: str


class Request(TypedDict):
    folder: str


class Job(Request):
    name: str


class Report(Request):
    summary: str
    files: Annotated[int, operator.add]
    bytes: Annotated[int, operator.add]
    lines: Annotated[int, operator.add]
    binary_files: Annotated[int, operator.add]
    skipped: int
    types: dict[str, int]
    largest: list[File]
    unreadable: Annotated[list[Problem], operator.add]


class State(Report):
    names: list[str]
    measured: Annotated[list[File], operator.add]


def scan(state: Request) -> dict[str, object]:
    """List the regular files. Links are not followed, so nothing counts twice and no loop is entered."""
    folder = Path(state["folder"]).expanduser()
    if not (state["folder"] and folder.is_dir()):
        raise NotADirectoryError(f"{state['folder']!r} is not a folder. Give the path of one that exists.")
    names, problems, skipped, todo = [], [], 0, [folder]
    while todo:
        current = todo.pop()
        try:
            with os.scandir(current) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        todo.append(Path(entry.path))
                    elif entry.is_file(follow_symlinks=False):
                        names.append(Path(entry.path).relative_to(folder).as_posix())
                    else:  # a link, a device, or a pipe that would block for ever
                        skipped += 1
        except OSError as error:
            problems.append(Problem(name=f"{current.relative_to(folder).as_posix()}/", reason=str(error.strerror)))
    problems.sort(key=operator.itemgetter("name"))
    # Overwrite starts the reducers afresh, so a second run on one thread does not add to the first.
    totals = dict.fromkeys(("files", "bytes", "lines", "binary_files"), Overwrite(0))
    lists = {"measured": Overwrite([]), "unreadable": Overwrite(problems)}
    return {"folder": str(folder.absolute()), "names": sorted(names), "skipped": skipped, **totals, **lists}


def fan_out(state: State) -> list[Send] | list[str]:
    jobs = [Send("measure", Job(folder=state["folder"], name=name)) for name in state["names"]]
    return jobs or ["rank", "classify"]


def count_lines(path: Path) -> int | None:
    """None for a binary file, which is one with a zero byte in its first block."""
    with path.open("rb") as file:
        block = file.read(BLOCK)
        if b"\0" in block:
            return None
        lines, last = 0, b"\n"
        while block:
            lines, last = lines + block.count(b"\n"), block[-1:]
            block = file.read(BLOCK)
    return lines + (last != b"\n")


def measure(job: Job) -> dict[str, object]:
    """A file that cannot be opened still counts, with its size if that can be learned."""
    path, size = Path(job["folder"], job["name"]), 0
    found: dict[str, object]
    try:
        size = path.stat().st_size
        lines = count_lines(path)
        found = {"binary_files": 1} if lines is None else {"lines": lines}
    except OSError as error:
        found = {"unreadable": [Problem(name=job["name"], reason=str(error.strerror))]}
    return {"files": 1, "bytes": size, "measured": [File(name=job["name"], bytes=size)], **found}


def rank(state: State) -> dict[str, object]:
    return {"largest": heapq.nlargest(TOP, state["measured"], key=operator.itemgetter("bytes"))}


def classify(state: State) -> dict[str, object]:
    suffixes = Counter(Path(name).suffix.lower() or "(none)" for name in state["names"])
    return {"types": dict(suffixes.most_common(TOP))}


def report(state: State) -> dict[str, object]:
    summary = f"{state['files']:,} files, {state['bytes']:,} bytes, {state['lines']:,} lines of text."
    if state["largest"]:
        summary += (
            f" The largest is {state['largest'][0]['name']}, and the commonest type {next(iter(state['types']))}."
        )
    return {"summary": summary}


builder = StateGraph(State, input_schema=Request, output_schema=Report)
for node in (scan, measure, rank, classify, report):
    builder.add_node(node)
builder.add_edge(START, "scan")
builder.add_conditional_edges("scan", fan_out, ["measure", "rank", "classify"])
builder.add_edge("measure", "rank")
builder.add_edge("measure", "classify")
builder.add_edge(["rank", "classify"], "report")
builder.add_edge("report", END)
graph = builder.compile(name="folder_report")
