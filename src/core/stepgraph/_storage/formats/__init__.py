"""Stored records as bytes. docs/storage-format.md is the specification."""
