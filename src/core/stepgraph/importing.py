"""Stores a thread that another engine began, so that a graph can go on with it."""

from stepgraph._threads.importing import ImportedCheckpoint, ImportedTask, import_thread

__all__ = ["ImportedCheckpoint", "ImportedTask", "import_thread"]
