"""Schemas become channels; nodes and edges become triggers and writers."""
