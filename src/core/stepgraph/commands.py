"""What a plugin's command needs to behave like the built-in ones."""

from stepgraph._cli.errors import UsageError
from stepgraph._cli.storage import open_checkpointer
from stepgraph._cli.targets import load_graph
from stepgraph._cli.terminal import say

__all__ = ["UsageError", "load_graph", "open_checkpointer", "say"]
