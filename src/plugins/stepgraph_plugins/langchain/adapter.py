"""Makes a run part of LangChain's world: its config reaches what nodes call, and callbacks hear of it."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.callbacks import CallbackManager, CallbackManagerForChainRun
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import get_callback_manager_for_config, var_child_runnable_config

from stepgraph import hookimpl
from stepgraph.adapters import BaseAdapter
from stepgraph.constants import END, START, TASKS
from stepgraph.errors import GraphInterrupt
from stepgraph.observers import RunInfo, TaskInfo
from stepgraph_plugins.langchain.ambient import under_ambient, users_own
from stepgraph_plugins.langchain.runnable import AFTER_LAST_CHUNK, GraphRunnable
from stepgraph_plugins.langchain.streams import MessageStream, TaskStream, ToolStream, handler_in

_INTEGRATION = {"ls_integration": "langgraph"}
"""Tracing tools choose how to show a run by this, and programs filter streams by it."""
_TRACING_SWITCHES = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")
_WHOLE = ("__root__", "__return__", END)
"""The channels for a state that has no keys, and for what a task or an entrypoint of the functional API returns."""

_TRACE_RESULTS = "__trace_results"
"""Another adapter may set this in ``configurable``. Callbacks then get what a node returned, not its update."""


class _Traced(NamedTuple):
    """What is kept about a run, or a task, that callbacks or streams are watching."""

    chain: CallbackManagerForChainRun
    seen: set[str | None]
    later: list[Callable[[], None]] | None = None
    """Takes the call that ends the chain, if the reader of the run's stream wants to make it."""


class LangChainAdapter(BaseAdapter):
    """An observer that the engine adds by itself to the runs that ``adopt`` accepts, if anybody listens."""

    config_variable = var_child_runnable_config

    def __init__(self) -> None:
        self._traced: WeakKeyDictionary[RunInfo | TaskInfo, _Traced] = WeakKeyDictionary()

    def runnable(self, graph: Any) -> Runnable[Any, Any]:
        """The graph as a ``Runnable``."""
        return GraphRunnable(graph)

    def keep_alive(self, progress: Callable[[], None]) -> None:
        """Call ``progress`` at every LangChain callback in the current context."""
        from stepgraph_plugins.langchain.progress import count_callbacks

        count_callbacks(progress)

    def relayed(self, config: Mapping[str, Any], mode: str, chunk: Any) -> None:
        """A message that a remote worker has streamed is not news when its task ends."""
        if mode == "messages" and (stream := handler_in(config, MessageStream)):
            stream.seen.add(chunk[0].id)

    def adopt(self, config: Mapping[str, Any], stream_modes: frozenset[str], nested: bool) -> Mapping[str, Any] | None:
        """The config to run with, or None if there is nothing to pass on and nobody to tell."""
        if ambient := var_child_runnable_config.get():
            return under_ambient(config, ambient, nested)
        passes_on = config.get("tags") or users_own(config.get("metadata")) or users_own(config.get("configurable"))
        return config if passes_on or _is_watched(config, stream_modes) else None

    def observes(self, config: Mapping[str, Any], stream_modes: frozenset[str]) -> bool:
        """Most runs only have their config passed on."""
        return AFTER_LAST_CHUNK.get() is not None or _is_watched(config, stream_modes)

    def stepgraph_run_start(self, run: RunInfo) -> None:
        config, later = dict(run.config), AFTER_LAST_CHUNK.get()
        AFTER_LAST_CHUNK.set(None)  # it is meant for this run, not for those inside it
        if not _is_watched(config, run.stream_modes):
            return
        config["metadata"] = _metadata(config)
        manager = get_callback_manager_for_config(cast(RunnableConfig, config))
        around = self._traced.get(run.parent) if run.parent else None
        if around:
            _drop_streams(manager)
        seen = around.seen if around and "messages" in run.outer_stream_modes else set()
        chain = _begin(manager, run.name, run.input, config.get("run_id"))
        self._traced[run] = _Traced(chain, seen, later)

    def stepgraph_run_end(
        self, run: RunInfo, output: Any, interrupts: Sequence[Any], error: BaseException | None
    ) -> None:
        # As in LangGraph, an agent that has its node's name speaks for that node, under its own namespace.
        if run.parent and run.name == run.parent.name and error is None and not interrupts:
            stream = handler_in(run.parent.config, MessageStream)
            if stream and stream.shows_result:
                metadata = _metadata(run.config)
                stream.send_result(output, {"checkpoint_ns": metadata["langgraph_checkpoint_ns"], **metadata})
        if traced := self._traced.pop(run, None):
            if error is not None or (interrupts and run.namespace):
                traced.chain.on_chain_error(GraphInterrupt(interrupts) if error is None else error)
            elif traced.later is None:
                traced.chain.on_chain_end(output)
            else:
                traced.later.append(lambda: traced.chain.on_chain_end(output))

    def stepgraph_task_start(self, run: RunInfo, task: TaskInfo) -> None:
        around = (task.parent and self._traced.get(task.parent)) or self._traced.get(run)
        if around is None:
            return
        config = task.config
        child = around.chain.get_child(None if task.name == START else f"graph:step:{task.step}")
        manager = CallbackManager.configure(child, None, False, config["tags"], None, config["metadata"])
        value = None
        with suppress(Exception):  # the task will meet the same error, and report it as its own
            value = task.input
        if task.name != START:
            chain = _begin(manager, task.name, _recorded(task, "process_inputs", value), None)
            self._traced[task], manager = _Traced(chain, around.seen), chain.get_child()
        if "messages" in run.stream_modes:
            stream = MessageStream(task, around.seen)
            stream.skip(value)
            manager.add_handler(stream)
        if "tools" in run.stream_modes:
            manager.add_handler(ToolStream(task))
        config["callbacks"] = manager

    def stepgraph_task_retry(self, run: RunInfo, task: TaskInfo, error: BaseException) -> None:
        if traced := self._traced.pop(task, None):
            traced.chain.on_chain_error(error)
        self.stepgraph_task_start(run, task)

    def stepgraph_task_end(
        self,
        task: TaskInfo,
        writes: Sequence[tuple[str, Any]],
        interrupts: Sequence[Any],
        error: BaseException | None,
    ) -> None:
        if (traced := self._traced.pop(task, None)) is None:
            return
        if error is not None or interrupts:
            traced.chain.on_chain_error(GraphInterrupt(interrupts) if error is None else error)
            return
        updates = [(name, value) for name, value in writes if name != TASKS and ":" not in name]
        results = [value for name, value in updates if name in _WHOLE]
        stream = handler_in(task.config, MessageStream)
        if stream and stream.task is task and stream.shows_result:
            metadata = _metadata(task.config)
            for result in results or [{name: value} for name, value in updates]:
                stream.send_result(result, metadata)
        output = results[-1] if results else dict(updates) or None
        if task.trace_policy or task.config["configurable"].get(_TRACE_RESULTS):
            output = task.result
        for handler in traced.chain.handlers:
            if tap := getattr(handler, "tap_output_iter", None):  # astream_events shows what passes through this
                list(tap(traced.chain.run_id, iter([output])))
        traced.chain.on_chain_end(_recorded(task, "process_outputs", output))


def _recorded(task: TaskInfo, side: str, value: Any) -> Any:
    """What the node's trace policy makes of a value. One that fails may have been hiding it, so nothing is shown."""
    if (process := getattr(task.trace_policy, side, None)) is None:
        return value
    try:
        return process(value)
    except Exception:
        logging.getLogger("stepgraph").exception("The trace policy of %r failed in %s.", task.name, side)
        return {}


def _begin(manager: CallbackManager, name: str, value: Any, run_id: UUID | None) -> CallbackManagerForChainRun:
    """Start a chain run. A handler that raises cannot stop the graph, and must not cost it its streams."""
    try:
        return manager.on_chain_start(None, value, run_id=run_id, name=name)
    except Exception:
        logging.getLogger("stepgraph").exception("A callback handler failed at the start of %r.", name)
    quiet = manager.copy()
    quiet.handlers = []  # those that nodes and models inherit are a list of their own
    return quiet.on_chain_start(None, value, run_id=run_id, name=name)


def _is_watched(config: Mapping[str, Any], stream_modes: frozenset[str]) -> bool:
    """Whether callbacks have a listener: a stream, a handler, or tracing that is turned on for everything."""
    if "messages" in stream_modes or "tools" in stream_modes or config.get("callbacks"):
        return True
    # Asking LangChain imports its tracers, which a program that has no use for them should be spared.
    if "langchain_core.tracers.context" in sys.modules or any(map(os.environ.get, _TRACING_SWITCHES)):
        with suppress(RuntimeError):  # a setting that LangChain rejects is for a model call to report
            return bool(CallbackManager.configure().handlers)
    return False


def _metadata(config: Mapping[str, Any]) -> dict[str, Any]:
    configurable = config.get("configurable") or {}
    thread = {"thread_id": configurable["thread_id"]} if "thread_id" in configurable else {}
    return {**thread, **_INTEGRATION, **(config.get("metadata") or {})}


def _drop_streams(manager: CallbackManager) -> None:
    """The engine passes a subgraph's chunks outwards, so the outer task's handlers must not."""
    manager.handlers = [one for one in manager.handlers if not isinstance(one, TaskStream)]
    manager.inheritable_handlers = [one for one in manager.inheritable_handlers if not isinstance(one, TaskStream)]


@hookimpl
def stepgraph_adapters() -> dict[str, type]:
    return {"langchain_core": LangChainAdapter}
