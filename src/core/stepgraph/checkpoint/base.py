"""The contract of a checkpointer, and what it shows."""

# A program without a saver never loads the layers that store a run. One with a saver loads them as it starts,
# and not while its first request waits.
import stepgraph._run.entering  # noqa: F401
from stepgraph._storage.saver import BaseCheckpointSaver
from stepgraph._types.snapshots import Checkpoint, CheckpointMetadata, CheckpointTuple

__all__ = ["BaseCheckpointSaver", "Checkpoint", "CheckpointMetadata", "CheckpointTuple"]
