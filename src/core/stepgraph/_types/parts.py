"""The shapes of streamed chunks, for type checkers."""

from typing import Any, Generic, Literal, NotRequired, TypeAlias, TypedDict, TypeVar

from stepgraph._types.commands import Interrupt
from stepgraph._types.snapshots import CheckpointMetadata, Config

State = TypeVar("State")


class TaskPayload(TypedDict):
    """A task is about to start."""

    id: str
    name: str
    input: Any
    triggers: tuple[str, ...]
    metadata: NotRequired[dict[str, Any]]


class TaskResultPayload(TypedDict):
    """A task has finished, paused or failed."""

    id: str
    name: str
    error: BaseException | None
    interrupts: list[dict[str, Any]]
    result: dict[str, Any]


class CheckpointTask(TypedDict):
    """A task planned at a checkpoint."""

    id: str
    name: str
    error: NotRequired[str]
    result: NotRequired[Any]
    interrupts: NotRequired[tuple[dict[str, Any], ...]]
    state: Config | None


class CheckpointPayload(TypedDict, Generic[State]):
    """A checkpoint was made."""

    config: Config | None
    metadata: CheckpointMetadata
    values: State
    next: list[str]
    parent_config: Config | None
    tasks: list[CheckpointTask]


class DebugPayload(TypedDict, Generic[State]):
    """A task or checkpoint event, with its step and time."""

    step: int
    timestamp: str
    type: Literal["checkpoint", "task", "task_result"]
    payload: CheckpointPayload[State] | TaskPayload | TaskResultPayload


class ToolsPayload(TypedDict):
    """A tool call started, streamed, finished or failed."""

    event: Literal["tool-started", "tool-output-delta", "tool-finished", "tool-error"]
    tool_call_id: str
    tool_name: NotRequired[str]
    input: NotRequired[Any]
    delta: NotRequired[Any]
    output: NotRequired[Any]
    message: NotRequired[str]


class _Part(TypedDict):
    ns: tuple[str, ...]


class ValuesStreamPart(_Part, Generic[State]):
    """The state after a step."""

    type: Literal["values"]
    data: State
    interrupts: tuple[Interrupt[Any], ...]


class UpdatesStreamPart(_Part):
    """What one node wrote."""

    type: Literal["updates"]
    data: dict[str, Any]


class MessagesStreamPart(_Part):
    """A message or token, and its metadata."""

    type: Literal["messages"]
    data: tuple[Any, dict[str, Any]]


class CustomStreamPart(_Part):
    """What a node gave its stream writer."""

    type: Literal["custom"]
    data: Any


class CheckpointStreamPart(_Part, Generic[State]):
    """A chunk of the ``checkpoints`` mode."""

    type: Literal["checkpoints"]
    data: CheckpointPayload[State]


class TasksStreamPart(_Part):
    """A chunk of the ``tasks`` mode."""

    type: Literal["tasks"]
    data: TaskPayload | TaskResultPayload


class DebugStreamPart(_Part, Generic[State]):
    """A chunk of the ``debug`` mode."""

    type: Literal["debug"]
    data: DebugPayload[State]


class ToolsStreamPart(_Part):
    """A chunk of the ``tools`` mode."""

    type: Literal["tools"]
    data: ToolsPayload


Output = TypeVar("Output")
StreamPart: TypeAlias = (
    ValuesStreamPart[Output]
    | UpdatesStreamPart
    | MessagesStreamPart
    | CustomStreamPart
    | CheckpointStreamPart[State]
    | TasksStreamPart
    | DebugStreamPart[State]
    | ToolsStreamPart
)
"""Any chunk of ``stream(..., version="v2")``. Its ``type`` says which."""
