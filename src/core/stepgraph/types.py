"""What nodes, callers and the engine say to each other."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from stepgraph._program.caching import CachePolicy
from stepgraph._program.program import StreamMode
from stepgraph._run.start import Durability
from stepgraph._run.tasks.context import interrupt
from stepgraph._types.commands import Command, Interrupt, Overwrite, Send
from stepgraph._types.migrations import Migration
from stepgraph._types.parts import (
    CheckpointPayload,
    CheckpointStreamPart,
    CheckpointTask,
    CustomStreamPart,
    DebugPayload,
    DebugStreamPart,
    MessagesStreamPart,
    StreamPart,
    TaskPayload,
    TaskResultPayload,
    TasksStreamPart,
    ToolsPayload,
    ToolsStreamPart,
    UpdatesStreamPart,
    ValuesStreamPart,
)
from stepgraph._types.policies import RetryPolicy, TimeoutPolicy, TracePolicy, default_retry_on, omit_payload
from stepgraph._types.snapshots import GraphOutput, PregelTask, StateSnapshot, StateUpdate, ThreadInfo

__all__ = [
    "All",
    "CachePolicy",
    "CheckpointPayload",
    "CheckpointStreamPart",
    "CheckpointTask",
    "Checkpointer",
    "Command",
    "CustomStreamPart",
    "DebugPayload",
    "DebugStreamPart",
    "Durability",
    "GraphOutput",
    "Interrupt",
    "MessagesStreamPart",
    "Migration",
    "Overwrite",
    "PregelTask",
    "RetryPolicy",
    "Send",
    "StateSnapshot",
    "StateUpdate",
    "StreamMode",
    "StreamPart",
    "StreamWriter",
    "TaskPayload",
    "TaskResultPayload",
    "TasksStreamPart",
    "ThreadInfo",
    "TimeoutPolicy",
    "ToolsPayload",
    "ToolsStreamPart",
    "TracePolicy",
    "UpdatesStreamPart",
    "ValuesStreamPart",
    "default_retry_on",
    "interrupt",
    "omit_payload",
]

if TYPE_CHECKING:
    from stepgraph._storage.saver import BaseCheckpointSaver
else:
    BaseCheckpointSaver = Any  # importing it would load the storage layer for every graph

All: TypeAlias = Literal["*"]
"""Every node, where a list of nodes is expected."""
Checkpointer: TypeAlias = BaseCheckpointSaver | bool | None
"""What ``compile`` takes: a saver, or for a subgraph True to keep its state between calls and False to store none."""
StreamWriter: TypeAlias = Callable[[Any], None]
"""The type of a node's ``writer`` parameter. What it is given reaches the ``custom`` stream."""
