"""Chooses the shape in which a class's instances are stored."""

from __future__ import annotations

import dataclasses
from enum import Enum
from functools import lru_cache

import attrs

from stepgraph._storage.values import exceptions, objects, subclasses
from stepgraph._storage.values.shape import Shape, native_bases

STYLES = frozenset({"enum", "namedtuple", "model", "object", "subclass", "exception"})


@lru_cache(maxsize=1024)
def shape_of(kind: type) -> Shape | None:
    """None for a class whose instances would not come back as they are."""
    if issubclass(kind, Enum):
        return objects.EnumShape(kind)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return objects.NamedTupleShape(kind)
    if exceptions.is_storable(kind):
        return exceptions.ExceptionShape(kind)
    if base := subclasses.base_of(kind):
        return subclasses.SubclassShape(kind, base)
    if native_bases(kind):
        return None
    if hasattr(kind, "__pydantic_fields_set__"):
        return objects.ModelShape(kind)
    if hasattr(kind, "__fields_set__") and hasattr(kind, "__exclude_fields__"):
        return objects.V1ModelShape(kind)
    return objects.ObjectShape(kind) if dataclasses.is_dataclass(kind) or attrs.has(kind) else None
