"""The contract of a long-term store, and the helpers that its implementations share."""
