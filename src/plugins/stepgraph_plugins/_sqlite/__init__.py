"""What the saver, the store and the cache need to share a SQLite file with other threads and processes.

``_address`` says which file, ``_connections`` and ``_aiosqlite`` whose connection, and ``_database``
runs transactions on it. ``_forks`` keeps all of that safe when the process forks.
"""
