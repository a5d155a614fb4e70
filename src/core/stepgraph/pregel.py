"""Graphs made directly from nodes and channels."""

from stepgraph._compile.node_builder import NodeBuilder
from stepgraph._compile.pregel import Pregel
from stepgraph._run.nodes import ChannelWrite, ChannelWriteEntry, PregelNode

__all__ = ["ChannelWrite", "ChannelWriteEntry", "NodeBuilder", "Pregel", "PregelNode"]
