"""A store in PostgreSQL.

``classes`` has the public classes, ``items`` carries out batches, ``tables`` has the layout, ``conditions`` turns
filters and namespaces into SQL, and ``vectors`` has all that needs pgvector.
"""
