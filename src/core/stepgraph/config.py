"""What a running node can ask for."""

from stepgraph._run.tasks.context import get_config, get_state, get_store, get_stream_writer, strand

__all__ = ["get_config", "get_state", "get_store", "get_stream_writer", "strand"]
