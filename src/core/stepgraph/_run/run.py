"""The state of one call of a graph."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from stepgraph._effects import sync
from stepgraph._effects.executor import BaseExecutor
from stepgraph._effects.workers import Launch
from stepgraph._kernel.state import Finished, GraphState, Write
from stepgraph._lazy import LazyModule
from stepgraph._program.adapters import adapters_in_use
from stepgraph._program.program import Breakpoints, Program, View
from stepgraph._program.readers import Reader, Reading
from stepgraph._run.output.result import Result
from stepgraph._run.output.streams import Sink, Streams
from stepgraph._run.scope import Scope
from stepgraph._types.ids import as_uuid, task_id
from stepgraph._types.migrations import Heritage
from stepgraph._types.namespace import Namespace

if TYPE_CHECKING:
    from stepgraph._effects import aio
    from stepgraph._program.observers import Observer
    from stepgraph._run.output.events import RunEvents
    from stepgraph._run.output.info import TaskInfo
    from stepgraph._run.persist.answers import AnswerSource
    from stepgraph._run.persist.history import AttemptHistory
    from stepgraph._run.persist.lease import Lease
    from stepgraph._run.persist.recorder import Recorder
    from stepgraph._storage.formats.records import NoteRecord
    from stepgraph._store.store import BaseStore
    from stepgraph._types.plugins import BaseCache
    from stepgraph._types.runtime import RunControl
else:
    aio = LazyModule("stepgraph._effects.aio")

_OUTERMOST = Namespace()


@dataclass(kw_only=True, slots=True, eq=False, repr=False)
class Options:
    """What a run has from its graph, its call and the run around it. It does not change once the run is made."""

    executor: BaseExecutor
    saver: Any = None
    store: BaseStore | None = None
    cache: BaseCache[Any] | None = None
    context: Any = None
    control: RunControl | None = None
    before: Breakpoints = ()
    after: Breakpoints = ()
    at_exit: bool = False
    """Whether it saves only when it ends."""
    lease: Lease | None = None
    heritage: Heritage | None = None


class CallingAttempt(Protocol):
    """The attempt in which a subgraph was called."""

    run: Run

    @property
    def heard(self) -> frozenset[str]: ...
    @property
    def task_id(self) -> str: ...
    @property
    def info(self) -> TaskInfo | None: ...
    @property
    def history(self) -> AttemptHistory | None: ...

    def hear(self, answers: Collection[str]) -> None: ...
    def doom(self, error: BaseException) -> None: ...
    def allow(self, keys: Collection[str]) -> None: ...


@dataclass(kw_only=True, slots=True, eq=False, repr=False)
class Nesting:
    """Where a subgraph's run stands inside the runs around it."""

    caller: CallingAttempt
    scope: Scope
    ns: Namespace
    parents: dict[str, str]
    """The current checkpoint of each enclosing graph, by namespace."""
    depth: int
    notes: list[NoteRecord]
    """Must be stored for a resumed run to give this call the same namespace."""


class Drain:
    """The control that a run and its subgraphs share if their caller gave none. It is made when a node asks."""

    control: RunControl | None = None

    def made(self) -> RunControl:
        """The control: one, whichever task is first."""
        from stepgraph._types.runtime import RunControl

        return self.control or vars(self).setdefault("control", RunControl())


class Run(Scope):
    """The scope of a graph's tasks, and all that they share. ``loop.py`` takes it through its steps."""

    config_variables: tuple[ContextVar[Any], ...] = ()
    """Those in which adapters want each task's config."""

    def __init__(
        self,
        program: Program,
        value: Any,
        config: Mapping[str, Any],
        options: Options,
        *,
        asynchronous: bool,
        view: View,
        sinks: tuple[Sink, ...] = (),
        own_sink: Sink | None = None,
        nesting: Nesting | None = None,
        ns: Namespace = _OUTERMOST,
    ) -> None:
        self.program, self.input, self.config, self.options = program, value, config, options
        self.asynchronous, self.nesting = asynchronous, nesting
        self.direct = not (asynchronous or nesting)
        """Whether a lone task is called inline. A subgraph's go through the driver instead, to keep stacks short."""
        self.outer = nesting.scope if nesting else None
        self.ns = nesting.ns if nesting else ns
        self.state = GraphState(program.topology)
        self.readings: dict[Reader, Reading] = {}
        self.context = copy_context()
        self.step = -1
        """The step that is planned or under way."""
        self.stop = 0
        """The last step that the recursion limit allows."""
        self.streams = Streams(sinks, own_sink, self.ns, program.dialect, self.outer) if sinks else None
        self.result = Result(view, self.state, self.streams)
        self.recorder: Recorder | None = None
        self.events: RunEvents | None = None
        self.pacer: aio.Pacer | None = None
        self.drain: Drain = nesting.caller.run.drain if nesting else Drain()

    def start(self, *, observed: bool = True) -> None:
        """Make ready on the thread, or in the asyncio task, that will drive the run."""
        if self.asynchronous:
            self.pacer = aio.Pacer()
        if observed and (observers := self._observers()):
            from stepgraph._run.output.events import RunEvents
            from stepgraph._run.output.info import RunInfo

            self.events = RunEvents(observers, RunInfo(self), self.state, self.context)
            self.events.run_start()

    def _observers(self) -> tuple[Observer, ...]:
        """Those of the run around it, its own, and each adapter that has work to do here."""
        observers, modes = self.program.observers, self.streams.modes if self.streams else frozenset()
        if self.nesting and (events := self.nesting.caller.run.events):
            observers = (*events.observers, *(own for own in observers if own not in events.observers))
        for plugin, observer, _ in adapters_in_use(self.program.registry, built_in_too="messages" in modes):
            config = self.context.run(plugin.adopt, self.config, modes, self.nesting is not None)
            if config is not None:
                self.config = config
                if plugin.config_variable:
                    self.config_variables += (plugin.config_variable,)
                if observer and observer not in observers and self.context.run(plugin.observes, config, modes):
                    observers = (*observers, observer)
        return observers

    def retire(self) -> None:
        """Observers have been told of its end. They refer back to it, and a cycle would keep the state alive."""
        self.events = None

    def record_with(self, recorder: Recorder, step: int) -> None:
        """Store the run from here on. ``step`` is the first that it will take."""
        self.recorder, self.step = recorder, step

    def limit_steps(self, limit: Any) -> None:
        """Apply ``recursion_limit``: a run of n steps of nodes needs a limit of n + 1."""
        self.stop = self.step + limit + 1

    def take_input(self, writes: list[Write], dropped: Sequence[Finished] = ()) -> None:
        """Apply new input, in place of the tasks that are ``dropped``. That counts as a step."""
        self.state.commit(dropped, writes, step=bool(dropped))
        if self.events:
            self.events.committed(self.step, ())
        self.step += 1

    def next_step(self) -> None:
        """The current step has been committed."""
        self.step += 1

    @property
    def launch(self) -> Launch:
        """Starts work beside the caller, under this run's driver."""
        return self.pacer.launch if self.pacer else sync.launch

    @property
    def depth(self) -> int:
        """How many subgraphs and ``@task`` calls it lies inside."""
        return self.nesting.depth if self.nesting else 0

    @property
    def parents(self) -> dict[str, str]:
        """The current checkpoint of each enclosing graph, by namespace."""
        return self.nesting.parents if self.nesting else {}

    @property
    def caller_info(self) -> TaskInfo | None:
        """The task that called this subgraph, as observers see it."""
        return self.nesting.caller.info if self.nesting else None

    @property
    def answers(self) -> AnswerSource | None:
        """Its own or, if it stores nothing, those of the nearest run around it that does."""
        if self.recorder:
            return self.recorder.answers
        return self.nesting.caller.run.answers if self.nesting else None

    @property
    def id(self) -> str:
        """Unique to this call."""
        return vars(self).get("_id") or vars(self).setdefault("_id", os.urandom(16).hex())  # type: ignore[no-any-return]

    @property
    def checkpoint_id(self) -> str:
        """The checkpoint that the current step started from, whether or not it is stored."""
        record = self.recorder.writer.record if self.recorder else None
        return record.id if record else as_uuid(self.seed)

    @property
    def seed(self) -> str:
        """What the current step's task ids derive from."""
        if record := self.recorder.writer.record if self.recorder else None:
            return record.seed or record.id
        # A subgraph that stores nothing must still ask its questions under the same ids when it starts over.
        return f"{self.nesting.caller.task_id}:{self.ns.text}:{self.step}" if self.nesting else f"{self.id}:{self.step}"

    def stored_name(self, node: str) -> str:
        """The name that a node had when the current step was planned. Ids and namespaces derive from that."""
        return self.recorder.aliases.get(node, node) if self.recorder else node

    def task_id(self, node: str, place: int) -> str:
        """The id of a task of the current step."""
        return task_id(self.seed, self.stored_name(node), place)

    @property
    def salt(self) -> str:
        """What sets its idempotency keys apart from those of the thread or branch that its step was copied from."""
        own = self.recorder.answers.record.salt if self.recorder else ""
        return own + self.nesting.caller.run.salt if self.nesting else own

    def control(self) -> RunControl:
        """The caller's control or, so that a node can always drain its run, one for the outermost run."""
        return self.options.control or self.drain.made()

    def is_savers_own(self, error: BaseException) -> bool:
        """Whether the saver of this run's thread raised that error."""
        return self.recorder is not None and any(error is failure for failure in self.recorder.visit.thread.failures)
