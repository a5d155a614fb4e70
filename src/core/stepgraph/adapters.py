"""The contract of an adapter, which makes runs part of another framework."""

from stepgraph._program.adapters import BaseAdapter, use_adapter
from stepgraph._run.tasks.handle import TaskHandle

__all__ = ["BaseAdapter", "TaskHandle", "use_adapter"]
