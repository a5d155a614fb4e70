"""Shows on a terminal which nodes are running."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple, Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from stepgraph._inspect.words import visible
from stepgraph.observers import RunInfo, TaskInfo

_MOST_ROWS = 8


class _Step(NamedTuple):
    number: int
    prefix: str
    tasks: Sequence[TaskInfo]
    done: set[TaskInfo]


class Progress:
    """An observer that draws on stderr while it is entered, and leaves nothing behind.

    It only notes each step. The counting is done when a frame is drawn, so fast graphs stay fast.
    """

    def __init__(self) -> None:
        self._steps: dict[str, _Step] = {}
        self._started = monotonic()
        self._spinner = Spinner("dots", style="cyan")
        # What nodes print goes through this console, above the display, and must come out unchanged.
        console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._live = Live(console=console, get_renderable=self._frame, transient=True, refresh_per_second=10)

    def __enter__(self) -> Self:
        self._live.start()
        self._live.console.show_cursor()  # a killed process could not bring it back
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def stepgraph_step_start(self, run: RunInfo, step: int, tasks: Sequence[TaskInfo]) -> None:
        self._steps[run.id] = _Step(
            step, "".join(f"{part.partition(':')[0]} > " for part in run.namespace), tasks, set()
        )

    def stepgraph_task_end(self, run: RunInfo, task: TaskInfo) -> None:
        if task.parent is None and (step := self._steps.get(run.id)):
            step.done.add(task)

    def stepgraph_run_end(self, run: RunInfo) -> None:
        self._steps.pop(run.id, None)

    def _frame(self) -> Table:
        steps = list(self._steps.values())
        planned = Counter(step.prefix + task.name for step in steps for task in step.tasks)
        done = Counter(step.prefix + task.name for step in steps for task in step.tasks if task in step.done)
        table = Table.grid(padding=(0, 1))
        if steps:
            table.add_row(self._spinner, f"step {steps[0].number}", Text(f"{monotonic() - self._started:.1f} s", "dim"))
        names = sorted(planned, key=lambda name: done[name] == planned[name])
        for name in names[:_MOST_ROWS]:
            label = Text(visible(name), "dim" if done[name] == planned[name] else "bold", no_wrap=True)
            if planned[name] > 1:
                bar = ProgressBar(planned[name], done[name], width=24)
                table.add_row("", label, bar, f"{done[name]}/{planned[name]}")
            else:
                table.add_row("", label, Text("done" if done[name] else "running", "dim"))
        if len(names) > _MOST_ROWS:
            table.add_row("", Text(f"and {len(names) - _MOST_ROWS} more", "dim"))
        return table
