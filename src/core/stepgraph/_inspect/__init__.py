"""Explanations, graph checks, drawings and the HTML trace. A run never imports any of it."""
