"""Reports each step's plan and version changes as lines of text."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any
from weakref import WeakKeyDictionary

from stepgraph import hookimpl
from stepgraph.constants import START
from stepgraph.errors import GraphBubbleUp
from stepgraph.observers import ChannelChange, RunInfo, TaskInfo

_SEND = ("__pregel_push",)


class LogObserver:
    """Logs what is planned, which channels get a new version and why, and what pauses or fails.

    ``channels`` limits the version changes to these names or patterns, such as ``"join:*"``.
    Lines go to ``logger`` (a logger or its name) at ``level``, or else each is passed to ``write``.
    They hold names and versions, never the values of the state.
    """

    def __init__(
        self,
        *,
        channels: Iterable[str] | None = None,
        logger: logging.Logger | logging.LoggerAdapter[Any] | str = "stepgraph.steps",
        level: int | str = logging.INFO,
        write: Callable[[str], object] | None = None,
    ) -> None:
        if isinstance(channels, str):
            raise TypeError(f"channels takes a list of names: write [{channels!r}].")
        if write is not None and not callable(write):
            raise TypeError(f"write takes a function of one line, such as print, not {write!r}.")
        if not isinstance(logger, (str, logging.Logger, logging.LoggerAdapter)):
            raise TypeError(f"logger takes a logging.Logger or its name, not {logger!r}.")
        number = logging.getLevelNamesMapping().get(level.upper()) if isinstance(level, str) else level
        if not isinstance(number, int):
            raise ValueError(f"level takes a logging level such as logging.DEBUG or 'DEBUG', not {level!r}.")
        self._channels = None if channels is None else list(channels)
        self._logger = logging.getLogger(logger) if isinstance(logger, str) else logger
        self._level, self._write = number, write
        self._updated: WeakKeyDictionary[RunInfo, set[str]] = WeakKeyDictionary()

    def _say(self, run: RunInfo, step: int, text: str) -> None:
        path = "|".join(part.partition(":")[0] for part in run.namespace)
        line = f"[{path}] step {step}: {text}" if path else f"step {step}: {text}"
        if not line.isprintable():
            line = "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)
        if self._write:
            self._write(line)
        else:
            where = {"thread_id": run.thread_id, "step": step, "namespace": run.namespace}
            self._logger.log(self._level, "%s", line, extra=where)

    def stepgraph_step_start(self, run: RunInfo, step: int, tasks: Sequence[TaskInfo]) -> None:
        updated = self._updated.pop(run, set())
        planned = []
        for (name, triggers), count in Counter((task.name, task.triggers) for task in tasks).items():
            if triggers == _SEND:
                cause = "1 Send" if count == 1 else f"{count} Sends"
            else:
                # A resumed run has not seen the step before, so it cannot tell which trigger it was.
                cause = ", ".join(trigger for trigger in triggers if trigger in updated) or " or ".join(triggers)
            planned.append("START" if name == START else f"{name} ({cause})")
        self._say(run, step, f"plan {', '.join(planned)}")

    def stepgraph_channel_change(self, run: RunInfo, step: int, change: ChannelChange) -> None:
        name = change.channel
        if change.available:
            self._updated.setdefault(run, set()).add(name)
        if self._channels is None or any(name == chosen or fnmatchcase(name, chosen) for chosen in self._channels):
            self._say(run, step, f"  {name} v{change.previous_version} -> v{change.version} {_what_happened(change)}")

    def stepgraph_task_retry(self, run: RunInfo, task: TaskInfo, error: BaseException, delay: float) -> None:
        self._say(run, task.step, f"  {task.name} raised {error!r} and is retried in {delay:.1f} s")

    def stepgraph_task_end(
        self, run: RunInfo, task: TaskInfo, interrupts: Sequence[Any], error: BaseException | None
    ) -> None:
        if interrupts:
            self._say(run, task.step, f"  {task.name} paused at an interrupt")
        elif error is not None and not isinstance(error, GraphBubbleUp):
            self._say(run, task.step, f"  {task.name} failed with {error!r}")


def _what_happened(change: ChannelChange) -> str:
    writers = ", ".join("START" if name == START else name for name in change.writers)
    done = {
        "write": f"written by {writers or 'the input'}",
        "consume": "consumed",
        "tick": "changed with no write" if change.available else "cleared",
        "finish": "released" if change.available else "cleared",
    }[change.cause]
    plain = change.description in ("holds a value", "is empty") or (change.cause != "write" and not change.available)
    return done if plain else f"{done} ({change.description})"


@hookimpl
def stepgraph_observers() -> dict[str, type]:
    return {"log": LogObserver}
