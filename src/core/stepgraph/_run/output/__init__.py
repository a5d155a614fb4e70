"""What a run tells the world: its result, its streams and its observers' events."""
