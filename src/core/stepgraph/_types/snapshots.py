"""What the engine says about a thread."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

from stepgraph._names import INTERRUPT
from stepgraph._types.commands import Interrupt

if TYPE_CHECKING:
    from datetime import datetime

Output = TypeVar("Output")
Config = dict[str, Any]
Status = Literal["finished", "paused", "failed", "unfinished", "running", "stalled", "damaged"]


class CheckpointMetadata(TypedDict, total=False):
    """How a checkpoint came about. Plain values from the run's config stand beside these keys."""

    source: Literal["input", "loop", "update", "fork"]
    step: int
    parents: dict[str, str]
    run_id: str


class Checkpoint(TypedDict):
    """The channels after one step."""

    v: int
    id: str
    ts: str
    channel_values: dict[str, Any]
    channel_versions: dict[str, int]
    versions_seen: dict[str, dict[str, int]]
    updated_channels: list[str] | None


class CheckpointTuple(NamedTuple):
    """A checkpoint, its place in the thread, and the writes of the tasks that started from it."""

    config: Config
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    parent_config: Config | None = None
    pending_writes: list[tuple[str, str, Any]] | None = None
    """Each is a task's id, a channel and a value."""


class PregelTask(NamedTuple):
    """A task planned at a checkpoint, and what became of it."""

    id: str
    name: str
    """Of its node."""
    path: tuple[Any, ...]
    error: Any = None
    interrupts: tuple[Interrupt[Any], ...] = ()
    state: Config | StateSnapshot | None = None
    """For a subgraph, its config, or with ``subgraphs=True`` its snapshot."""
    result: Any | None = None


class StateSnapshot(NamedTuple):
    """A thread's state at one checkpoint."""

    values: Any
    next: tuple[str, ...]
    """The nodes that are due."""
    config: Config
    """Names this checkpoint. Run or update from it to start a branch here."""
    metadata: CheckpointMetadata | None
    created_at: str | None
    """In ISO 8601."""
    parent_config: Config | None
    """Names the checkpoint before it."""
    tasks: tuple[PregelTask, ...]
    """Those that were planned from here."""
    interrupts: tuple[Interrupt[Any], ...]
    """The questions of those tasks."""


class ThreadInfo(NamedTuple):
    """A thread as ``saver.threads`` lists it."""

    thread_id: str
    graph: str | None
    """The name of the graph that last ran on it. None where that was not stored."""
    status: Status
    next: tuple[str, ...]
    """The nodes that are due."""
    updated_at: datetime | None
    """When its newest checkpoint was made."""
    metadata: dict[str, Any]
    """The plain values in the configs of its runs. A later run's replace an earlier one's."""


class StateUpdate(NamedTuple):
    """One update for ``bulk_update_state``."""

    values: Any
    as_node: str | None = None
    """The node that is taken to have returned ``values``."""
    task_id: str | None = None


@dataclass(frozen=True)
class GraphOutput(Generic[Output]):
    """The result of ``invoke(..., version="v2")``."""

    value: Output
    interrupts: tuple[Interrupt[Any], ...] = ()

    def _fields(self) -> dict[str, Any]:
        fields = self.value if isinstance(self.value, dict) else getattr(self.value, "__dict__", {})
        return {**fields, INTERRUPT: self.interrupts} if self.interrupts else fields

    def __getitem__(self, key: str) -> Any:
        return self._fields()[key]

    def __contains__(self, key: object) -> bool:
        return key in self._fields()
