"""Keeps the exception that an error handler was given, so that a resumed handler gets it again."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from stepgraph._storage.values.classes import Classes, reference
from stepgraph._storage.values.codec import ValueCodec
from stepgraph.errors import SerializationError

_WHAT = "the error of a handled node"


def encode(codec: ValueCodec, error: BaseException) -> bytes:
    """The class, and whichever arguments and attributes can be stored. Others become their repr."""

    def storable(value: Any) -> Any:
        try:
            codec.encode(value, _WHAT)
        except SerializationError:
            return repr(value)
        return value

    attributes = {name: storable(value) for name, value in vars(error).items()}
    return codec.encode([reference(type(error)), repr(error), list(map(storable, error.args)), attributes], _WHAT)


def decode(codec: ValueCodec, data: bytes) -> Exception:
    """An exception of the same class if that is loaded, made without its constructor; else a plain one."""
    named, text, args, attributes = codec.decode(data, _WHAT)
    with suppress(SerializationError, TypeError):
        kind = Classes().find(*named)
        if issubclass(kind, Exception):
            native = next(base for base in kind.__mro__ if base.__module__ == "builtins")
            error: Exception = native.__new__(kind, *args)
            vars(error).update(attributes)
            BaseException.args.__set__(error, tuple(args))  # type: ignore[attr-defined]
            return error
    return Exception(text)
