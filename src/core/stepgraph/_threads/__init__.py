"""Reads and edits a thread while no graph is running on it."""
