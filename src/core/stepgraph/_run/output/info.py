"""What observers are shown of runs and tasks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import attrs

from stepgraph._program.program import Program
from stepgraph._run.config import thread_id_in
from stepgraph._run.output.result import Result
from stepgraph._run.output.streams import Streams
from stepgraph._types.namespace import Namespace
from stepgraph._types.policies import TracePolicy


class ObservedRun(Protocol):
    """A run, as far as observers see it."""

    program: Program
    config: Mapping[str, Any]
    ns: Namespace
    result: Result
    streams: Streams | None
    input: Any

    @property
    def id(self) -> str: ...
    @property
    def caller_info(self) -> TaskInfo | None: ...


class ObservedTask(Protocol):
    """A task and its current attempt, as far as observers see them."""

    name: str
    attempts: int
    bequest: list[Any]

    @property
    def id(self) -> str: ...
    @property
    def step(self) -> int: ...
    @property
    def causes(self) -> tuple[str, ...]: ...
    @property
    def caller_info(self) -> TaskInfo | None: ...
    @property
    def attempt(self) -> Any: ...
    @property
    def acting(self) -> Any: ...


class RunInfo:
    """One call of a graph or subgraph. The same object is given to each of its events."""

    def __init__(self, run: ObservedRun) -> None:
        self._run = run
        self.id: str = run.id
        self.name: str = run.config.get("run_name") or run.program.name
        self.namespace: tuple[str, ...] = run.ns.parts
        self.input: Any = run.input
        self.parent: TaskInfo | None = run.caller_info
        """The task that called this subgraph, if that one is observed."""

    @property
    def config(self) -> Mapping[str, Any]:
        """The run's config."""
        return self._run.config

    @property
    def thread_id(self) -> str | None:
        """The thread, if the config names one."""
        return thread_id_in(self.config)

    @property
    def paused(self) -> bool:
        """Whether the run has stopped at an interrupt or a breakpoint."""
        return self._run.result.interrupts is not None

    @property
    def stream_modes(self) -> frozenset[str]:
        """The modes that somebody is reading."""
        return self._run.streams.modes if self._run.streams else frozenset()

    @property
    def outer_stream_modes(self) -> frozenset[str]:
        """Those of them that the stream of an enclosing graph is reading."""
        streams = self._run.streams
        return frozenset().union(*(sink.modes for sink in streams.sinks if sink is not streams.own) if streams else ())


class TaskInfo:
    """One task. The same object is given to each of its events."""

    def __init__(self, task: ObservedTask) -> None:
        self._task, self._last = task, task.bequest
        self.id: str = task.id
        self.name: str = task.name
        self.step: int = task.step
        self.triggers: tuple[str, ...] = task.causes
        self.parent: TaskInfo | None = task.caller_info
        """For a call of a ``@task`` function, the task that made it."""

    def _attempt(self) -> Any:
        return self._task.attempt or self._last[0]

    @property
    def attempt(self) -> int:
        """1 at first, and one more after each retry."""
        return self._task.attempts

    @property
    def input(self) -> Any:
        """What the node is called with."""
        return self._attempt().read()

    @property
    def config(self) -> dict[str, Any]:
        """The node's config. What ``stepgraph_task_start`` adds to it, the node sees."""
        return self._attempt().config  # type: ignore[no-any-return]

    @property
    def result(self) -> Any:
        """What the node returned, once it has."""
        return self._attempt().result

    @property
    def trace_policy(self) -> TracePolicy | None:
        """What a tracer is to record of the node's input and result, if the node says."""
        return self._attempt().node.trace_policy  # type: ignore[no-any-return]

    def emit(self, mode: str, chunk: Any) -> None:
        """Add a chunk to the run's ``custom``, ``messages`` or ``tools`` stream, from any thread."""
        if not (attempt := self._task.acting or self._attempt()).stopped:
            attempt.emit(mode, chunk)

    def progress(self) -> None:
        """Count as progress for an idle timeout with ``refresh_on="auto"``."""
        (self._task.acting or self._attempt()).progress()


@attrs.frozen
class ChannelChange:
    """A channel's new version. ``cause`` is "write", "consume", "tick" or "finish"."""

    channel: str
    version: int
    previous_version: int
    cause: str
    writers: tuple[str, ...]
    available: bool
    value: Any
    """None if the channel is not available."""
    description: str
