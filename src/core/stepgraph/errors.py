"""Everything that stepgraph raises or warns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal

from stepgraph._complaints import StepgraphWarning

if TYPE_CHECKING:
    from stepgraph._types.commands import Command, Interrupt

__all__ = [
    "AlreadyAnsweredError",
    "EmptyChannelError",
    "EmptyInputError",
    "ErrorCode",
    "GraphBubbleUp",
    "GraphChangedError",
    "GraphDrained",
    "GraphInterrupt",
    "GraphRecursionError",
    "InvalidUpdateError",
    "NestingError",
    "NodeCancelledError",
    "NodeError",
    "NodeTimeoutError",
    "ParentCommand",
    "PluginError",
    "SerializationError",
    "StepgraphWarning",
    "StorageError",
    "TaskNotFound",
    "ThreadBusyError",
    "ThreadConflictError",
    "UnknownInterruptError",
    "is_invalid_resume",
]


class PluginError(Exception):
    """A plugin is unknown, ambiguous, blocked or broken."""


class EmptyChannelError(Exception):
    """A channel was read while it held no value."""


class InvalidUpdateError(Exception):
    """A node returned, or a channel received, something that cannot be applied."""


class EmptyInputError(Exception):
    """A run has neither input nor anything to resume."""


class GraphRecursionError(RecursionError):
    """A run reached its ``recursion_limit``."""


class NestingError(RuntimeError):
    """Subgraphs and ``@task`` calls lie deeper inside each other than the limit."""


class GraphChangedError(Exception):
    """A stored thread waits on a node or channel that the graph no longer has."""


class TaskNotFound(Exception):
    """A task id does not belong to the checkpoint in question."""


class StorageError(Exception):
    """Stored data is damaged, foreign, or out of reach."""


class ThreadConflictError(StorageError):
    """Another run changed the thread first. The refused write changed nothing."""


class ThreadBusyError(ThreadConflictError):
    """Another run holds the thread's lease. Nothing was run or written."""


class SerializationError(TypeError):
    """A value cannot be stored, or cannot be rebuilt exactly."""


class ErrorCode(Enum):
    """Labels for common failures, for applications that classify them."""

    GRAPH_RECURSION_LIMIT = "GRAPH_RECURSION_LIMIT"
    INVALID_CONCURRENT_GRAPH_UPDATE = "INVALID_CONCURRENT_GRAPH_UPDATE"
    INVALID_GRAPH_NODE_RETURN_VALUE = "INVALID_GRAPH_NODE_RETURN_VALUE"
    MULTIPLE_SUBGRAPHS = "MULTIPLE_SUBGRAPHS"
    INVALID_CHAT_HISTORY = "INVALID_CHAT_HISTORY"


class GraphBubbleUp(Exception):
    """Control flow on its way to the engine. A node that catches it must raise it again."""


class GraphInterrupt(GraphBubbleUp):
    """Raised by ``interrupt()`` to pause the run. ``args[0]`` holds the interrupts."""

    def __init__(self, interrupts: Sequence[Interrupt[Any]] = ()) -> None:
        super().__init__(interrupts)


class ParentCommand(GraphBubbleUp):
    """Carries ``Command(graph=Command.PARENT)``, in ``args[0]``, out of a subgraph."""

    def __init__(self, command: Command[Any]) -> None:
        super().__init__(command)


class GraphDrained(GraphBubbleUp):
    """The run stopped between steps because its ``RunControl`` asked it to. It can resume."""

    def __init__(self, reason: str = "shutdown") -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"The run was drained: {self.reason}"


class _Detailed(Exception):
    """An error with keyword details, which pickle's default would lose on a remote worker."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__new__, (type(self), *self.args), vars(self)


class NodeCancelledError(_Detailed):
    """A node raised ``asyncio.CancelledError`` though nobody had cancelled the run."""

    def __init__(self, node: str, message: str | None = None) -> None:
        super().__init__(message or f"Node {node!r} raised CancelledError of its own accord.")
        self.node = node


class NodeTimeoutError(_Detailed):
    """One attempt of a node outlasted its timeout. The default retry rule retries this."""

    def __init__(
        self,
        node: str,
        elapsed: float,
        *,
        kind: Literal["idle", "run"],
        idle_timeout: float | None = None,
        run_timeout: float | None = None,
    ) -> None:
        self.node, self.elapsed, self.kind = node, elapsed, kind
        self.idle_timeout, self.run_timeout = idle_timeout, run_timeout
        self.timeout = idle_timeout if kind == "idle" else run_timeout
        super().__init__(f"Node {node!r} passed its {kind} timeout of {self.timeout} s, after {elapsed:.3f} s.")


class UnknownInterruptError(_Detailed):
    """``Command(resume=...)`` does not fit what the thread waits for. Nothing was written."""

    def __init__(
        self,
        message: str,
        *,
        reason: Literal["not_pending", "empty_map", "ambiguous"],
        interrupt_ids: Sequence[str] = (),
        pending_ids: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.interrupt_ids, self.pending_ids = tuple(interrupt_ids), tuple(pending_ids)


class AlreadyAnsweredError(_Detailed):
    """An answer cannot be replaced, because stored work has acted on it. Nothing was written."""

    def __init__(self, message: str, *, interrupt_ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.interrupt_ids = tuple(interrupt_ids)


@dataclass(frozen=True, slots=True)
class NodeError:
    """What an ``error_handler`` receives: the node that failed and its exception."""

    node: str
    error: BaseException


def is_invalid_resume(error: BaseException) -> bool:
    """Whether an answer failed the ``response_schema`` of its interrupt, which stays open."""
    return hasattr(error, "_rejected_interrupt")
