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
from weakref import WeakKeyDictionary

import attrs

from stepgraph._effects import Steps, Stopped, sync
from stepgraph._effects.crew import Bell
from stepgraph._history.records import AFTER, CheckpointRecord
from stepgraph._history.thread import Thread, effect
from stepgraph._kernel.channel import MISSING
from stepgraph._names import PREVIOUS, PRIVATE, TASK_KEY
from stepgraph._run import recording
from stepgraph._run.actions import Action
from stepgraph._run.nodes import PregelNode
from stepgraph._run.perform import perform
from stepgraph._run.program import Program
from stepgraph._run.run import Run, without_ids
from stepgraph._run.streams import Sink
from stepgraph._run.task import Pulse, Task
from stepgraph._run.watch import keep_alive, relayed
from stepgraph.errors import GraphBubbleUp, GraphInterrupt

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from stepgraph._types.runtime import Runtime

Records = dict[str, dict[str, Any]]
Post = Callable[[Any], None]

_STARTED, _ALIVE = "started", "alive"
"""Any other message is a stream chunk: ``(index of the sink, namespace, mode, data)``."""
_BEATS = 8
"""How many heartbeats are passed on in one idle period, at most."""
_LOCK = threading.Lock()
_OF_TASK = ("place", "triggers", "earlier", "attempts")
_OF_RUN = ("ns", "parents", "step", "stop", "user_context", "at_exit")


@attrs.define
class _Outcome:
    """What the caller needs to go on as if the node had run there."""

    value: Any
    error: BaseException | None
    details: dict[str, Any]
    """The error's attributes, notes among them, which a class with its own ``__reduce__`` may drop."""
    records: Records
    children: dict[str, str]
    counts: dict[str, int]
    inner_keys: set[str]
    finished_calls: dict[str, Any]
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
            self._send(_ALIVE)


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

    quiet = True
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
            "finished_calls": {k: v for k, v in dict(run.finished_calls or {}).items() if k.startswith(inside)},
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

    def _work(self, action: Action, send: Post, driver: Any) -> Steps[_Outcome]:
        run = yield from self._rebuild(send, driver)
        returned: list[Any] = []
        node = PregelNode(channels=(), triggers=(), bound=action, writers=[lambda _, value: returned.append(value)])
        task = self._running = self._rebuild_task(run, node, send)
        if self._cancelled:
            task.cancel()
        if self._timed:
            send(_STARTED)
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
        return _Outcome(
            returned[0] if task.done else None,
            error,
            {} if error is None else vars(error),
            run.journal.thread.held if run.journal else {},
            task.children or {},
            task.attempt.counts,
            task.attempt.inner_keys,
            {} if task.done else run.finished_calls or {},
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
            thread = Thread(run.saver, self._stored[0])
            for ns, records in self._records.items():
                yield from thread.write(ns, records)
            thread.holding = True  # so that everything written from here on collects in thread.held
            journal = recording.new_journal(run, thread)
            journal.stand_at(self._stored[1])
        return run

    def _rebuild_task(self, run: Run, node: PregelNode, send: Post) -> Task:
        task = _WorkerTask.aside(run, self.node, node)
        vars(task).update(self._task)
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
        vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), f"On the remote worker:\n{trace}"]
    return error


class _Shelf:
    """Knows where a thread has records of subgraphs, so that a job needs no search of its own."""

    def __init__(self) -> None:
        self._listed = False
        self._under: dict[str, set[str]] = {}
        self._turns: dict[str, int] = {}
        """Counts the changes to a node's persistent subgraphs. It is odd while one is being stored."""

    def _index(self, ns: str) -> None:
        parts = ns.split("|")
        for end in range(1, len(parts) + 1):
            self._under.setdefault("|".join(parts[:end]), set()).add(ns)

    def lend(self, task: Task, thread: Thread) -> Steps[tuple[Records, int]]:
        """What subgraphs inside the node stored on an earlier attempt or keep between calls, and its turn."""
        if not self._listed:
            for _, ns in (yield effect(thread.saver, "logs", thread.id)):
                self._index(ns)
            self._listed = True
        home, records = without_ids(task.ns), {}
        turn = self._turns.get(home, 0)
        for ns in {*self._under.get(task.ns, ()), *self._under.get(home, ())}:
            records[ns] = dict((yield from thread.read(ns, "", AFTER, None)))
        return records, turn

    def take_back(self, task: Task, records: Records, turn: int) -> Steps[None]:
        """Store what the job wrote, unless another job has changed the same persistent subgraph meanwhile."""
        journal, home = task.run.journal, without_ids(task.ns)
        assert journal is not None
        persistent = any(f"{ns}|".startswith(f"{home}|") for ns in records)
        if persistent:
            with _LOCK:
                if turn % 2 or self._turns.get(home, 0) != turn:
                    raise RuntimeError(
                        f"The subgraph in {home!r} has checkpointer=True, so it has one state and cannot run twice "
                        "at once. Compile it with no checkpointer to give each call its own."
                    )
                self._turns[home] = turn + 1
        try:
            for ns, written in records.items():
                self._index(ns)
                yield from journal.adopt(written) if ns == journal.ns else journal.thread.write(ns, written)
        finally:
            if persistent:
                self._turns[home] = turn + 2


_SHELVES: WeakKeyDictionary[Thread, _Shelf] = WeakKeyDictionary()


def call_remotely(task: Task, action: Action, value: Any) -> Steps[Any]:
    """Have the task's executor call the node, and take in what happened there."""
    run = task.run
    outcome = yield from _round_trip(task, action, value, again=False)
    # An answer given in advance serves one question only, so it stays here until a job has asked for it.
    if isinstance(outcome.error, GraphInterrupt) and any(
        run.answer(question, spare=True) is not MISSING for question in outcome.unanswered
    ):
        outcome = yield from _round_trip(task, action, value, again=True)
    task.attempt.counts.update(outcome.counts)
    if outcome.error is not None:
        vars(outcome.error).update(outcome.details)
        raise outcome.error
    return outcome.value


def _round_trip(task: Task, action: Action, value: Any, *, again: bool) -> Steps[_Outcome]:
    run = task.run
    if run.journal is None:
        outcome = yield from _wait_for(task, Job(task, action, value, {}, again=again))
    else:
        shelf = _SHELVES.setdefault(run.journal.thread, _Shelf())
        records, turn = yield from shelf.lend(task, run.journal.thread)
        outcome = yield from _wait_for(task, Job(task, action, value, records, again=again))
        if not run.abandoned:
            yield from shelf.take_back(task, outcome.records, turn)
        run.root.visited.update(outcome.visited)
    if outcome.children:
        task.children = {} if task.children is None else task.children  # a timed task shares its dict
        task.children.update(outcome.children)
    if outcome.finished_calls:
        with _LOCK:
            run.finished_calls = {} if run.finished_calls is None else run.finished_calls
        run.finished_calls.update(outcome.finished_calls)
    if outcome.drain_reason is not None:
        run.drain_control().request_drain(outcome.drain_reason)
    task.attempt.inner_keys.update(outcome.inner_keys)
    return outcome


def _wait_for(task: Task, job: Job) -> Steps[_Outcome]:
    def relay(message: Any) -> None:
        if task.stopped:
            return
        if isinstance(message, tuple):
            index, ns, mode, data = message
            relayed(task, mode, data)
            task.run.sinks[index].deliver(ns, mode, data)
        elif task.pulse and message == _STARTED:
            task.pulse.start()
        elif task.pulse:
            task.pulse.beat()
        task.progress()

    bell, submitted = Bell(), []
    task.abort = bell.ring
    try:
        # A driver that is cancelled during the effect drops its result, and the job must not be lost with it.
        yield (lambda: submitted.append(task.executor.submit(job, relay))), None, ()
        submitted[0].add_done_callback(bell.ring)
        while not submitted[0].done():
            if task.stopped:
                raise Stopped
            yield bell.wait()
    except BaseException:
        for future in submitted:
            future.cancel()
        raise
    outcome: _Outcome = submitted[0].result()
    return outcome
