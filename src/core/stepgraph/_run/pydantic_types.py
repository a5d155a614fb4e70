"""Hands users' types to pydantic. Importing this module imports pydantic."""

from __future__ import annotations

import operator
import sys
import types
import typing
from functools import reduce
from typing import Any, get_args, get_origin

import pydantic
import typing_extensions


def adapter_for(schema: Any) -> Any:
    """A ``TypeAdapter``. Before Python 3.12, pydantic refuses ``typing.TypedDict``, so those are rebuilt."""
    return pydantic.TypeAdapter(schema if sys.version_info >= (3, 12) else _rebuilt(schema, ()))


def json_schema(hint: Any, title: str) -> dict[str, Any]:
    """The schema of a type, or of an object with a dict's keys and types. ``title`` serves if it has none."""
    if isinstance(hint, dict):
        fields: Any = {name: (_rebuilt(typ, ()), None) for name, typ in hint.items()}
        return pydantic.create_model(title, **fields).model_json_schema()  # type: ignore[no-any-return]
    return {"title": title, **adapter_for(hint).json_schema()}


def _rebuilt(hint: Any, inside: tuple[Any, ...]) -> Any:
    if typing.is_typeddict(hint):
        if hint in inside:
            return dict[str, Any]
        fields = {}
        for name, field in typing.get_type_hints(hint, include_extras=True).items():
            marked = get_origin(field) in (typing.Required, typing.NotRequired)
            wrap: Any = typing.Required if name in hint.__required_keys__ else typing.NotRequired
            fields[name] = _rebuilt(field if marked else wrap[field], (*inside, hint))
        twin: Any = typing_extensions.TypedDict(hint.__name__, fields)  # type: ignore[operator]
        twin.__doc__ = hint.__doc__
        return twin
    origin, args = get_origin(hint), get_args(hint)
    rebuilt = tuple(_rebuilt(arg, inside) for arg in args)
    if all(map(operator.is_, rebuilt, args)):
        return hint
    return (
        reduce(operator.or_, rebuilt) if origin is types.UnionType else origin[rebuilt if len(args) > 1 else rebuilt[0]]
    )
