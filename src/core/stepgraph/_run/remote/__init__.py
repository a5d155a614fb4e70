"""Calls a node in another process, through an executor."""
