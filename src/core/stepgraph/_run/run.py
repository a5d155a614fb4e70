"""The state of one call of a graph, and how it fits inside the task that made it."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, Literal

from stepgraph._effects import sync
from stepgraph._kernel.channel import MISSING
from stepgraph._kernel.state import GraphState
from stepgraph._names import TASK_KEY
from stepgraph._program.program import Breakpoints, Program, View
from stepgraph._registry.entries import adapter_names
from stepgraph._run.config import merge
from stepgraph._run.task import CURRENT, Task, as_uuid
from stepgraph._types.commands import Interrupt

if TYPE_CHECKING:
    from stepgraph._effects.aio import Pacer
    from stepgraph._effects.executor import BaseExecutor
    from stepgraph._program.readers import Reader, Reading
    from stepgraph._run.streams import Sink
    from stepgraph._run.watch import Watch
    from stepgraph._storage.formats.records import ResumeRecord, TaskRecord
    from stepgraph._storage.writer import CheckpointWriter
    from stepgraph._types.plugins import BaseCache
    from stepgraph._types.runtime import RunControl
    from stepgraph.store.base import BaseStore

Durability = Literal["sync", "async", "exit"]
_NO_MODES: frozenset[str] = frozenset()


class Run:
    """What every step looks at is set in ``__init__``, where reading it is quickest. The rest has defaults."""

    ns = ""
    parents: Mapping[str, str] = {}
    """The current checkpoint of each enclosing graph, by namespace."""
    first_step = -1
    stop = 0
    readings: Mapping[Reader, Reading] = {}
    before: Breakpoints = ()
    after: Breakpoints = ()
    user_context: Any = None
    pacer: Pacer
    sink: Sink | None = None
    modes = _NO_MODES

    saver: Any = None
    recording: Any
    """The module of that name, set with ``journal``: a run with no saver never imports the storage layer."""
    at_exit = False
    """Whether it saves only when it ends."""
    pins: dict[str, str]
    """For a root run, the checkpoints that time travel starts from, by namespace."""
    horizon = ""
    """For a root run that starts in the past, that checkpoint."""
    visited: dict[str, bool]
    """For a root run, the persistent subgraphs it has entered, and whether each is running."""
    answering = False
    resume: ResumeRecord | None = None
    answers: Mapping[str, Any] = {}
    spare: list[Any] | None = None
    """An answer that was given before any question was asked."""

    shown = False
    output: Any = None
    interrupts: tuple[Interrupt[Any], ...] | None = None
    _id = ""

    def __init__(
        self, program: Program, config: Mapping[str, Any] | None, driver: Any, view: View, *, standalone: bool = False
    ) -> None:
        self.program, self.driver, self.view = program, driver, view
        self.nodes = program.nodes
        self.board = GraphState(program._topology)
        self.context = copy_context()
        self.parent: Task | None = None
        self.step = -1
        """The step that is planned or under way."""
        self.tasks: Sequence[Task] = ()
        self.alone = True
        """Whether the step runs one task, whose result can wait for the step's checkpoint."""
        self.troubled = self.failed = False
        self.closed = False
        """Whether it has stopped waiting for its tasks."""
        self.resumed = False
        """Whether the step was first planned by an earlier run."""
        self.results: Mapping[str, TaskRecord] = {}
        self.journal: CheckpointWriter | None = None
        self.sinks: tuple[Sink, ...] = ()
        self.watch: Watch | None = None
        self.control: RunControl | None = None
        self.store: BaseStore | None = program.store
        self.cache: BaseCache[Any] | None = program.cache
        parent = None if standalone else _enclosing(program, config)
        if parent is None:
            self.executor: BaseExecutor = program.executor or program._default_executor
            self.config = merge(program.config, config) if config is not None or program.config else {}
            if program.checkpointer is True and not standalone:
                raise RuntimeError("checkpointer=True is for subgraphs. Give the outermost graph a saver.")
            self.saver = program.checkpointer or None
        else:
            self._nest(parent, config)
        self.elaborate = self.executor.remote or program.cache_policy is not None
        """Whether calling any node takes more than the call itself."""
        if program.interrupt_before_nodes or program.interrupt_after_nodes:
            self.before, self.after = program.interrupt_before_nodes, program.interrupt_after_nodes

    def _nest(self, parent: Task, config: Mapping[str, Any] | None) -> None:
        outer, program = parent.run, self.program
        self.parent = parent
        base = parent.config if parent._config or parent.node.metadata or parent.caller else outer.config
        self.config = merge(base, program.config, config) if config is not None or program.config else base
        self.executor = program.executor or parent.executor
        self.store = outer.store if self.store is None else self.store
        self.cache = outer.cache if self.cache is None else self.cache
        self.user_context, self.control, self.at_exit = outer.user_context, outer.control, outer.at_exit
        self.sinks = tuple(sink for sink in outer.sinks if sink.subgraphs)
        if self.sinks:
            self.modes = _NO_MODES.union(*(sink.modes for sink in self.sinks))
        parent.attempt.inner_keys.update(self.view.names)
        place = "".join(map(str, parent.place_of("subgraph")))
        self.ns = parent.ns if place == "0" else f"{parent.ns}|{place}"
        self.parents = {**outer.parents, outer.ns: outer.checkpoint_id}
        if program.checkpointer is not False:
            self.saver = outer.saver
        if program.checkpointer is True:
            self.ns = without_ids(self.ns)

    def configure(
        self,
        context: Any,
        before: Breakpoints | None,
        after: Breakpoints | None,
        durability: Durability | None,
        control: RunControl | None,
    ) -> None:
        """Take the options of one call."""
        if context is not None:
            schema = self.program.context_schema
            build = isinstance(context, dict) and isinstance(schema, type) and not issubclass(schema, dict)
            self.user_context = schema(**context) if build and schema else context
        if before:
            self.program._check_breakpoints(before)
            self.before = before
        if after:
            self.program._check_breakpoints(after)
            self.after = after
        if durability is not None:
            if durability not in ("sync", "async", "exit"):
                raise ValueError(f"durability must be 'sync', 'async' or 'exit', not {durability!r}.")
            self.at_exit = durability == "exit"
        if control is not None:
            self.control = control

    def stream_to(self, sink: Sink) -> None:
        """Give the run a stream of its own, beside those of the graphs around it."""
        self.sink, self.sinks, self.modes = sink, (*self.sinks, sink), self.modes | sink.modes

    def start(self, *, observed: bool = True) -> None:
        """Make ready on the thread, or in the asyncio task, that will drive the run."""
        if self.driver is not sync:
            self.pacer = self.driver.Pacer()
        if not observed:
            return
        watchers = self.program._watchers
        if self.parent and self.parent.run.watch:
            inherited = self.parent.run.watch.watchers
            watchers = (*inherited, *(own for own in watchers if own not in inherited))
        for name in adapter_names():
            if name in sys.modules or "messages" in self.modes:
                from stepgraph._run.watch import adapted

                watchers = adapted(self, name, watchers)
        if watchers:
            from stepgraph._run.watch import Watch

            self.watch = Watch(self, watchers)

    @property
    def root(self) -> Run:
        """The outermost run."""
        return self.parent.run.root if self.parent else self

    @property
    def id(self) -> str:
        """Unique to this call."""
        return self._id or vars(self).setdefault("_id", os.urandom(16).hex())

    @property
    def checkpoint_id(self) -> str:
        """The checkpoint that the current step started from, whether or not it is stored."""
        record = self.journal.record if self.journal else None
        return record.id if record else as_uuid(self.seed)

    @property
    def seed(self) -> str:
        """What the current step's task ids derive from."""
        record = self.journal.record if self.journal else None
        if record:
            return record.seed or record.id
        # A subgraph that stores nothing must still ask its questions under the same ids when it starts over.
        return f"{self.parent.id}:{self.ns}:{self.step}" if self.parent else f"{self.id}:{self.step}"

    @property
    def namespace(self) -> tuple[str, ...]:
        """``ns`` as streams show it."""
        return tuple(self.ns.split("|")) if self.ns else ()

    @property
    def abandoned(self) -> bool:
        """Whether it, or a run around it, has stopped waiting, so that nothing more may be stored."""
        return self.closed or (self.parent is not None and self.parent.run.abandoned)

    def drain_control(self) -> RunControl:
        """The caller's control or, so that a node can always drain its run, one for the outermost run."""
        from stepgraph._types.runtime import RunControl

        root = self.root
        root.control = root.control or vars(root).setdefault("_control", RunControl())  # one, whichever task is first
        return self.control or root.control

    def emit(self, mode: str, data: Any) -> None:
        """Send a chunk to every stream that wants it."""
        for sink in self.sinks:
            if mode in sink.modes:
                sink.deliver(self.namespace if self.ns else (), mode, data, self)

    def answer(self, interrupt_id: str, *, spare: bool) -> Any:
        """The answer to an interrupt, or MISSING. Answers are kept by the run that was given them."""
        if interrupt_id in self.answers:
            return self.answers[interrupt_id]
        if spare and self.spare:
            try:
                self.answers = {**self.answers, interrupt_id: self.spare.pop()}
            except IndexError:  # a sibling was quicker
                return MISSING
            return self.answers[interrupt_id]
        return self.parent.run.answer(interrupt_id, spare=spare) if self.parent else MISSING


def without_ids(ns: str) -> str:
    """A namespace with its task ids taken out, as a subgraph that keeps its state uses it."""
    return "|".join(part.partition(":")[0] for part in ns.split("|"))


def _enclosing(program: Program, config: Mapping[str, Any] | None) -> Task | None:
    """The task that this call is part of. A call that names a thread of its own stands alone."""
    given = (config.get("configurable") or config) if isinstance(config, Mapping) else {}
    parent: Task | None = CURRENT.get() or given.get(TASK_KEY)
    if parent is None or parent.done:  # work that a node left running has outlived it
        return None
    if "thread_id" not in given:
        return parent
    inherited = (parent.run.config.get("configurable") or {}).get("thread_id")
    if given["thread_id"] != inherited:
        return None if program.checkpointer not in (None, True, False) else parent
    own_saver = program.checkpointer not in (None, True, False) and program.checkpointer is not parent.run.saver
    return None if own_saver and TASK_KEY not in given else parent
