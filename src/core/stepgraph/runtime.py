"""The run around a node."""

from stepgraph._run.tasks.context import get_runtime
from stepgraph._types.runtime import BaseUser, ExecutionInfo, RunControl, Runtime, ServerInfo

__all__ = ["BaseUser", "ExecutionInfo", "RunControl", "Runtime", "ServerInfo", "get_runtime"]
