"""One try at a task, and the only door through which a node reaches its run.

Its ``@task`` calls, subgraphs, questions and chunks all go through it, and it is the scope that they lie
in. So once it is abandoned, nothing more of it is stored or streamed, whatever its threads go on to do.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextvars import Context
from operator import attrgetter
from threading import RLock
from typing import TYPE_CHECKING, Any

from stepgraph._effects import Stopped
from stepgraph._effects.executor import BaseExecutor
from stepgraph._kernel.channel import MISSING
from stepgraph._kernel.copies import isolate
from stepgraph._lazy import LazyModule
from stepgraph._names import PREVIOUS, PRIVATE, TASK_KEY
from stepgraph._program.adapters import adapters_in_use
from stepgraph._program.drafts import Draft
from stepgraph._run.config import task_config, thread_id_in
from stepgraph._run.scope import Scope
from stepgraph._run.tasks.task import CURRENT, Task
from stepgraph._types.ids import as_uuid
from stepgraph._types.managed import is_managed
from stepgraph._types.namespace import Namespace
from stepgraph.errors import NestingError

if TYPE_CHECKING:
    from stepgraph._run.output.info import TaskInfo
    from stepgraph._run.persist import history as _history
    from stepgraph._run.persist.history import AttemptHistory
    from stepgraph._run.tasks.open_calls import OpenCalls
    from stepgraph._run.tasks.strands import Strands
    from stepgraph._storage.formats import records as _records
    from stepgraph._types.runtime import Runtime
else:
    _history, _records = LazyModule("stepgraph._run.persist.history"), LazyModule("stepgraph._storage.formats.records")

__all__ = ["CURRENT", "MOST_NESTING", "Attempt"]

MOST_NESTING = 256
"""How deep subgraphs and ``@task`` calls may lie inside each other."""
_UNREAD: Any = object()
_adds_entries = attrgetter("adds_entries")
_MAKING = RLock()
"""A node's own threads may ask for the same thing at once."""


class Attempt(Scope, Draft):
    """Most nodes ask for nothing, so all that they could ask for is made on first use."""

    context: Context
    _config: dict[str, Any] | None = None
    _heard: frozenset[str] | None = None
    _strands: Strands | None = None
    local_entries: Mapping[str, Any] = {}
    """What adapters have added to its config, which cannot leave this process."""
    wrote_aside = False
    """Whether it has made writes that its result does not hold. Reusing a result would lose those."""
    result: Any = None
    """What the node returned."""

    def __init__(self, task: Task, previous: Attempt | None = None) -> None:
        run = self.run = task.run
        self.outer = self.task = task
        self.node, self.failure = task.node, task.failure
        self.calls: OpenCalls | None = None
        self._input = _UNREAD
        self.fatal: BaseException | None = None
        """A failure of the saver inside it. That ends the run, even if the node has caught it."""
        self.known_history: AttemptHistory | None = None
        """``history``, if that has been asked for."""
        self.home: Any = None
        """Where the node's own code runs, as ``running_in`` gives it."""
        program, handler = run.program, task.failure and run.program.nodes[task.name].handler
        Draft.__init__(self, task.name, handler[0] if handler else task.name, program.nodes, program.strict, run.state)
        task.attempt = self
        if previous and previous._config:  # which has what observers added to it
            self._config = self._described(previous._config)

    def __deepcopy__(self, memo: object) -> Attempt:
        return self  # users copy configs, and a config refers to its attempt

    def __repr__(self) -> str:
        return f"<task {self.name!r}>"

    def begin(self) -> None:
        """Give it context variables of its own."""
        task = self.task
        self.context = (task.outer_context if task.context is None else task.context).copy()
        self.context.run(CURRENT.set, self)
        if self.run.config_variables and (self.node.action or self.node.routers):
            for variable in self.run.config_variables:
                self.context.run(variable.set, self.config)

    def succeed(self) -> None:
        """It has its result."""
        self.closed = True
        del self.context  # which refers back to it, and a cycle would keep the input alive

    def retire(self) -> None:
        """Let go of the parts that refer back to it. Work that it has left running makes them anew."""
        self._config = self.known_history = None
        if self.local_entries:
            self.local_entries = {}

    @property
    def succeeded(self) -> bool:
        """Whether it has ended, and not as a dead attempt."""
        return self.closed and not self.cancelled

    def inner(self) -> Sequence[Scope]:
        return self.calls.running() if self.calls else ()

    def doom(self, error: BaseException) -> None:
        """Note a failure of the saver."""
        self.fatal = self.fatal or error

    @property
    def task_id(self) -> str:
        """Its task's id."""
        return self.task.id

    @property
    def shown_id(self) -> str:
        """The id that goes with ``label``. A handler's own keeps its questions and subgraphs apart."""
        return as_uuid(f"{self.task.id}:handler") if self.failure else self.task.id

    @property
    def ns(self) -> Namespace:
        """The namespace of the first subgraph that it calls."""
        label = self.label
        if not self.task.is_call and label.endswith(self.name):  # a handler's is made of its node's name
            label = label.removesuffix(self.name) + self.run.stored_name(self.name)
        return self.task.outer_ns.inside(label, self.shown_id)

    @property
    def info(self) -> TaskInfo | None:
        """Its task, as observers see it."""
        return self.task.info

    @property
    def executor(self) -> BaseExecutor:
        """The node's own, or else the run's."""
        return self.node.executor or self.run.options.executor

    def deeper(self, what: str) -> int:
        """The depth of a subgraph or call that it starts. Raises if it may start none."""
        if self.stopped:
            raise Stopped
        if self.fatal:  # what it went on to do without the saver must not be stored for a resume to find
            raise self.fatal
        if (depth := self.task.depth) >= MOST_NESTING:
            raise NestingError(
                f"{what} was called from {self.label!r}, which already lies inside {MOST_NESTING} subgraphs and "
                "@task calls. That is the limit. Give the recursion an end, or turn it into a loop."
            )
        return depth + 1

    @property
    def _old_names(self) -> bool:
        """Whether its task was begun in format 1, which names some strands otherwise."""
        record, recorder = self.task.record, self.run.recorder
        return record.old_names if record else bool(recorder and self.task_id in recorder.begun_in_format_1)

    @property
    def history(self) -> AttemptHistory | None:
        """What it has stored and may reuse. None if its run stores nothing."""
        if self.known_history is None and (recorder := self.run.recorder):
            task, earlier = self.task, self.task.record or _records.TaskRecord(self.name, old_names=self._old_names)
            made = _history.AttemptHistory(recorder, self, task.owner_id, earlier, task.outer_history)
            with _MAKING:
                self.known_history = self.known_history or made
        return self.known_history

    @property
    def strands(self) -> Strands:
        """Gives each of its requests a place."""
        if self._strands is None:
            from stepgraph._run.tasks.strands import Strands

            recorder, subject = self.run.recorder, self.shown_id
            notes = recorder.places.setdefault(subject, []) if recorder else None
            with _MAKING:
                self._strands = self._strands or Strands(subject, notes, self._old_names)
        self._strands.move_in(self.home)
        return self._strands

    def open_calls(self) -> OpenCalls:
        """Its calls that have not ended."""
        if self.calls is None:
            from stepgraph._run.tasks.open_calls import OpenCalls

            with _MAKING:
                self.calls = self.calls or OpenCalls(self.run, self.executor)
        return self.calls

    @property
    def heard(self) -> frozenset[str]:
        """The ids of the answers that may have shaped what it has done so far."""
        return self.task.heard_before() if self._heard is None else self._heard

    def hear(self, answers: Collection[str]) -> None:
        """Add to ``heard``."""
        with _MAKING:
            self._heard = self.heard.union(answers)

    def answer(self, interrupt_id: str, *, spare: bool) -> Any:
        """The answer to one of its questions, or MISSING. With ``spare``, one given in advance will do.

        It is a copy: the node may edit it, and a retry must get it as it was given.
        """
        answers = self.run.answers
        found = answers.find(interrupt_id, spare=spare and not self.cancelled) if answers else MISSING
        return isolate(found, deep=True)

    def read(self) -> Any:
        """Its input."""
        if self._input is _UNREAD:
            self._input = self.task.read(self.node)
        return self._input

    def read_state(self) -> dict[str, Any]:
        """The graph's state as the step began."""
        run = self.run
        managed = {name: spec.get(run) for name, spec in run.program.channels.items() if is_managed(spec)}
        return run.state.read(run.program.state_view.names) | managed

    def write_aside(self, key: str, value: Any) -> None:
        """Make a write before the node has returned."""
        self.wrote_aside = True
        self.writes.append((key, value))

    def hidden(self, channel: str) -> Any:
        """The value of one of the engine's own channels."""
        return self.state.read((channel,)).get(channel) if channel in self.state.topology.channels else None

    @property
    def config(self) -> dict[str, Any]:
        """The run's config, with this task's place in it."""
        if self._config is None:
            made = self._described(self.task.outer_config)
            with _MAKING:
                self._config = self._config or made
        return self._config

    @property
    def inherited_config(self) -> Mapping[str, Any]:
        """The config that a subgraph starts from. Making its own is spared where that would add nothing."""
        return self.config if self._config or self.node.metadata or self.task.is_call else self.run.config

    def _described(self, base: Mapping[str, Any]) -> dict[str, Any]:
        run, task, ns = self.run, self.task, self.ns.text
        metadata = {
            **(self.node.metadata or {}),
            "langgraph_step": run.step,
            "langgraph_node": self.label,
            "langgraph_triggers": task.causes,
            "langgraph_path": task.path,
            "langgraph_checkpoint_ns": ns,
        }
        if run.ns.text:
            metadata["checkpoint_ns"] = run.ns.text
        configurable = {
            "checkpoint_map": {**run.parents, run.ns.text: run.checkpoint_id},
            "checkpoint_id": None,
            "checkpoint_ns": ns,
            TASK_KEY: self,
        }
        if adapters := list(filter(_adds_entries, adapters_in_use(run.program.registry))):
            from stepgraph._run.tasks.handle import adapters_entries

            self.local_entries = adapters_entries(self, adapters)
            configurable = {**self.local_entries, **configurable}
        tags = self.node.tags
        if tags and base is not task.outer_config:
            tags = [tag for tag in tags if tag not in base["tags"]]
        return task_config(base, tags, metadata, configurable)

    @property
    def runtime(self) -> Runtime[Any]:
        """What a ``runtime`` parameter gets."""
        from stepgraph._types.runtime import ExecutionInfo, Runtime

        run, task, salt = self.run, self.task, self.run.salt
        run_id = run.config.get("run_id")
        return Runtime(
            context=run.options.context,
            store=run.options.store,
            stream_writer=self.write_chunk,
            heartbeat=self.beat,
            previous=self.hidden(PREVIOUS),
            execution_info=ExecutionInfo(
                checkpoint_id=run.checkpoint_id,
                checkpoint_ns=self.ns.text,
                task_id=as_uuid(f"{task.id}:{salt}") if salt else task.id,
                thread_id=thread_id_in(run.config),
                run_id=None if run_id is None else str(run_id),
                node_attempt=task.attempts,
                node_first_attempt_time=task.started,
            ),
            control=run.control(),
            private=(self.hidden(PRIVATE) or {}).get(self.name),
        )

    def provide(self, what: str) -> Any:
        """The value of an injected parameter."""
        if what == "writer":
            return self.write_chunk
        if what == "store":
            return self.run.options.store
        if what == "previous":
            return self.hidden(PREVIOUS)
        return self.failure if what == "error" else getattr(self, what)

    def write_chunk(self, chunk: Any) -> None:
        """The stream writer."""
        self.emit("custom", chunk)

    def emit(self, mode: str, chunk: Any) -> None:
        """Stream a chunk from inside the node, or unwind the node if nobody waits for it."""
        if self.stopped:
            raise Stopped
        self.progress()
        if streams := self.run.streams:
            streams.relay(mode, chunk, self.task.outer_ns if self.task.is_call and mode != "messages" else None)

    def beat(self) -> None:
        """The node says that it is alive."""
        if self.stopped:
            raise Stopped
        if self.heartbeat:
            self.heartbeat.beat()
        self.progress()
