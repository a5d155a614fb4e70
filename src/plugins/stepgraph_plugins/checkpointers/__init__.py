"""The built-in checkpointers."""
