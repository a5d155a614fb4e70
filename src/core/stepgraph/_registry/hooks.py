"""The whole contract between stepgraph and its plugins. Hooks only ever gain arguments.

A provider hook returns ``{name: object}`` for the names that the plugin's distribution lists in
the entry-point group of the same kind. An event hook is a method of an observer, which may take
any subset of the arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("stepgraph")
hookimpl = pluggy.HookimplMarker("stepgraph")
"""Marks a function as a plugin's implementation of a hook."""

Factories = Mapping[str, Callable[..., Any]]

KINDS = (
    "channels",
    "reducers",
    "checkpointers",
    "executors",
    "stores",
    "caches",
    "codecs",
    "observers",
    "commands",
    "adapters",
)


class Providers:
    """One hook for each entry-point group ``stepgraph.<kind>``."""

    @hookspec
    def stepgraph_channels(self) -> Factories | None:
        """Channel classes, called as ``cls(typ, **options)``, or ``cls(str, sources, **options)`` for a join."""

    @hookspec
    def stepgraph_reducers(self) -> Factories | None:
        """``Reducer`` objects."""

    @hookspec
    def stepgraph_checkpointers(self) -> Factories | None:
        """``BaseCheckpointSaver`` classes by URL scheme, called as ``cls.from_url(url, **options)``."""

    @hookspec
    def stepgraph_executors(self) -> Factories | None:
        """``BaseExecutor`` classes, called with the user's options."""

    @hookspec
    def stepgraph_stores(self) -> Factories | None:
        """``BaseStore`` classes by URL scheme, called as ``cls.from_url(url, **options)``."""

    @hookspec
    def stepgraph_caches(self) -> Factories | None:
        """``BaseCache`` classes by URL scheme, called as ``cls.from_url(url, **options)``."""

    @hookspec
    def stepgraph_codecs(self) -> Mapping[str, Any] | None:
        """``Codec`` objects, each named ``top_level_package.ClassName`` after the type it stores."""

    @hookspec
    def stepgraph_observers(self) -> Factories | None:
        """Observer classes, called with the user's options."""

    @hookspec
    def stepgraph_commands(self) -> Factories | None:
        """Functions that add a command's arguments to an argparse parser, and return ``run(args) -> exit code``."""

    @hookspec
    def stepgraph_adapters(self) -> Mapping[str, Any] | None:
        """``BaseAdapter`` classes, each named after the module of the framework that it serves."""


class Events:
    """What an observer can watch. ``run`` is a ``RunInfo`` and ``task`` a ``TaskInfo``."""

    @hookspec
    def stepgraph_run_start(self, run: Any) -> None:
        """A graph or subgraph was called."""

    @hookspec
    def stepgraph_run_end(self, run: Any, output: Any, interrupts: Sequence[Any], error: BaseException | None) -> None:
        """It finished, paused or failed."""

    @hookspec
    def stepgraph_step_start(self, run: Any, step: int, tasks: Sequence[Any]) -> None:
        """A step was planned."""

    @hookspec
    def stepgraph_step_end(self, run: Any, step: int, error: BaseException | None) -> None:
        """It was applied, or it paused or failed. Its channel changes come first."""

    @hookspec
    def stepgraph_task_start(self, run: Any, task: Any) -> None:
        """A task starts. Context variables set here are seen by the node."""

    @hookspec
    def stepgraph_task_retry(self, run: Any, task: Any, error: BaseException, delay: float) -> None:
        """An attempt failed, and another follows after ``delay`` seconds."""

    @hookspec
    def stepgraph_task_end(
        self,
        run: Any,
        task: Any,
        writes: Sequence[tuple[str, Any]],
        interrupts: Sequence[Any],
        error: BaseException | None,
    ) -> None:
        """It finished, paused or failed. Called in the same context as ``stepgraph_task_start``."""

    @hookspec
    def stepgraph_channel_change(self, run: Any, step: int, change: Any) -> None:
        """A channel got a new version. ``change`` is a ``ChannelChange``."""
