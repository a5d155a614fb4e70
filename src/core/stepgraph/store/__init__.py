"""Stores hold long-term memory, which all threads of a graph share."""
