"""One node's turn in one step, and what the node can ask of it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, ContextVar
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from stepgraph._effects import Effect, Stopped
from stepgraph._effects.executor import BaseExecutor
from stepgraph._kernel.state import Write
from stepgraph._names import PREVIOUS, PRIVATE, PULL, PUSH, TASK_KEY, suggest
from stepgraph._program.nodes import PregelNode
from stepgraph._run.attempts import COUNTING, Attempt, Pulse
from stepgraph._run.config import RECURSION_LIMIT
from stepgraph._types.commands import Interrupt, Send, digest
from stepgraph.constants import END, START, TASKS
from stepgraph.errors import InvalidUpdateError, NodeError

if TYPE_CHECKING:
    from stepgraph._run.run import Run
    from stepgraph._storage.formats.records import Route, TaskRecord
    from stepgraph._types.runtime import Runtime

CURRENT: ContextVar[Task | None] = ContextVar("stepgraph_task", default=None)
UNREAD: Any = object()
_GROUPS = itemgetter(slice(8), slice(8, 12), slice(12, 16), slice(16, 20), slice(20, 32))


def as_uuid(text: str) -> str:
    """An id in the form of a UUID that stands for ``text``."""
    return "-".join(_GROUPS(digest(text)))


def task_id(seed: str, name: str, place: int) -> str:
    """A task's id is the same each time that its step is planned, which is how results find it."""
    return as_uuid(f"{seed}:{name}:{place}")


def task_path(name: str, place: int) -> tuple[Any, ...]:
    """How the task came to be planned."""
    return (PULL, name) if place < 0 else (PUSH, place, False)


class Task:
    """What every step looks at is set in ``__init__``, where reading it is quickest. The rest has defaults."""

    context: Context
    started = 0.0
    optional = False
    """Still queued behind the first batch, so that a sibling's failure lets it go."""
    cached = False
    abort: Callable[[], object] | None = None
    """Ends whatever the task is waiting for."""
    home: object = None
    """The asyncio task in which its node is awaited."""
    pulse: Pulse | None = None
    info: Any = None
    _config: dict[str, Any] | None = None

    def __init__(
        self,
        run: Run,
        name: str,
        triggers: tuple[str, ...],
        place: int,
        send: Send | None,
        node: PregelNode | None = None,
    ) -> None:
        self.run = run
        self.name = name
        self.triggers = triggers
        self.place = place
        self.send = send
        self.node = node or run.nodes[name]
        self.input: Any = UNREAD
        self.writes: list[Write] = []
        self.routes: list[Route] | None = None
        self.done = False
        """Whether ``writes`` is its result."""
        self.error: BaseException | None = None
        self.interrupts: tuple[Interrupt[Any], ...] | None = None
        """Set if it paused: empty for a subgraph's breakpoint."""
        self.failure: NodeError | None = None
        """Set once an error handler has taken over."""
        self.earlier: TaskRecord | None = None
        """What a previous run stored about it."""
        self.children: dict[str, str] | None = None
        self.caller: Task | None = None
        """For a call of a ``@task`` function, the task that made it."""
        self.quiet = False
        """Whether somebody else reports and stores it, as for ``update_state`` and on a remote worker."""
        self.to_cache: Effect | None = None
        """Caches its result, once that has proved to be a valid update."""
        self.attempts = 1
        self.cancelled = False
        self._attempt: Attempt | None = None
        self._id = ""

    @classmethod
    def aside(cls, run: Run, name: str, node: PregelNode) -> Task:
        """A task that no plan made."""
        return cls(run, name, (), -1, None, node)

    @property
    def id(self) -> str:
        """The same in every run that plans this step."""
        if not self._id:
            self._id = task_id(self.run.seed, self.name, self.place)
        return self._id

    @property
    def key(self) -> str:
        """Its record's name under the checkpoint."""
        return f"{self.caller.key.partition('/')[0]}/{self.id}" if self.caller else self.id

    @property
    def label(self) -> str:
        """The name that streams show: the node's, or that of the handler that took over."""
        handler = self.run.nodes[self.name].handler if self.failure else None
        return handler[0] if handler else self.name

    @property
    def shown_id(self) -> str:
        """The id that goes with ``label``. A handler's own keeps its questions and subgraphs apart."""
        return as_uuid(f"{self.id}:handler") if self.failure else self.id

    def hand_over(self, error: BaseException) -> None:
        """Let the node's error handler take its place."""
        assert self.node.handler is not None
        self.again()
        self.node, self.failure, self.attempts = self.node.handler[1], NodeError(self.name, error), 1
        self._config = None if self._config is None else self._described(self._config)

    @property
    def path(self) -> tuple[Any, ...]:
        """How it came to be planned."""
        return (PUSH, self.caller.path, self.place, True) if self.caller else task_path(self.name, self.place)

    @property
    def causes(self) -> tuple[str, ...]:
        """Its triggers, as users see them."""
        return (not self.failure and self.triggers) or (PUSH,)

    @property
    def ns(self) -> str:
        """The namespace of the first subgraph that it calls."""
        outer = self.caller.ns if self.caller else self.run.ns
        return f"{outer}|{self.label}:{self.shown_id}" if outer else f"{self.label}:{self.shown_id}"

    @property
    def executor(self) -> BaseExecutor:
        """The node's own, or else the run's."""
        return self.node.executor or self.run.executor

    @property
    def attempt(self) -> Attempt:
        """The current attempt's counters."""
        with COUNTING:
            self._attempt = self._attempt or Attempt()
            return self._attempt

    @property
    def outer(self) -> Task | None:
        """The task that this one runs inside."""
        return self.caller or self.run.parent

    @property
    def stopped(self) -> bool:
        """Whether nobody wants its result any longer."""
        return self.cancelled or ((outer := self.outer) is not None and outer.stopped)

    def cancel(self) -> None:
        """Stop it where that is possible: at an await, a stream chunk, or a subgraph's next step."""
        self.cancelled = True
        if abort := self.abort:
            abort()
        if self._attempt and self._attempt.calls:
            self._attempt.calls.cancel()

    def place_of(self, what: str) -> tuple[str, int]:
        """Where a request of this kind stands among the attempt's, the same each time that the node runs."""
        return self.attempt.place(what, self.home)

    def again(self) -> None:
        """Forget the attempt that failed."""
        self.writes, self.routes, self.cached, self.to_cache = [], None, False, None
        self._attempt = None
        if not self.caller:
            self.input = UNREAD

    def read(self) -> Any:
        """Its input."""
        if self.input is UNREAD:
            if self.send is None:
                self.input = self.node.reader.read(self.run)
            elif (action := self.run.nodes[self.name].action) and action.complete:
                self.input = action.complete(self.send.arg, lambda: self.node.reader.read(self.run))
            else:
                self.input = self.send.arg
        return self.input

    def send_to(self, send: Any) -> bool:
        """Queue a Send, unless its target does not exist."""
        if not isinstance(send, Send):
            raise InvalidUpdateError(f"{self.label!r} gave {send!r:.80} where a Send is needed.")
        if send.node == END:
            raise InvalidUpdateError(f"{self.label!r} made a Send to END, which is not a node. Return END itself.")
        if send.node not in self.run.nodes or send.node == START:
            known = [name for name in self.run.nodes if name != START]
            self.run.program._complain(
                f"{self.label!r} made a Send to {send.node!r}, which is not a node. {suggest(send.node, known)}"
            )
            return False
        self.writes.append((TASKS, send))
        return True

    @property
    def config(self) -> dict[str, Any]:
        """The run's config, with this task's place in it."""
        if self._config is None:
            self._config = self._described(self.caller.config if self.caller else self.run.config)
        return self._config

    def _described(self, base: dict[str, Any]) -> dict[str, Any]:
        run, node = self.run, self.node
        configurable = base.get("configurable") or {}
        metadata = {**(base.get("metadata") or {}), **(node.metadata or {})}
        if "thread_id" in configurable:
            metadata.setdefault("thread_id", configurable["thread_id"])
        metadata |= {
            "langgraph_step": run.step,
            "langgraph_node": self.label,
            "langgraph_triggers": self.causes,
            "langgraph_path": self.path,
            "langgraph_checkpoint_ns": self.ns,
        }
        if run.ns:
            metadata["checkpoint_ns"] = run.ns
        return {
            "callbacks": None,
            "recursion_limit": RECURSION_LIMIT,
            **{key: value for key, value in base.items() if key not in ("run_id", "run_name")},
            "tags": [*(base.get("tags") or ()), *node.tags],
            "metadata": metadata,
            "configurable": {
                **configurable,
                "checkpoint_map": {**run.parents, run.ns: run.checkpoint_id},
                "checkpoint_id": None,
                "checkpoint_ns": self.ns,
                TASK_KEY: self,
            },
        }

    def __deepcopy__(self, memo: object) -> Task:
        return self  # users copy configs, and a config refers to its task

    def __repr__(self) -> str:
        return f"<task {self.name!r}>"

    @property
    def runtime(self) -> Runtime[Any]:
        """What a ``runtime`` parameter gets."""
        from stepgraph._types.runtime import ExecutionInfo, Runtime

        run = self.run
        thread_id, run_id = (run.config.get("configurable") or {}).get("thread_id"), run.config.get("run_id")
        return Runtime(
            context=run.user_context,
            store=run.store,
            stream_writer=self.write_chunk,
            heartbeat=self.heartbeat,
            previous=self.provide("previous"),
            execution_info=ExecutionInfo(
                run.checkpoint_id,
                self.ns,
                self.id,
                None if thread_id is None else str(thread_id),
                None if run_id is None else str(run_id),
                self.attempts,
                self.started,
            ),
            control=run.drain_control(),
            private=self.private,
        )

    def _hidden(self, channel: str) -> Any:
        board = self.run.board
        return board.read((channel,)).get(channel) if channel in board.topology.channels else None

    @property
    def private(self) -> Any:
        """What this node last returned under ``"__private__"``."""
        return (self._hidden(PRIVATE) or {}).get(self.name)

    def provide(self, what: str) -> Any:
        """The value of an injected parameter."""
        if what == "writer":
            return self.write_chunk
        if what == "store":
            return self.run.store
        if what == "previous":
            return self._hidden(PREVIOUS)
        return self.failure if what == "error" else getattr(self, what)

    def write_chunk(self, chunk: Any) -> None:
        """The stream writer."""
        self.emit("custom", chunk)

    def emit(self, mode: str, chunk: Any) -> None:
        """Stream a chunk from inside the node, or unwind the node if the run has been abandoned."""
        if self.stopped:
            raise Stopped
        self.progress()
        ns = tuple(self.caller.ns.split("|")) if self.caller and mode != "messages" else self.run.namespace
        for sink in self.run.sinks:
            if mode in sink.modes:
                sink.deliver(ns, mode, chunk)

    def heartbeat(self) -> None:
        """The node says that it is alive."""
        if self.stopped:
            raise Stopped
        if self.pulse:
            self.pulse.beat()
        self.progress()

    def progress(self) -> None:
        """Something happened inside this task, and so inside every task around it."""
        task: Task | None = self
        while task:
            if task.pulse and task.pulse.automatic:
                task.pulse.beat()
            task = task.outer
