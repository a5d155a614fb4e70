"""Shows progress on stderr, and what became of the threads on stdout."""

from __future__ import annotations

import json
import sys
from collections import Counter
from typing import NamedTuple, Self

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from stepgraph.commands import say

IMPORTED, ALREADY, LEFT = "imported", "already imported", "not imported"


class Result(NamedTuple):
    """``detail`` is an imported thread's status, or the reason why one was not imported."""

    thread: str
    outcome: str
    detail: str | None = None


class Report:
    """While it is entered, a terminal shows a bar, and a log gets a line for each thread."""

    def __init__(self, total: int, *, dry_run: bool) -> None:
        self._total, self._dry_run = total, dry_run
        self._results: list[Result] = []
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True) if sys.stderr.isatty() else None

    def __enter__(self) -> Self:
        if self._bar:
            self._task = self._bar.add_task("Checking" if self._dry_run else "Importing", total=self._total)
            self._bar.start()
            self._bar.console.show_cursor()  # a killed process could not bring it back
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._bar:
            self._bar.stop()
        if error is not None and not self._dry_run:
            error.add_note(f"It stopped after {len(self._results)} of {self._total} threads. Run it again to go on.")

    def add(self, result: Result) -> None:
        """One more thread has been dealt with."""
        self._results.append(result)
        if self._bar:
            self._bar.advance(self._task)
        else:
            status = f", {result.detail}" if result.outcome == IMPORTED else ""
            say(f"[{len(self._results)}/{self._total}] {result.thread!r}: {self._worded(result.outcome)}{status}")

    def _worded(self, outcome: str) -> str:
        return (
            {IMPORTED: "can be imported", LEFT: "cannot be imported"}.get(outcome, outcome)
            if self._dry_run
            else outcome
        )

    def conclude(self, *, as_json: bool) -> int:
        """Print the results, and give the exit code."""
        counts = Counter(result.outcome for result in self._results)
        if as_json:
            print("[" + ",\n ".join(json.dumps(result._asdict()) for result in self._results) + "]")
        else:
            for thread, outcome, reason in self._results:
                if outcome == LEFT:
                    print(
                        _printable(f"Thread {thread!r} {'' if self._dry_run else 'was '}{self._worded(LEFT)}: {reason}")
                    )
            totals = ", ".join(f"{counts[outcome]} {self._worded(outcome)}" for outcome in (IMPORTED, ALREADY, LEFT))
            print(f"Threads: {totals}.{' Nothing was stored.' if self._dry_run else ''}")
        return 1 if counts[LEFT] else 0


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
