"""Codecs for the types of other libraries. Each is loaded when such a value is first stored or read."""
