"""A task, its attempts, and all that a running node can ask of them."""
