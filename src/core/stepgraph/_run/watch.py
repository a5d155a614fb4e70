"""Tells observers what a run does. An observer that fails is logged, and the run goes on."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextvars import Context
from functools import cache
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any

import attrs
import pluggy

from stepgraph._kernel.channel import describe
from stepgraph._kernel.state import Write
from stepgraph._names import PRIVATE, suggest
from stepgraph._program.actions import parameters
from stepgraph._registry.entries import adapter_names
from stepgraph._registry.hooks import Events
from stepgraph._registry.registry import Registry
from stepgraph.errors import PluginError

if TYPE_CHECKING:
    from stepgraph._run.run import Run
    from stepgraph._run.task import Task

_EVENTS = [name for name in vars(Events) if name.startswith("stepgraph_")]


class RunInfo:
    """One call of a graph or subgraph. The same object is given to each of its events."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.id: str = run.id
        self.name: str = run.config.get("run_name") or run.program.name
        self.namespace: tuple[str, ...] = run.namespace
        self.input: Any = None
        self.parent: TaskInfo | None = run.parent.info if run.parent else None
        """The task that called this subgraph, if that one is observed."""

    @property
    def config(self) -> Mapping[str, Any]:
        """The run's config."""
        return self._run.config

    @property
    def thread_id(self) -> str | None:
        """The thread, if the config names one."""
        thread_id = (self.config.get("configurable") or {}).get("thread_id")
        return None if thread_id is None else str(thread_id)

    @property
    def paused(self) -> bool:
        """Whether the run has stopped at an interrupt or a breakpoint."""
        return self._run.interrupts is not None

    @property
    def stream_modes(self) -> frozenset[str]:
        """The modes that somebody is reading."""
        return self._run.modes

    @property
    def outer_stream_modes(self) -> frozenset[str]:
        """Those of them that the stream of an enclosing graph is reading."""
        return frozenset().union(*(sink.modes for sink in self._run.sinks if sink is not self._run.sink))


class TaskInfo:
    """One task. The same object is given to each of its events."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.id: str = task.id
        self.name: str = task.name
        self.step: int = task.run.step
        self.triggers: tuple[str, ...] = task.causes
        self.parent: TaskInfo | None = task.caller.info if task.caller else None
        """For a call of a ``@task`` function, the task that made it."""

    @property
    def attempt(self) -> int:
        """1 at first, and one more after each retry."""
        return self._task.attempts

    @property
    def input(self) -> Any:
        """What the node is called with."""
        return self._task.read()

    @property
    def config(self) -> dict[str, Any]:
        """The node's config. What ``stepgraph_task_start`` adds to it, the node sees."""
        return self._task.config

    def emit(self, mode: str, chunk: Any) -> None:
        """Add a chunk to the run's ``custom``, ``messages`` or ``tools`` stream, from any thread."""
        if not self._task.stopped:
            self._task.emit(mode, chunk)

    def progress(self) -> None:
        """Count as progress for an idle timeout with ``refresh_on="auto"``."""
        self._task.progress()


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


class _Manager(pluggy.PluginManager):
    """Takes an observer's ``stepgraph_*`` methods as hooks, marked or not."""

    def parse_hookimpl_opts(self, plugin: Any, name: str) -> Any:
        return (super().parse_hookimpl_opts(plugin, name) or {}) if name in _EVENTS else None


class Watcher:
    """One observer, checked against the event hooks."""

    def __init__(self, observer: object) -> None:
        self.observer = observer
        name = type(observer).__name__
        if isinstance(observer, type):
            raise PluginError(f"observers takes instances: write {observer.__name__}().")
        manager = _Manager("stepgraph")
        manager.add_hookspecs(Events)
        try:
            manager.register(observer)
        except pluggy.PluginValidationError as error:
            raise PluginError(f"The observer {name} does not match stepgraph's hooks: {error}") from error
        for method in dir(observer):
            if method.startswith("stepgraph_") and method not in _EVENTS and method != "stepgraph_observers":
                raise PluginError(f"The observer {name} has {method}, which is not a hook. {suggest(method, _EVENTS)}")
            if method in _EVENTS and iscoroutinefunction(getattr(observer, method)):
                raise PluginError(f"{name}.{method} is async, but hooks are never awaited. Make it a plain method.")
            if method in _EVENTS and any(p.kind is p.KEYWORD_ONLY for p in parameters(getattr(observer, method))):
                raise PluginError(
                    f"{name}.{method} has a keyword-only parameter, which pluggy cannot fill. Drop the *."
                )
        callers = {event: getattr(manager.hook, event) for event in _EVENTS}
        self.hooks = {event[len("stepgraph_") :]: call for event, call in callers.items() if call.get_hookimpls()}
        if not self.hooks:
            raise PluginError(f"{name} is not an observer: it has no method such as stepgraph_task_end.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Watcher) and other.observer is self.observer

    def __hash__(self) -> int:
        return id(self.observer)


@cache
def _adapter(registry: Registry, name: str) -> Watcher | None:
    """None if the package that it adapts is not installed, or the adapter is blocked."""
    try:
        return Watcher(registry.get("adapters", name)())
    except PluginError:
        return None


def adapted(run: Run, name: str, watchers: tuple[Watcher, ...]) -> tuple[Watcher, ...]:
    """Add an adapter to a run's watchers if it has work to do there.

    An adapter is an observer with one more method, ``adopt(config, stream_modes, nested)``. That
    returns the config to run with, or None to stay out of the run.
    """
    watcher = _adapter(run.program.registry, name)
    if watcher is None:
        return watchers
    config = run.context.run(watcher.observer.adopt, run.config, run.modes, run.parent is not None)  # type: ignore[attr-defined]
    if config is None:
        return watchers
    run.config = config
    return watchers if watcher in watchers else (*watchers, watcher)


def _adapters_in_use(task: Task) -> list[Any]:
    watchers = (_adapter(task.run.program.registry, name) for name in adapter_names() if name in sys.modules)
    return [watcher.observer for watcher in watchers if watcher]


def keep_alive(task: Task) -> None:
    """Have each adapter's ``keep_alive(progress)`` count its framework's activity as the task's progress."""
    for adapter in _adapters_in_use(task):
        task.context.run(adapter.keep_alive, task.progress)


def relayed(task: Task, mode: str, chunk: Any) -> None:
    """Tell each adapter's ``relayed(config, mode, chunk)`` of a chunk that the task streamed on a remote worker."""
    for adapter in _adapters_in_use(task):
        adapter.relayed(task.config, mode, chunk)


class Watch:
    """The events of one run."""

    def __init__(self, run: Run, watchers: tuple[Watcher, ...]) -> None:
        self.run, self.watchers = run, watchers
        self.info = RunInfo(run)
        self._changes = any("channel_change" in watcher.hooks for watcher in watchers)
        self._versions: dict[str, int] = {}
        self._step: int | None = None

    def _tell(self, context: Context, event: str, **arguments: Any) -> None:
        for watcher in self.watchers:
            if call := watcher.hooks.get(event):
                try:
                    context.run(call, run=self.info, **arguments)
                except Exception:
                    import logging

                    name = type(watcher.observer).__name__
                    logging.getLogger("stepgraph").exception("The observer %s failed in stepgraph_%s.", name, event)

    def run_start(self, value: Any) -> None:
        """The graph was called with ``value``."""
        self.info.input = value
        self._tell(self.run.context, "run_start")

    def run_end(self, error: BaseException | None) -> None:
        """The run is over, and so is any step that it was in."""
        run = self.run
        self.step_end(error)
        self._tell(run.context, "run_end", output=run.output, interrupts=run.interrupts or (), error=error)

    def step_start(self, tasks: Sequence[Task]) -> None:
        """A step is about to run."""
        self._step = self.run.step
        for task in tasks:
            task.info = TaskInfo(task)
        self._tell(self.run.context, "step_start", step=self._step, tasks=[task.info for task in tasks])

    def step_end(self, error: BaseException | None = None) -> None:
        """The step in progress, if any, is over."""
        step, self._step = self._step, None
        if step is not None:
            self._tell(self.run.context, "step_end", step=step, error=error)

    def restored(self) -> None:
        """The board has been loaded, so its versions are the ones that changes start from."""
        self._versions = dict(self.run.board.versions)

    def committed(self, step: int, tasks: Sequence[Task]) -> None:
        """Report the board's last commit."""
        board = self.run.board
        writers: dict[str, dict[str, None]] = {}
        for task in tasks if self._changes else ():
            for name, _ in task.writes:
                writers.setdefault(name, {})[task.name] = None
        for name, cause in board.changed.items() if self._changes else ():
            if name != PRIVATE:
                values = board.read((name,))
                change = ChannelChange(
                    name,
                    board.versions[name],
                    self._versions.get(name, 0),
                    cause,
                    tuple(writers.get(name, ())),
                    name in values,
                    values.get(name),
                    describe(board.channels[name]),
                )
                self._versions[name] = change.version
                self._tell(self.run.context, "channel_change", step=step, change=change)
        self.step_end()

    def task_start(self, task: Task) -> None:
        """A task is about to run."""
        task.info = task.info or TaskInfo(task)
        self._tell(task.context, "task_start", task=task.info)

    def task_retry(self, task: Task, error: BaseException, delay: float) -> None:
        """An attempt failed, and another will follow."""
        self._tell(task.context, "task_retry", task=task.info, error=error, delay=delay)

    def task_end(self, task: Task, error: BaseException | None) -> None:
        """A task has finished, paused or failed."""
        writes: list[Write] = [write for write in task.writes if write[0] != PRIVATE] if task.done else []
        # An abandoned thread may still be inside the context, which can be entered only once.
        context = task.context.copy() if task.stopped or not isinstance(error, Exception | None) else task.context
        self._tell(context, "task_end", task=task.info, writes=writes, interrupts=task.interrupts or (), error=error)
