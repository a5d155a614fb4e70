"""A codec alone is no reason to bundle its library. An app that holds such values imports it itself."""

excludedimports = ["numpy", "pandas", "pydantic_core"]
