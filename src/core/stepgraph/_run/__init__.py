"""One call of a graph. Start at loop.py."""
