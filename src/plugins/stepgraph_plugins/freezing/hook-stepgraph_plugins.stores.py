"""Only search by meaning needs NumPy. An app that uses it imports NumPy itself."""

excludedimports = ["numpy"]
