"""The call of a node as a self-contained job, which an executor can run in another process.

The job carries what the node can ask its run for, and the stored records of any subgraph or
``@task`` call inside it. Its outcome carries back the records that those wrote.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable
from time import monotonic
from typing import Any

import attrs

from stepgraph._effects import Steps, Stopped, sync
from stepgraph._effects.crew import Bell
from stepgraph._history.records import AFTER, CheckpointRecord
from stepgraph._history.thread import Thread, effect
from stepgraph._names import PREVIOUS, PRIVATE, TASK_KEY
from stepgraph._registry.registry import default_registry
from stepgraph._run import recording
from stepgraph._run.actions import Action
from stepgraph._run.nodes import PregelNode
from stepgraph._run.perform import perform
from stepgraph._run.program import Program
from stepgraph._run.run import Run, without_ids
from stepgraph._run.streams import Sink
from stepgraph._run.task import Pulse, Task
from stepgraph.errors import GraphBubbleUp, GraphInterrupt

Records = dict[str, dict[str, bytes | None]]
Send = Callable[[Any], None]


@attrs.define
class _Outcome:
    value: Any
    error: BaseException | None
    records: Records
    children: dict[str, str]
    answers: dict[str, Any]
    inner_keys: set[str]


class _Relay(Sink):
    """Stands in on the worker for one of the caller's streams."""

    def __init__(self, index: int, modes: frozenset[str], subgraphs: bool, send: Send) -> None:
        super().__init__(list(modes), (), subgraphs, "v1")
        self._index, self._send = index, send

    def deliver(self, ns: tuple[str, ...], mode: str, data: Any, run: Run | None = None) -> None:
        self._send((self._index, ns, mode, data))


class _RelayedPulse(Pulse):
    """Passes heartbeats on, a few for each idle period."""

    __slots__ = ("_gap", "_send")

    def __init__(self, automatic: bool, gap: float, send: Send) -> None:
        super().__init__(automatic)
        self._gap, self._send, self.last = gap, send, 0.0

    def beat(self) -> None:
        if monotonic() - self.last > self._gap:
            super().beat()
            self._send(None)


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


class Job:
    """One attempt at calling a node. Pickling it leaves ``function`` behind, to be sent only once."""

    def __init__(self, task: Task, action: Action, value: Any, records: Records) -> None:
        run = task.run
        self.node: str = task.name
        """The node's name, for error messages."""
        self.function: object = action
        """The node's code: the same object for every job of that node."""
        self._input, self._records = value, records
        config = {**task.config, "callbacks": None}
        config["configurable"] = {key: item for key, item in config["configurable"].items() if key != TASK_KEY}
        self._task = {"_id": task.id, "place": task.place, "triggers": task.triggers, "earlier": task.earlier}
        self._task |= {"attempts": task.attempts}
        self._config, self._strict = config, run.program.strict
        answers: dict[str, Any] = {}
        spare: list[Any] = []
        outer: Run | None = run
        while outer:
            answers, spare = {**outer.answers, **answers}, spare or outer.spare or []
            outer = outer.parent.run if outer.parent else None
        self._run = {name: getattr(run, name) for name in ("ns", "parents", "step", "stop", "resumed", "user_context")}
        self._run |= {"_id": run.id, "answers": answers, "spare": list(spare), "at_exit": run.at_exit}
        self._run |= {"results": {key: found for key, found in run.results.items() if key.startswith(f"{task.id}/")}}
        self._run |= {"store": None if run.store is None else _AbsentStore(task.name)}
        self._hidden = {PRIVATE: {task.name: task.private}, PREVIOUS: task.provide("previous")}
        self._sinks = [(sink.modes, sink.subgraphs) for sink in run.sinks]
        timeout = (task.send and task.send.timeout) or task.node.timeout
        self._idle: Any = timeout and timeout.idle_timeout and (timeout.refresh_on == "auto", timeout.idle_timeout)
        self._stored: tuple[str, CheckpointRecord] | None = None
        if run.journal and run.journal.record:
            self._stored = run.journal.thread.id, attrs.evolve(run.journal.record, values={}, ran=[], next=[])
            self._run |= {"pins": dict(run.root.pins), "horizon": run.root.horizon, "answering": run.root.answering}
        self._running: Task | None = None
        self._cancelled = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "function": None}

    def cancel(self) -> None:
        """On the worker: stop the node at its next await, stream chunk, heartbeat or subgraph step."""
        self._cancelled = True
        if self._running:
            self._running.cancel()

    def run(self, function: Any, send: Send) -> object:
        """Call the node, and return what the executor's future must give. Raises nothing for the node."""
        driver: Any = sync
        if function.synchronous is None:
            import asyncio

            from stepgraph._effects import aio as driver

            return asyncio.run(driver.drive(self._work(function, send, driver)))
        return driver.drive(self._work(function, send, driver))

    def _work(self, action: Action, send: Send, driver: Any) -> Steps[_Outcome]:
        run = self._rebuild(send, driver)
        if self._stored:
            thread = Thread(run.saver, self._stored[0])
            for ns, records in self._records.items():
                yield from thread.write(ns, records)
            thread.holding = True  # so that everything written from here on collects in thread.held
            journal = recording.new_journal(run, thread)
            journal.record = journal.saved = self._stored[1]
        returned: list[Any] = []
        node = PregelNode(channels=(), triggers=(), bound=action, writers=[lambda _, value: returned.append(value)])
        task = self._running = Task.aside(run, self.node, node)
        vars(task).update(self._task, input=self._input, cancelled=self._cancelled, quiet=True)
        task._config = {**self._config, "configurable": {**self._config["configurable"], TASK_KEY: task}}
        if self._idle:
            task.pulse = _RelayedPulse(self._idle[0], self._idle[1] / 8, send)
        yield from perform(task)
        error = GraphInterrupt(task.interrupts) if task.interrupts is not None else task.error
        if error is not None and not isinstance(error, GraphBubbleUp):
            frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), f"On the remote worker:\n{frames}"]
        return _Outcome(
            returned[0] if task.done else None,
            None if task.done else error or Stopped(),
            run.journal.thread.held if run.journal else {},
            task.children or {},
            {key: value for key, value in run.answers.items() if key not in self._run["answers"]},
            task.attempt.inner_keys,
        )

    def _rebuild(self, send: Send, driver: Any) -> Run:
        """A run with no graph, which gives the node the same answers that the caller's would."""
        registry = default_registry()
        channels = {name: registry.get("channels", "LastValue")(Any) for name in self._hidden}
        program = Program(nodes={}, channels=channels, input_channels=(), output_channels=())
        run = Run(program, self._config, driver, program._views[0], standalone=True)
        vars(run).update(self._run, visited={})
        run.board.commit((), self._hidden.items(), step=False)
        run.saver = registry.get("checkpointers", "memory")() if self._stored else None
        for index, (modes, subgraphs) in enumerate(self._sinks):
            run.stream_to(_Relay(index, modes, subgraphs, send))
        run.sink = None
        run.start()
        return run


def _records_for(task: Task) -> Steps[Records]:
    """What subgraphs inside the node stored on an earlier attempt, or keep between calls."""
    run, records = task.run, {}
    remembers = any(graph.checkpointer is True for graph in task.node.subgraphs)
    if run.journal and (run.resumed or task.attempts > 1 or remembers):
        thread = run.journal.thread
        stored = [ns for _, ns in (yield effect(thread.saver, "logs", thread.id))]
        for ns in {*stored, *thread.held}:
            if f"{ns}|".startswith((f"{task.ns}|", f"{without_ids(task.ns)}|")):
                records[ns] = dict((yield from thread.read(ns, "", AFTER, None)))
    return records  # type: ignore[return-value]


def call_remotely(task: Task, action: Action, value: Any) -> Steps[Any]:
    """Have the task's executor call the node, and take in what happened there."""
    run, bell = task.run, Bell()

    def relay(message: Any) -> None:
        if task.stopped:
            return
        if message is not None:
            run.sinks[message[0]].deliver(*message[1:])
        elif task.pulse:
            task.pulse.beat()
        task.progress()

    job = Job(task, action, value, (yield from _records_for(task)))
    future = yield task.executor.submit, None, (job, relay)
    future.add_done_callback(bell.ring)
    task.abort = bell.ring
    try:
        while not future.done():
            if task.stopped:
                raise Stopped
            yield bell.wait()
    except BaseException:
        future.cancel()
        raise
    outcome: _Outcome = future.result()
    if run.journal and not run.abandoned:
        for ns, records in outcome.records.items():
            yield from run.journal.adopt(records) if ns == run.ns else run.journal.thread.write(ns, records)  # type: ignore[arg-type]
    if outcome.children:
        task.children = task.children if task.children is not None else {}
        task.children.update(outcome.children)
    task.attempt.inner_keys.update(outcome.inner_keys)
    for identity in outcome.answers:
        run.answer(identity, spare=True)  # the worker used the spare answer, so it is bound here too
    if outcome.error is not None:
        raise outcome.error
    return outcome.value
