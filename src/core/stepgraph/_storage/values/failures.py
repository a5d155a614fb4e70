"""Keeps the exception that an error handler was given, so that a resumed handler gets it again."""

from __future__ import annotations

from contextlib import suppress

from stepgraph._storage.values.classes import Classes
from stepgraph._storage.values.codec import ValueCodec
from stepgraph.errors import SerializationError

_WHAT = "the error of a handled node"


def encode(codec: ValueCodec, error: BaseException) -> bytes:
    """The exception as a value. One that cannot be stored becomes a plain one with its repr."""
    try:
        return codec.encode(error, _WHAT)
    except SerializationError:
        return codec.encode(Exception(repr(error)), _WHAT)


def decode(codec: ValueCodec, data: bytes) -> Exception:
    """Reverse ``encode``. It also reads the list that format 1 kept: class, repr, arguments and attributes."""
    stored = codec.decode(data, _WHAT)
    if not isinstance(stored, list):
        return stored if isinstance(stored, Exception) else Exception(repr(stored))
    if [*map(type, stored)] != [list, str, list, dict]:
        raise SerializationError(f"Cannot read {_WHAT}: its parts have the wrong types.")
    named, text, args, attributes = stored
    with suppress(Exception):  # its class is gone, or has changed
        kind = Classes().find(named, root=BaseException)
        if issubclass(kind, Exception):
            native = next(base for base in kind.__mro__ if base.__module__ == "builtins")
            error: Exception = native.__new__(kind, *args)
            vars(error).update(attributes)
            BaseException.args.__set__(error, tuple(args))  # type: ignore[attr-defined]
            return error
    return Exception(text)
