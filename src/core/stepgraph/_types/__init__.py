"""Plain data that crosses the public API."""
