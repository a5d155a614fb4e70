"""A compiled graph as data that every run of it shares: nodes, readers, writers and policies."""
