"""The built-in long-term stores."""
