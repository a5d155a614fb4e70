"""Makes a run part of LangChain's world: its config reaches what nodes call, and callbacks hear of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast
from weakref import WeakKeyDictionary

import attrs
from langchain_core.callbacks import CallbackManager, CallbackManagerForChainRun
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import get_callback_manager_for_config, merge_configs, var_child_runnable_config

from stepgraph import hookimpl
from stepgraph.constants import START, TAG_HIDDEN, TASKS
from stepgraph.errors import GraphInterrupt
from stepgraph.observers import RunInfo, TaskInfo
from stepgraph_plugins.langchain.progress import count_callbacks
from stepgraph_plugins.langchain.runnable import GraphRunnable
from stepgraph_plugins.langchain.streams import MessageStream, TaskStream, ToolStream

_ENGINE_KEYS = ("__", "checkpoint_", "langgraph_")
_INTEGRATION = {"ls_integration": "langgraph"}
"""Tracing tools choose how to show a run by this, and programs filter streams by it."""
_WHOLE = ("__root__", "__return__")
"""The channels for a state that has no keys, and for what a function of the functional API returns."""


def _users_own(values: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (values or {}).items() if not str(key).startswith(_ENGINE_KEYS)}


def _under_ambient(config: Mapping[str, Any], ambient: RunnableConfig) -> dict[str, Any]:
    """A call's config over that of the Runnable around it, whose place in another graph is left behind."""
    inherited: RunnableConfig = {
        "tags": ambient.get("tags") or [],
        "metadata": _users_own(ambient.get("metadata")),
        "configurable": _users_own(ambient.get("configurable")),
    }
    if "thread_id" in (config.get("configurable") or ()):
        inherited["metadata"].pop("thread_id", None)
    if not isinstance(config.get("callbacks"), CallbackManager):  # a manager holds what it inherited already
        inherited["callbacks"] = ambient.get("callbacks")
    return {**config, **{key: value for key, value in _merged(inherited, config).items() if key in inherited and value}}


def _merged(first: RunnableConfig, second: Mapping[str, Any]) -> RunnableConfig:
    token = var_child_runnable_config.set(None)  # merge_configs would fill both sides from it
    try:
        return merge_configs(first, cast(RunnableConfig, second))
    finally:
        var_child_runnable_config.reset(token)


@attrs.define
class _Traced:
    """What is kept about a run, or a task, that callbacks or streams are watching."""

    chain: CallbackManagerForChainRun
    seen: set[str | None]
    messages: MessageStream | None = None


class LangChainAdapter:
    """An observer that the engine adds by itself to the runs that ``adopt`` accepts."""

    def __init__(self) -> None:
        self._traced: WeakKeyDictionary[RunInfo | TaskInfo, _Traced] = WeakKeyDictionary()

    def runnable(self, graph: Any) -> Runnable[Any, Any]:
        """The graph as a ``Runnable``."""
        return GraphRunnable(graph)

    def keep_alive(self, progress: Callable[[], None]) -> None:
        """Call ``progress`` at every LangChain callback in the current context."""
        count_callbacks(progress)

    def adopt(self, config: Mapping[str, Any], stream_modes: frozenset[str], nested: bool) -> Mapping[str, Any] | None:
        """The config to run with, or None if there is nothing to pass on and nobody to tell."""
        if ambient := var_child_runnable_config.get():
            return _under_ambient(config, ambient)
        wanted = (
            "messages" in stream_modes
            or "tools" in stream_modes
            or config.get("callbacks")
            or config.get("tags")
            or _users_own(config.get("metadata"))
            or _users_own(config.get("configurable"))
            or CallbackManager.configure().handlers  # tracing that the environment or a `with` block turned on
        )
        return config if wanted else None

    def stepgraph_run_start(self, run: RunInfo) -> None:
        config = {**run.config, "metadata": _metadata(run.config, run.thread_id)}
        around = self._traced.get(run.parent) if run.parent else None
        if run.parent and config.get("callbacks") is run.parent.config["callbacks"]:
            # The node may have reached this graph through a tool or a chain, which is then its parent.
            config["callbacks"] = (var_child_runnable_config.get() or config).get("callbacks")
        if not (
            config.get("callbacks") or {"messages", "tools"} & run.stream_modes or CallbackManager.configure().handlers
        ):
            return
        manager = get_callback_manager_for_config(cast(RunnableConfig, config))
        if run.parent:
            _drop_streams(manager)
        shared = around is not None and "messages" in getattr(run, "outer_stream_modes", run.stream_modes)
        chain = manager.on_chain_start(None, run.input, run_id=config.get("run_id"), name=run.name)
        self._traced[run] = _Traced(chain, around.seen if around and shared else set())

    def stepgraph_run_end(
        self, run: RunInfo, output: Any, interrupts: Sequence[Any], error: BaseException | None
    ) -> None:
        if traced := self._traced.pop(run, None):
            if error is None and interrupts and run.parent:
                error = GraphInterrupt(interrupts)
            if error is None:
                traced.chain.on_chain_end(output)
            else:
                traced.chain.on_chain_error(error)

    def stepgraph_task_start(self, run: RunInfo, task: TaskInfo) -> None:
        config = task.config
        var_child_runnable_config.set(cast(RunnableConfig, config))
        around = (task.parent and self._traced.get(task.parent)) or self._traced.get(run)
        if around is None:
            return
        manager = around.chain.get_child()
        if task.parent:
            _drop_streams(manager)
        manager.add_tags(config["tags"])
        manager.add_metadata(config["metadata"])
        value = None
        with suppress(Exception):  # the task will meet the same error, and report it as its own
            value = task.input
        if task.name != START:
            manager.add_tags([f"graph:step:{task.step}"], inherit=False)
            traced = self._traced[task] = _Traced(manager.on_chain_start(None, value, name=task.name), around.seen)
            manager = traced.chain.get_child()
        if "messages" in run.stream_modes:
            stream = MessageStream(task, around.seen)
            stream.skip(value)
            manager.add_handler(stream)
            if task.name != START and TAG_HIDDEN not in config["tags"]:
                traced.messages = stream
        if "tools" in run.stream_modes:
            manager.add_handler(ToolStream(task))
        config["callbacks"] = manager

    def stepgraph_task_retry(self, run: RunInfo, task: TaskInfo, error: BaseException) -> None:
        if traced := self._traced.pop(task, None):
            traced.chain.on_chain_error(error)
            self.stepgraph_task_start(run, task)

    def stepgraph_task_end(
        self, task: TaskInfo, writes: Sequence[tuple[str, Any]], interrupts: Sequence[Any], error: BaseException | None
    ) -> None:
        traced = self._traced.pop(task, None)
        if traced is None:
            return
        if error is not None or interrupts:
            traced.chain.on_chain_error(error or GraphInterrupt(interrupts))
            return
        updates = [(name, value) for name, value in writes if name != TASKS and ":" not in name]
        if traced.messages:
            metadata = _metadata(task.config, None)
            for name, value in updates:
                traced.messages.send_result(value if name in _WHOLE else {name: value}, metadata)
        output = next((value for name, value in updates if name in _WHOLE), dict(updates) or None)
        for handler in traced.chain.handlers:
            if tap := getattr(handler, "tap_output_iter", None):  # astream_events shows what passes through this
                list(tap(traced.chain.run_id, iter([output])))
        traced.chain.on_chain_end(output)


def _metadata(config: Mapping[str, Any], thread_id: str | None) -> dict[str, Any]:
    thread = {} if thread_id is None else {"thread_id": config["configurable"]["thread_id"]}
    return {**thread, **_INTEGRATION, **(config.get("metadata") or {})}


def _drop_streams(manager: CallbackManager) -> None:
    """The engine passes an inner task's chunks outwards, so the outer task's handlers must not."""
    manager.handlers = [one for one in manager.handlers if not isinstance(one, TaskStream)]
    manager.inheritable_handlers = [one for one in manager.inheritable_handlers if not isinstance(one, TaskStream)]


@hookimpl
def stepgraph_adapters() -> dict[str, type]:
    return {"langchain_core": LangChainAdapter}
