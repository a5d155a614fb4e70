"""A checksum of what a class declares, by which a reader tells classes of one name apart.

It is stored, so it rests on no ``repr`` of a type, and on nothing that a library's base class declares for itself.
"""

from __future__ import annotations

from enum import Enum
from types import UnionType
from typing import Annotated, Any, ForwardRef, Literal, Union, get_args, get_origin
from zlib import crc32

from stepgraph._signatures import own_annotations
from stepgraph._storage.values.choosing import shape_of
from stepgraph._storage.values.shape import ATOMS

_LIBRARIES = ("builtins", "abc", "enum", "typing", "typing_extensions", "pydantic")
"""Which of their classes stand behind a base differs between versions."""


def outline_of(kind: type) -> int:
    """It covers the names of the bases, the fields with their annotations, and an enum's members."""
    fields = sorted(shape.fields) if (shape := shape_of(kind)) else []
    own = [base for base in kind.__mro__ if base is kind or base.__module__.partition(".")[0] not in _LIBRARIES]
    hints = {name: hint for base in reversed(own) for name, hint in own_annotations(base).items()}
    declared = [[name, _spelled(hints.get(name))] for name in fields]
    return crc32(ascii([[*map(_spelled, own)], declared, list(getattr(kind, "_member_names_", ()))]).encode())


def _spelled(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, type) and (generic := vars(hint).get("__pydantic_generic_metadata__")):
        origin, arguments = generic["origin"], generic["args"]  # its name has their reprs
    if isinstance(hint, ForwardRef):
        return hint.__forward_arg__
    if type(hint) in ATOMS:
        return str(hint)
    if isinstance(hint, Enum):
        return hint.name
    if origin in (Union, UnionType, Literal):
        return "|".join(sorted(map(_spelled, arguments)))
    if origin is Annotated:
        return ",".join(map(_spelled, arguments))
    if origin:
        return f"{_spelled(origin)}[{','.join(map(_spelled, arguments))}]"
    return str(getattr(hint, "__name__", type(hint).__name__))
