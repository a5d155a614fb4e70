"""The call of a node as a self-contained job, which an executor can run in another process.

The job carries what the node can ask its run for, and the stored records of any subgraph or
``@task`` call inside it. Its outcome carries back the records that those wrote. Only the caller
ever touches the checkpointer.
"""

from __future__ import annotations

import os
import threading
import traceback
from collections.abc import Callable
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, Any

import attrs

from stepgraph._effects import Steps, Stopped, sync
from stepgraph._names import PREVIOUS, PRIVATE, TASK_KEY, add_note
from stepgraph._program.actions import Action
from stepgraph._program.nodes import PregelNode
from stepgraph._program.program import Program
from stepgraph._run import recording
from stepgraph._run.attempts import Pulse
from stepgraph._run.perform import perform
from stepgraph._run.run import Run
from stepgraph._run.streams import Sink
from stepgraph._run.task import Task
from stepgraph._run.watch import keep_alive
from stepgraph._storage.formats.records import CheckpointRecord
from stepgraph._storage.thread import StoredThread
from stepgraph.errors import GraphBubbleUp, GraphInterrupt

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from stepgraph._types.runtime import Runtime

Records = dict[str, dict[str, Any]]
Post = Callable[[Any], None]

STARTED, ALIVE = "started", "alive"
"""Any other message is a stream chunk: ``(index of the sink, namespace, mode, data)``."""
_BEATS = 8
"""How many heartbeats are passed on in one idle period, at most."""
_LOCK = threading.Lock()
_OF_TASK = ("place", "triggers", "earlier", "attempts")
_OF_RUN = ("ns", "parents", "step", "stop", "user_context", "at_exit")


@attrs.define
class Outcome:
    """What the caller needs to go on as if the node had run there."""

    value: Any
    error: BaseException | None
    details: dict[str, Any]
    """The error's attributes, notes among them, which a class with its own ``__reduce__`` may drop."""
    records: Records
    children: dict[str, str]
    counts: dict[str, int]
    inner_keys: set[str]
    visited: dict[str, bool]
    unanswered: list[str]
    drain_reason: str | None

    def __str__(self) -> str:
        if isinstance(self.error, GraphInterrupt):
            return "interrupt"
        return "result" if self.error is None else f"exception {self.error!r}"


class _RelayedSink(Sink):
    """Stands in on the worker for one of the caller's streams."""

    def __init__(self, index: int, modes: frozenset[str], subgraphs: bool, send: Post) -> None:
        super().__init__(list(modes), (), subgraphs, "v1")
        self._index, self._send = index, send

    def deliver(self, ns: tuple[str, ...], mode: str, data: Any, run: Run | None = None) -> None:
        self._send((self._index, ns, mode, data))


class _RelayedPulse(Pulse):
    """Passes heartbeats on, but only one in each ``gap`` seconds."""

    __slots__ = ("_gap", "_send")

    def __init__(self, automatic: bool, gap: float, send: Post) -> None:
        super().__init__(automatic)
        self._gap, self._send = gap, send

    def beat(self) -> None:
        if monotonic() - self.last > self._gap:
            super().beat()
            self._send(ALIVE)


class _AbsentStore:
    """Says why a node on a worker cannot reach the caller's store."""

    def __init__(self, node: str) -> None:
        self._node = node

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise RuntimeError(
            f"Node {self._node!r} runs on a remote worker, out of reach of the graph's store. "
            "Keep it local with add_node(..., executor='threads')."
        )


class _WorkerRun(Run):
    """A run with no graph, which gives the node the same answers that the caller's would."""

    unanswered: list[str]
    """The questions that an answer given in advance would have served."""

    def answer(self, interrupt_id: str, *, spare: bool) -> Any:
        if spare and interrupt_id not in self.answers:
            self.unanswered.append(interrupt_id)
        return super().answer(interrupt_id, spare=spare)


class _WorkerTask(Task):
    """Has from the job what other tasks read from their run."""

    hidden: dict[str, Any]
    first_started: float

    def _hidden(self, channel: str) -> Any:
        return self.hidden[channel]

    @property
    def runtime(self) -> Runtime[Any]:
        return super().runtime.patch_execution_info(node_first_attempt_time=self.first_started)


@cache
def _event_loop(pid: int) -> AbstractEventLoop:
    """One loop for all of a process's jobs, as async clients that nodes keep are tied to their first loop."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="stepgraph", daemon=True).start()
    return loop


class Job:
    """One attempt at calling a node. Pickling it leaves ``function`` behind, to be sent only once."""

    def __init__(self, task: Task, action: Action, value: Any, records: Records, *, again: bool = False) -> None:
        run, root = task.run, task.run.root
        self.node: str = task.name
        """The node's name, for error messages."""
        self.function: object = action
        """The node's code: the same object for every job of that node, which can be weakly referenced."""
        self._records, self._async = records, run.driver is not sync
        self._config = {key: item for key, item in task.config.items() if key != "callbacks"}
        self._config["configurable"] = {k: v for k, v in task.config["configurable"].items() if k != TASK_KEY}
        self._task = {name: getattr(task, name) for name in _OF_TASK} | {
            "_id": task.id,
            "input": value,
            "first_started": task.started,
            "hidden": {PRIVATE: {task.name: task.private}, PREVIOUS: task.provide("previous")},
        }
        inside = f"{task.id}/"
        self._run: dict[str, Any] = {name: getattr(run, name) for name in _OF_RUN} | {
            "_id": run.id,
            "control": run.drain_control(),
            "resumed": run.resumed or again,
            "answers": {key: answer for outer in _nesting(task) for key, answer in outer.run.answers.items()},
            "results": {key: found for key, found in run.results.items() if key.startswith(inside)},
            "store": None if run.store is None else _AbsentStore(task.name),
        }
        self._sinks = [(sink.modes, sink.subgraphs) for sink in run.sinks]
        self._timed, self._idle = task.pulse is not None, _idle_limit(task)
        self._stored: tuple[str, CheckpointRecord] | None = None
        if run.journal and run.journal.record:
            bare = attrs.evolve(run.journal.record, values={}, versions={}, seen={}, ran=[], next=[])
            self._stored = run.journal.thread.id, bare
            self._run |= {"pins": dict(root.pins), "horizon": root.horizon, "answering": root.answering}
            self._run |= {"visited": dict(root.visited)}
        self._running: Task | None = None
        self._cancelled = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "function": None}

    def cancel(self) -> None:
        """On the worker: stop the node at its next await, stream chunk, heartbeat or subgraph step."""
        self._cancelled = True
        if self._running:
            self._running.cancel()

    def run(self, function: Any, send: Post) -> object:
        """Call the node, and return what the executor's future must give. Raises nothing for the node.

        ``str()`` of that says what it holds, for error messages: "result", "interrupt" or "exception ...".
        """
        if not self._async and function.synchronous is not None:
            return sync.drive(self._work(function, send, sync))
        import asyncio

        from stepgraph._effects import aio

        with _LOCK:
            loop = _event_loop(os.getpid())
        return asyncio.run_coroutine_threadsafe(aio.drive(self._work(function, send, aio)), loop).result()

    def _work(self, action: Action, send: Post, driver: Any) -> Steps[Outcome]:
        run = yield from self._rebuild(send, driver)
        returned: list[Any] = []
        node = PregelNode(channels=(), triggers=(), bound=action, writers=[lambda _, value: returned.append(value)])
        task = self._running = self._rebuild_task(run, node, send)
        if self._cancelled:
            task.cancel()
        if self._timed:
            send(STARTED)
        if run.watch:  # an adapter, such as the one that streams a model's tokens
            run.watch.run_start(task.input)
        try:
            yield from perform(task)
        except GeneratorExit:
            raise
        except BaseException as escaped:  # such as SystemExit, which is for the caller and not for the worker
            task.error = escaped
        error = None if task.done else _failure(task)
        if run.watch:
            run.watch.run_end(error)
        return Outcome(
            returned[0] if task.done else None,
            error,
            {} if error is None else vars(error),
            run.journal.thread.held if run.journal else {},
            task.children or {},
            task.attempt.counts,
            task.attempt.inner_keys,
            {ns: False for ns in run.visited if ns not in self._run["visited"]} if run.journal else {},
            run.unanswered,
            run.drain_control().drain_reason,
        )

    def _rebuild(self, send: Post, driver: Any) -> Steps[_WorkerRun]:
        program = Program(nodes={}, channels={}, input_channels=(), output_channels=())
        run = _WorkerRun(program, self._config, driver, program._views[0], standalone=True)
        vars(run).update(self._run, unanswered=[])
        for index, (modes, subgraphs) in enumerate(self._sinks):
            run.stream_to(_RelayedSink(index, modes, subgraphs, send))
        run.sink = None
        run.start()
        if self._stored:
            run.saver, run.visited = program.registry.get("checkpointers", "memory")(), dict(run.visited)
            thread = StoredThread(run.saver, self._stored[0])
            for ns, records in self._records.items():
                yield from thread.write(ns, records)
            thread.holding = True  # so that everything written from here on collects in thread.held
            journal = recording.new_journal(run, thread)
            journal.stand_at(self._stored[1])
        return run

    def _rebuild_task(self, run: Run, node: PregelNode, send: Post) -> Task:
        task = _WorkerTask.aside(run, self.node, node)
        vars(task).update(self._task, quiet=True)
        task._config = {"callbacks": None, **run.config, "configurable": {**run.config["configurable"], TASK_KEY: task}}
        if self._idle:
            task.pulse = _RelayedPulse(self._idle[0], self._idle[1] / _BEATS, send)
            task.context = run.context  # which the node's own is a copy of
            keep_alive(task)
        return task


def _nesting(task: Task) -> list[Task]:
    """The task and those around it, from the outside in."""
    return [*(_nesting(task.outer) if task.outer else ()), task]


def _idle_limit(task: Task) -> tuple[bool, Any] | None:
    """Whether any progress counts as a heartbeat, and the shortest idle timeout that waits for one."""
    policies = [(one.send and one.send.timeout) or one.node.timeout for one in _nesting(task)]
    idle: list[Any] = [policy for policy in policies if policy and policy.idle_timeout]
    return (idle[-1].refresh_on == "auto", min(policy.idle_timeout for policy in idle)) if idle else None


def _failure(task: Task) -> BaseException:
    """Why the task has no result. A traceback cannot be pickled, so it goes along as a note."""
    if task.interrupts is not None:
        return GraphInterrupt(task.interrupts)
    error = task.error
    if error is None:
        return Stopped()
    if not isinstance(error, GraphBubbleUp):
        trace = "".join(traceback.format_exception(error)).rstrip()
        add_note(error, f"On the remote worker:\n{trace}")
    return error
