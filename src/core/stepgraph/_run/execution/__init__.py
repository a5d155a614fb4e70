"""Runs tasks: side by side, with their retries, timeouts, caches and calls."""
