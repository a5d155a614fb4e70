"""What observers are told about."""

from stepgraph._run.watch import ChannelChange, RunInfo, TaskInfo

__all__ = ["ChannelChange", "RunInfo", "TaskInfo"]
