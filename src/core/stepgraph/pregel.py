"""Graphs made directly from nodes and channels."""

from stepgraph._graph.node_builder import NodeBuilder
from stepgraph._graph.nodes import PregelNode
from stepgraph._graph.pregel import Pregel
from stepgraph._program.nodes import ChannelWrite, ChannelWriteEntry

__all__ = ["ChannelWrite", "ChannelWriteEntry", "NodeBuilder", "Pregel", "PregelNode"]
