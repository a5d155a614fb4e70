"""Checkpointers store threads, so that runs can pause, resume and go back in time."""
