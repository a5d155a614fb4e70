"""Tells observers what a run does. An observer that fails is logged, and the run goes on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import Context
from typing import Any

from stepgraph._kernel.channel import describe
from stepgraph._kernel.state import GraphState, Write
from stepgraph._names import PRIVATE
from stepgraph._program.observers import Observer
from stepgraph._run.outcome import Done, Failed, Outcome, Paused
from stepgraph._run.output.info import ChannelChange, RunInfo, TaskInfo


class RunEvents:
    """The events of one run."""

    def __init__(self, observers: tuple[Observer, ...], info: RunInfo, state: GraphState, context: Context) -> None:
        self.observers, self._info, self._state, self._context = observers, info, state, context
        self._wants_changes = any("channel_change" in observer.hooks for observer in observers)
        self._versions: dict[str, int] = {}
        self._step: int | None = None

    def _tell(self, context: Context, event: str, **arguments: Any) -> None:
        for observer in self.observers:
            if call := observer.hooks.get(event):
                try:
                    context.run(call, run=self._info, **arguments)
                except Exception:
                    import logging

                    name = type(observer.plugin).__name__
                    logging.getLogger("stepgraph").exception("The observer %s failed in stepgraph_%s.", name, event)

    def run_start(self) -> None:
        """The graph was called."""
        self._tell(self._context, "run_start")

    def run_end(self, output: Any, interrupts: Sequence[Any], error: BaseException | None) -> None:
        """The run is over, and so is any step that it was in."""
        self._step_end(error)
        self._tell(self._context, "run_end", output=output, interrupts=interrupts, error=error)

    def step_start(self, step: int, tasks: list[TaskInfo]) -> None:
        """A step is about to run."""
        self._step = step
        self._tell(self._context, "step_start", step=step, tasks=tasks)

    def _step_end(self, error: BaseException | None = None) -> None:
        step, self._step = self._step, None
        if step is not None:
            self._tell(self._context, "step_end", step=step, error=error)

    def restored(self) -> None:
        """The state has been loaded, so its versions are the ones that changes start from."""
        self._versions = dict(self._state.versions)

    def committed(self, step: int, tasks: Iterable[Any]) -> None:
        """Report the state's last commit. Each of the tasks has a ``name`` and ``writes``."""
        if self._wants_changes:
            state = self._state
            writers: dict[str, dict[str, None]] = {}
            for task in tasks:
                for name, _ in task.writes:
                    writers.setdefault(name, {})[task.name] = None
            for name, cause in state.changed.items():
                if name != PRIVATE:
                    change = self._change(name, cause, tuple(writers.get(name, ())))
                    self._tell(self._context, "channel_change", step=step, change=change)
        self._step_end()

    def _change(self, name: str, cause: str, writers: tuple[str, ...]) -> ChannelChange:
        state, previous = self._state, self._versions.get(name, 0)
        values, self._versions[name] = state.read((name,)), state.versions[name]
        return ChannelChange(
            channel=name,
            version=state.versions[name],
            previous_version=previous,
            cause=cause,
            writers=writers,
            available=name in values,
            value=values.get(name),
            description=describe(state.channels[name]),
        )

    def task_start(self, task: TaskInfo, context: Context) -> None:
        """A task is about to run, in copies of that context."""
        self._tell(context, "task_start", task=task)

    def task_retry(self, task: TaskInfo, context: Context, error: BaseException, delay: float) -> None:
        """An attempt failed, and another will follow."""
        self._tell(context, "task_retry", task=task, error=error, delay=delay)

    def task_end(self, task: TaskInfo, context: Context, outcome: Outcome) -> None:
        """A task has finished, paused or failed."""
        writes: list[Write] = outcome.writes if isinstance(outcome, Done) else []
        self._tell(
            context,
            "task_end",
            task=task,
            writes=[write for write in writes if write[0] != PRIVATE],
            interrupts=outcome.questions if isinstance(outcome, Paused) else (),
            error=outcome.error if isinstance(outcome, Failed) else None,
        )
