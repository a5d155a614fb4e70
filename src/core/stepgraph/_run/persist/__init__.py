"""Moves a run's checkpoints, results and answers into its thread, and back out."""
