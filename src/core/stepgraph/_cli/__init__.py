"""The ``stepgraph`` command."""
