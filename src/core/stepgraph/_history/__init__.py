"""Stored records: values, deltas, checkpoints and task results. docs/storage-format.md is the specification."""
