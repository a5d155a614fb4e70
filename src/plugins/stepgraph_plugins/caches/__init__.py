"""The built-in caches."""
