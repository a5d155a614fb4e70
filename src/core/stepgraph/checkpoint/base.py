"""The contract of a checkpointer, and what it shows."""

from stepgraph._storage.saver import BaseCheckpointSaver
from stepgraph._types.snapshots import Checkpoint, CheckpointMetadata, CheckpointTuple

__all__ = ["BaseCheckpointSaver", "Checkpoint", "CheckpointMetadata", "CheckpointTuple"]
