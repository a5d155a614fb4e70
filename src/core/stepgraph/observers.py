"""What observers are told about."""

from stepgraph._run.output.info import ChannelChange, RunInfo, TaskInfo

__all__ = ["ChannelChange", "RunInfo", "TaskInfo"]
