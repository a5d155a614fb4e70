"""What a node can learn about the run around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, runtime_checkable

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from stepgraph._store.store import BaseStore

    Context = TypeVar("Context", default=None)
else:
    from typing import TypeVar

    Context = TypeVar("Context")


class RunControl:
    """Lets any thread, or a signal handler, ask one run to stop after its current step."""

    __slots__ = ("_reason",)

    def __init__(self) -> None:
        self._reason: str | None = None

    def request_drain(self, reason: str = "shutdown") -> None:
        """Make the run save and raise ``GraphDrained`` instead of starting another step."""
        self._reason = reason

    @property
    def drain_requested(self) -> bool:
        """Whether ``request_drain`` was called."""
        return self._reason is not None

    @property
    def drain_reason(self) -> str | None:
        """The reason given to ``request_drain``."""
        return self._reason


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    """Which task this is, and which attempt at it."""

    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    """The same on each retry and resume of a stored step, so it serves as an idempotency key."""
    thread_id: str | None = None
    run_id: str | None = None
    node_attempt: int = 1
    """Counted from 1."""
    node_first_attempt_time: float | None = None

    def patch(self, **overrides: Any) -> ExecutionInfo:
        """A copy with some fields changed."""
        return replace(self, **overrides)


@runtime_checkable
class BaseUser(Protocol):
    """The signed-in user of a server that hosts the graph."""

    @property
    def is_authenticated(self) -> bool:
        """Whether the server has checked who this is."""

    @property
    def display_name(self) -> str:
        """A name to show."""

    @property
    def identity(self) -> str:
        """What tells this user from every other."""

    @property
    def permissions(self) -> Sequence[str]:
        """What the user may do, in the server's own terms."""


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """Facts from a server that hosts the graph. stepgraph itself never sets them."""

    assistant_id: str
    graph_id: str
    user: BaseUser | None = None


def _nothing(*_: Any) -> None:
    """Stands in for the stream writer and the heartbeat outside a run."""


@dataclass(frozen=True, kw_only=True)
class Runtime(Generic[Context]):
    """Given to a node that has a ``runtime`` parameter, and by ``get_runtime()``."""

    context: Context = None  # type: ignore[assignment]
    """What the caller passed as ``context``. It is never stored."""
    store: BaseStore | None = None
    """The graph's long-term memory."""
    stream_writer: Callable[[Any], None] = _nothing
    """Sends a value to the ``custom`` stream."""
    heartbeat: Callable[[], None] = _nothing
    """Reports progress, which resets an idle timeout."""
    previous: Any = None
    """In an entrypoint, what its last run on this thread saved."""
    execution_info: ExecutionInfo | None = None
    server_info: ServerInfo | None = None
    control: RunControl | None = None
    """Through which the run can be asked to stop after its current step."""
    private: Any = None
    """What this node last returned under ``"__private__"``."""

    def merge(self, other: Runtime[Context]) -> Self:
        """A copy in which every field that ``other`` sets wins."""
        given = ((field, getattr(other, field.name)) for field in fields(Runtime))
        return replace(self, **{field.name: value for field, value in given if value is not field.default})

    def override(self, **overrides: Any) -> Self:
        """A copy with some fields changed."""
        return replace(self, **overrides)

    def patch_execution_info(self, **overrides: Any) -> Self:
        """A copy with some fields of ``execution_info`` changed."""
        if self.execution_info is None:
            raise RuntimeError("This Runtime has no execution_info to patch: it belongs to no run.")
        return replace(self, execution_info=self.execution_info.patch(**overrides))

    @property
    def drain_requested(self) -> bool:
        """Whether the run will stop after this step."""
        return self.drain_reason is not None

    @property
    def drain_reason(self) -> str | None:
        """Why the run will stop after this step, if it will."""
        return self.control.drain_reason if self.control else None
