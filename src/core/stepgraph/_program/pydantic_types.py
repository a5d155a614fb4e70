"""Hands users' types to pydantic. Importing this module imports pydantic."""

from __future__ import annotations

import dataclasses
import operator
import sys
import types
import typing
from copy import copy
from functools import reduce
from typing import Any, get_args, get_origin

import pydantic
import typing_extensions


def adapter_for(schema: Any) -> Any:
    """A ``TypeAdapter`` that validates."""
    return pydantic.TypeAdapter(_Twins(describing=False).of(schema))


def json_schema(hint: Any, title: str) -> dict[str, Any]:
    """The schema of a type, or of an object with a dict's keys and types. ``title`` serves if it has none."""
    twins = _Twins(describing=True)
    if isinstance(hint, dict):
        fields: Any = {name: (twins.of(typ), None) for name, typ in hint.items()}
        return pydantic.create_model(title, **fields).model_json_schema()  # type: ignore[no-any-return]
    return {"title": title, **pydantic.TypeAdapter(twins.of(hint)).json_schema()}


def model_of(hint: Any, title: str) -> type[pydantic.BaseModel]:
    """A model that validates a type, or an object with a dict's keys and types. A model is its own."""
    if isinstance(hint, type) and get_origin(hint) is None and issubclass(hint, pydantic.BaseModel):
        return hint
    twins, config = _Twins(describing=False), pydantic.ConfigDict(arbitrary_types_allowed=True)
    if isinstance(hint, dict):
        fields: Any = {name: (twins.of(typ), None) for name, typ in hint.items()}
        return pydantic.create_model(title, __config__=config, **fields)
    members = {"__annotations__": {"root": twins.of(hint)}, "__module__": __name__, "model_config": config}
    return type(title, (pydantic.RootModel,), members)


class _Twins:
    """Before Python 3.12, pydantic refuses ``typing.TypedDict``, so it gets a twin of each type that holds one.

    A dataclass has a twin only for ``describing``: validation must give instances of the user's own class.
    """

    def __init__(self, *, describing: bool) -> None:
        self._describing = describing
        self._made: dict[Any, Any] = {}

    def of(self, hint: Any) -> Any:
        if sys.version_info >= (3, 12):
            return hint
        if typing.is_typeddict(hint):
            return self._made.get(hint) or self._typed_dict(hint)
        if self._describing and isinstance(hint, type) and dataclasses.is_dataclass(hint):
            return self._made.get(hint) or self._dataclass(hint)
        parts = (get_origin(hint), *get_args(hint))
        if parts[0] is None:
            return hint
        origin, *args = rebuilt = [self.of(part) for part in parts]
        if all(map(operator.is_, rebuilt, parts)):
            return hint
        if origin is types.UnionType:
            return reduce(operator.or_, args)
        return origin[tuple(args) if len(args) > 1 else args[0]]

    def _typed_dict(self, hint: Any) -> Any:
        generic: Any = typing.Generic
        variables = getattr(hint, "__parameters__", ())
        bases = (typing_extensions.TypedDict, generic[variables]) if variables else (typing_extensions.TypedDict,)
        twin: Any = types.new_class(hint.__name__, bases)
        self._made[hint] = twin  # before its fields, which may refer back to it
        twin.__doc__, twin.__required_keys__ = hint.__doc__, hint.__required_keys__
        twin.__annotations__ = {name: self.of(typ) for name, typ in _fields(hint).items()}
        return twin

    def _dataclass(self, hint: Any) -> Any:
        self._made[hint] = hint
        declared = _fields(hint)
        fields = [(field.name, self.of(declared[field.name]), copy(field)) for field in dataclasses.fields(hint)]
        if any(typ is not declared[name] for name, typ, _ in fields):
            self._made[hint] = dataclasses.make_dataclass(hint.__name__, fields, kw_only=True)
        return self._made[hint]


def _fields(hint: Any) -> dict[str, Any]:
    return typing.get_type_hints(hint, localns={hint.__name__: hint}, include_extras=True)
