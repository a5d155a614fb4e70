"""One node's turn in one step. It has one outcome, however many attempts that takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import Context, ContextVar
from copy import copy
from time import time
from typing import TYPE_CHECKING, Any

from stepgraph._kernel.state import Write
from stepgraph._names import PUSH
from stepgraph._program.nodes import Node
from stepgraph._run.config import task_path
from stepgraph._run.outcome import Done, Outcome
from stepgraph._run.run import Run
from stepgraph._run.scope import Scope
from stepgraph._types.commands import Send
from stepgraph._types.namespace import Namespace
from stepgraph.errors import NodeError

if TYPE_CHECKING:
    from stepgraph._run.output.info import TaskInfo
    from stepgraph._run.persist.history import AttemptHistory
    from stepgraph._storage.formats.records import LoggedAttempt, NoteRecord, TaskRecord

CURRENT: ContextVar[Any] = ContextVar("stepgraph_attempt", default=None)
"""The attempt that the calling code is part of."""


class Task(Scope):
    """A task that a step has planned. A call of a ``@task`` function is a subclass, with a caller of its own."""

    is_call = False
    started = 0.0
    retried = 0.0
    """When its current attempt began, unless that is the first."""
    unlogged: Sequence[LoggedAttempt] = ()
    """The attempts that have failed since its record was last stored."""
    bequest: list[Any]
    """Shared with ``info``, which an observer may keep. It gets the last attempt when the task lets go of that."""
    _id = ""

    def __init__(
        self, run: Run, name: str, triggers: tuple[str, ...], place: int, send: Send | None, node: Node | None = None
    ) -> None:
        self.run = run
        self.outer: Scope | None = run
        self.name = name
        self.triggers = triggers
        self.place = place
        """A Send's place in the queue, or -1."""
        self.send = send
        self.node = node or run.program.nodes[name]
        self.failure: NodeError | None = None
        """Set once an error handler has taken over. ``node`` is the handler from then on."""
        self.attempts = 1
        self.attempt: Any = None
        """The current one."""
        self.outer_context = run.context
        """The context variables that it starts with."""
        self.context: Context | None = None
        """Set if the run is observed: observers work in it, and each attempt in a copy."""
        self.info: TaskInfo | None = None
        """Set if the run is observed."""
        self.outcome: Outcome | None = None
        self.writes: list[Write] = []
        """Its result, which is all that the kernel needs of it."""
        self.record: TaskRecord | None = None
        """What this run or an earlier one last stored about it."""

    @property
    def id(self) -> str:
        """The same in every run that plans this step."""
        if not self._id:
            self._id = self.run.task_id(self.name, self.place)
        return self._id

    def identify(self, identity: str) -> None:
        """Give a task that no step has planned its id."""
        self._id = identity

    @property
    def owner_id(self) -> str:
        """The id of the planned task that it is, or lies inside."""
        return self.id

    @property
    def key(self) -> str:
        """Its record's name under the checkpoint."""
        return self.id

    @property
    def step(self) -> int:
        """The number of its step."""
        return self.run.step

    @property
    def path(self) -> tuple[Any, ...]:
        """How it came to be planned."""
        return task_path(self.name, self.place)

    @property
    def causes(self) -> tuple[str, ...]:
        """Its triggers, as users see them."""
        return (not self.failure and self.triggers) or (PUSH,)

    @property
    def depth(self) -> int:
        """How many subgraphs and calls it lies inside."""
        return self.run.depth

    @property
    def outer_ns(self) -> Namespace:
        """The namespace that its own lies in."""
        return self.run.ns

    @property
    def outer_config(self) -> Mapping[str, Any]:
        """The config that its own adds to."""
        return self.run.config

    @property
    def outer_history(self) -> AttemptHistory | None:
        """For a call, the history of the attempt that made it."""
        return None

    @property
    def caller_info(self) -> TaskInfo | None:
        """For a call, the task that made it, as observers see that."""
        return None

    def heard_before(self) -> frozenset[str]:
        """The ids of the answers that may have shaped its input."""
        return self.run.nesting.caller.heard if self.run.nesting else frozenset()

    def notes(self) -> list[NoteRecord]:
        """What must be stored for a resumed run to give it the same id."""
        return []

    def read(self, node: Node) -> Any:
        """The input for an attempt of its node, or of its handler."""
        if self.send is None:
            return node.reader.read(self.run)
        if (action := self.run.program.nodes[self.name].action) and action.complete:
            return action.complete(self.send.arg, lambda: node.reader.read(self.run))
        return self.send.arg

    @property
    def acting(self) -> Any:
        """The attempt that the calling code is part of, which may be a dead one, or else the current one."""
        scope = CURRENT.get()
        while scope is not None and scope.outer is not self:
            scope = scope.outer
        return scope or self.attempt

    def inner(self) -> Sequence[Scope]:
        return (attempt,) if (attempt := self.attempt) else ()

    def observe(self) -> TaskInfo:
        """What observers are shown of it."""
        if self.info is None:
            from stepgraph._run.output.info import TaskInfo

            self.bequest = []
            self.info = TaskInfo(self)
        return self.info

    def start(self) -> None:
        """Its first attempt is about to run."""
        self.started = time()
        if events := self.run.events:
            self.context = self.outer_context.copy()
            self.context.run(CURRENT.set, self.attempt)
            events.task_start(self.observe(), self.context)

    def retire(self) -> None:
        """It has finished, and been reported. Without the parts that refer back to it, its data is freed at once."""
        attempt = self.attempt
        if self.info:
            self.bequest.append(attempt)
            self.info, self.context, self.bequest = None, None, []
        if attempt:
            self.attempt = None
            attempt.retire()

    def count_retry(self) -> None:
        """Its next attempt is about to run."""
        self.attempts += 1
        self.retried = time()

    def log_failure(self, error: Exception) -> None:
        """Its current attempt has raised, and another will follow. Its next record tells of that."""
        began, self.retried = self.retried or self.started, time()
        try:
            written = repr(error)
        except Exception:  # which must not cost the task its retry
            written = type(error).__name__
        self.unlogged = [*self.unlogged, [began, self.retried - began, written, None]]

    def hand_over(self, error: BaseException) -> None:
        """Let the node's error handler take its place."""
        assert self.node.handler is not None
        self.node, self.failure, self.attempts = self.node.handler[1], NodeError(self.name, error), 1

    def settle_on(self, signal: Exception) -> None:
        """An earlier run of it ended so. Have it end so again, without calling the node."""

        def end(*_: object) -> None:
            raise signal

        self.node = copy(self.node)
        self.node.action, self.node.writers = None, [end]

    def stored_as(self, record: TaskRecord) -> None:
        """This is its record from now on."""
        self.record, self.unlogged = record, ()

    def end(self, outcome: Outcome) -> None:
        """Give it its outcome."""
        self.outcome = outcome
        if type(outcome) is Done:
            self.writes = outcome.writes
