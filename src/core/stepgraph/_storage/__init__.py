"""Threads as a saver holds them: values, records, and how they are written, read and pruned."""
