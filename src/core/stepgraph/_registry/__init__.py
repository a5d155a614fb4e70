"""Finds plugins through entry points, and loads each only when it is asked for."""
