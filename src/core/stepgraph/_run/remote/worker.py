"""The worker's side of a remote call: a run with no graph, in which the node finds what it would find at home."""

from __future__ import annotations

import traceback
from contextlib import nullcontext
from time import monotonic
from typing import Any

import attrs

from stepgraph._complaints import add_note
from stepgraph._effects import Steps, Stopped
from stepgraph._kernel.channel import MISSING
from stepgraph._names import TASK_KEY
from stepgraph._program.actions import Action
from stepgraph._program.compiled import CompiledGraph, program_of
from stepgraph._program.nodes import Node
from stepgraph._run.outcome import Done, Failed
from stepgraph._run.output.streams import Sink
from stepgraph._run.persist.history import Progress
from stepgraph._run.persist.recorder import Recorder
from stepgraph._run.persist.visit import Visit
from stepgraph._run.remote.briefs import ALIVE, STARTED, Brief, Post, Report, ThreadBrief
from stepgraph._run.run import Options, Run
from stepgraph._run.scope import Heartbeat
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._run.tasks.calling import acall, call, keep_alive
from stepgraph._run.tasks.signals import unwrapped
from stepgraph._run.tasks.task import Task
from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.reader import Results, Stored
from stepgraph._storage.thread import StoredThread
from stepgraph._storage.writer import Origin
from stepgraph._types.namespace import Namespace
from stepgraph._types.runtime import Runtime
from stepgraph.errors import GraphBubbleUp, GraphInterrupt

_BEATS = 8
"""How many heartbeats are passed on in one idle period, at most."""
_KEEP_LOCAL = "Keep it local with add_node(..., executor='threads')."


class _RelayedSink(Sink):
    """Stands in for one of the caller's streams."""

    def __init__(self, index: int, modes: frozenset[str], subgraphs: bool, send: Post) -> None:
        super().__init__(list(modes), (), subgraphs, "v1")
        self._index, self._send = index, send

    def deliver(self, ns: tuple[str, ...], mode: str, data: Any, dialect: Any = None) -> None:
        self._send((self._index, ns, mode, data))


class _RelayedHeartbeat(Heartbeat):
    """Passes heartbeats on, but only a few in each idle period."""

    def __init__(self, automatic: bool, idle_timeout: float, send: Post) -> None:
        super().__init__(automatic, idle_timeout)
        self._gap, self._send = idle_timeout / _BEATS, send

    def beat(self) -> None:
        if monotonic() - self.last > self._gap:
            super().beat()
            self._send(ALIVE)


class _AbsentStore:
    """Says why a node on a worker cannot reach the caller's store."""

    def __init__(self, node: str, reason: str) -> None:
        self._node, self._reason = node, reason.rstrip(".")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise RuntimeError(
            f"Node {self._node!r} runs on a remote worker, out of reach of the graph's store. "
            f"{self._reason}. {_KEEP_LOCAL}"
        )


class _LentAnswers:
    """The caller's answers. One given in advance serves one question only, so that stays with the caller."""

    def __init__(self, answers: dict[str, Any]) -> None:
        self._answers = answers
        self.unanswered: list[str] = []
        self.acted_on: set[str] = set()

    def find(self, interrupt_id: str, *, spare: bool) -> Any:
        if spare and interrupt_id not in self._answers:
            self.unanswered.append(interrupt_id)
        return self._answers.get(interrupt_id, MISSING)

    def everything(self) -> dict[str, Any]:
        return self._answers

    def mark_used(self, ids: Any, right: Any) -> Steps[None]:
        self.acted_on.update(ids)
        yield from ()


class _WorkerRun(Run):
    def __init__(self, brief: Brief, send: Post, *, asynchronous: bool) -> None:
        program = program_of(CompiledGraph(nodes={}, channels={}, input_channels=(), output_channels=()))
        store, reason = brief.store.open() if brief.store else (None, "")
        if brief.store and store is None:
            store = _AbsentStore(brief.name, reason)
        options = Options(
            executor=program.default_executor,
            saver=program.registry.get("checkpointers", "memory")() if brief.thread else None,
            store=store,
            cache=brief.cache.open()[0] if brief.cache else None,
            context=brief.context,
            control=brief.control,
            at_exit=brief.at_exit,
            heritage=brief.heritage,
        )
        sinks = tuple(_RelayedSink(index, *sink, send) for index, sink in enumerate(brief.sinks))
        view, ns = program.output_view, Namespace(brief.ns)
        super().__init__(
            program, brief.input, brief.config, options, asynchronous=asynchronous, view=view, sinks=sinks, ns=ns
        )
        self.brief, self.lent, self.step = brief, _LentAnswers(brief.answers), brief.step

    depth = property(lambda self: self.brief.depth)
    parents = property(lambda self: self.brief.parents)
    salt = property(lambda self: self.brief.salt)
    checkpoint_id = property(lambda self: self.brief.execution.checkpoint_id)
    answers = property(lambda self: self.recorder.answers if self.recorder else self.lent)


class _WorkerAttempt(Attempt):
    def __init__(self, task: Task, brief: Brief) -> None:
        super().__init__(task)
        self._brief, config = brief, task.run.config
        self._config = {"callbacks": None, **config, "configurable": {**config["configurable"], TASK_KEY: self}}
        self.hear(brief.heard)

    def read(self) -> Any:
        return self._brief.input

    def read_state(self) -> dict[str, Any]:
        raise RuntimeError(
            f"Node {self.name!r} runs on a remote worker, which has only its input, not the state. {_KEEP_LOCAL}"
        )

    def hidden(self, channel: str) -> Any:
        return self._brief.hidden[channel]

    @property
    def runtime(self) -> Runtime[Any]:
        return super().runtime.override(execution_info=self._brief.execution)


class Worker:
    """Carries out one job."""

    def __init__(self, brief: Brief, action: Action, send: Post, *, asynchronous: bool) -> None:
        self._brief, self._action, self._send, self._asynchronous = brief, action, send, asynchronous
        self._task: Task | None = None
        self._cancelled = False

    def cancel(self) -> None:
        """Stop the node where that is possible."""
        self._cancelled = True
        if self._task:
            self._task.cancel()

    def work(self) -> Steps[Report]:
        """Call the node, and report on all that it did."""
        brief = self._brief
        run = _WorkerRun(brief, self._send, asynchronous=self._asynchronous)
        run.start()  # an adapter may have work to do, such as streaming a model's tokens
        node = Node(channels=(), triggers=(), bound=self._action)
        task = self._task = Task(run, brief.name, brief.triggers, brief.place, None, node)
        task.identify(brief.task_id)
        if brief.thread:
            yield from _stand_at(run, brief.thread)
            task.stored_as(brief.thread.earlier)
        attempt = _WorkerAttempt(task, brief)
        if self._cancelled:
            task.cancel()
        value, error = yield from self._call(attempt)
        if run.events and task.context is not None:
            run.events.task_end(task.observe(), task.context, Done([], []) if error is None else Failed(error))
            run.events.run_end(None, (), error)
        return _report(run, attempt, value, error)

    def _call(self, attempt: Attempt) -> Steps[tuple[Any, BaseException | None]]:
        brief, value, error = self._brief, None, None
        if brief.timed:
            self._send(STARTED)
        attempt.task.start()
        attempt.begin()
        if brief.idle:
            attempt.watch(_RelayedHeartbeat(*brief.idle, self._send))
            keep_alive(attempt)
        watching: Any = nullcontext
        if self._asynchronous and brief.thread:
            from stepgraph._run.tasks.creations import watching_creations as watching
        with watching():
            try:
                if attempt.stopped:
                    raise Stopped
                value = yield call, acall, (attempt, self._action, brief.input)
            except GeneratorExit:
                raise
            except BaseException as raised:  # also such as SystemExit, which is for the caller and not for the worker
                error = unwrapped(raised)
            if attempt.calls and isinstance(error, Exception | None):
                error = yield from attempt.calls.settle(error)
        attempt.abandon() if error else attempt.close()
        return value, error


def _stand_at(run: _WorkerRun, brief: ThreadBrief) -> Steps[None]:
    """Give the run a thread in memory. Everything written to that collects in ``held``."""
    thread = StoredThread(run.options.saver, brief.thread_id)
    for ns, records in brief.records.items():
        yield from thread.advance(ns, records, "", 0)
    thread.hold()
    recorder = Recorder(
        run.program,
        run.state,
        visit=Visit(thread, brief.pins, brief.answering),
        ns=run.ns,
        scope=run,
        origin=Origin(metadata={}),
        stored=Stored(attrs.evolve(brief.checkpoint, memory=brief.memory), EncodedState(), Results()),
        latest="",
        outer_answers=run.lent,
    )
    recorder.resume(brief.calls, brief.places, resumed=brief.resumed)
    run.record_with(recorder, run.step)


def _report(run: _WorkerRun, attempt: Attempt, value: Any, error: BaseException | None) -> Report:
    if error is not None and not isinstance(error, (GraphBubbleUp, Stopped)):  # a traceback cannot be pickled
        add_note(error, f"On the remote worker:\n{''.join(traceback.format_exception(error)).rstrip()}")
    recorder, progress = run.recorder, attempt.history.progress if attempt.history else Progress()
    places = [note for notes in recorder.places.values() for note in notes] if recorder else []
    known = {note.name for note in run.brief.thread.places} if run.brief.thread else set()
    return Report(
        value=value,
        error=GraphInterrupt(error.args[0]) if isinstance(error, GraphInterrupt) else error,
        details={} if error is None else vars(error),
        records=dict(recorder.visit.thread.held) if recorder else {},
        progress=progress if error else attrs.evolve(progress, parts={}),
        places=[note for note in places if note.name not in known],
        counts=attempt.strands.counts(),
        inner_keys=attempt.inner_keys,
        heard=attempt.heard,
        acted_on=frozenset(run.lent.acted_on),
        unanswered=run.lent.unanswered,
        drain_reason=run.control().drain_reason,
    )
