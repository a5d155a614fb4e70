"""Encrypts the threads of any stepgraph checkpointer."""

from stepgraph import hookimpl
from stepgraph_encryption._keys import DecryptionError
from stepgraph_encryption._saver import EncryptedSaver

__all__ = ["DecryptionError", "EncryptedSaver"]


@hookimpl
def stepgraph_checkpointers() -> dict[str, type]:
    return {"encrypted": EncryptedSaver}
