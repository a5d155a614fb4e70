"""Evaluates annotations: strings, forward references, type aliases and type variables.

A name that only a type checker sees becomes an ``Unknown``, so that the rest of an annotation can still be read.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from stepgraph._signatures import own_annotations


class Unknown(type):
    """The class of what stands for a name that is not defined. It can be part of a type, but cannot be called."""

    def __getitem__(cls, _: object) -> Unknown:
        return cls

    def __getattr__(cls, name: str) -> Unknown:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        raise NameError(f"name {cls.__name__!r} is not defined")


def evaluate(annotation: Any, namespace: dict[str, Any], local: Mapping[str, Any] | None = None) -> Any:
    """The annotation without strings and forward references."""
    holder, names = type("Holder", (), {"__annotations__": {"hint": annotation}}), dict(local or {})
    while True:
        try:
            return get_type_hints(holder, namespace, names, include_extras=True)["hint"]
        except NameError as error:
            if not error.name or error.name in names:
                raise
            names[error.name] = Unknown(error.name, (), {})


def namespace_of(owner: Any) -> dict[str, Any]:
    """The globals of the module that defines a class or an alias."""
    return getattr(sys.modules.get(getattr(owner, "__module__", "")), "__dict__", {})


def _as_written(kind: Any) -> dict[str, Any]:
    with suppress(NameError):
        return get_type_hints(kind, include_extras=True)
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        inner = [base, *(item for item in vars(base).values() if isinstance(item, type))]
        local = {item.__name__: item for item in (*inner, *getattr(base, "__type_params__", ()))}
        hints |= {key: evaluate(item, namespace_of(base), local) for key, item in own_annotations(base).items()}
    return hints


def class_hints(hint: Any) -> dict[str, Any]:
    """The annotations of a class and its bases, with the arguments of generic ones filled in."""
    kind = get_origin(hint) or hint
    hints = _as_written(kind)
    for base in getattr(kind, "__orig_bases__", ()):
        if any(map(_variables, hints.values())) and isinstance(origin := get_origin(base) or base, type):
            inherited = _as_written(origin)
            hints |= {key: item for key, item in class_hints(base).items() if hints.get(key) == inherited[key]}
    arguments = dict(zip(getattr(kind, "__parameters__", ()), get_args(hint), strict=False))
    return {key: _filled(item, arguments) for key, item in hints.items()} if arguments else hints


def _variables(hint: Any) -> tuple[Any, ...]:
    if isinstance(hint, TypeVar):
        return (hint,)
    return getattr(hint, "__parameters__", ()) if get_origin(hint) else ()


def _filled(hint: Any, arguments: Mapping[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return arguments.get(hint, hint)
    if variables := _variables(hint):
        with suppress(TypeError):  # variadic ones do not pair off with their arguments
            return hint[tuple(arguments.get(variable, variable) for variable in variables)]
    return hint


def unaliased(hint: Any) -> Any:
    """What a ``type`` statement stands for, with its arguments filled in. Any other hint is returned as it is."""
    while type(alias := get_origin(hint) or hint).__name__ == "TypeAliasType":
        try:
            value = alias.__value__
        except NameError as error:
            return Unknown(error.name or alias.__name__, (), {})
        if isinstance(value, str):
            value = evaluate(value, namespace_of(alias), {one.__name__: one for one in alias.__type_params__})
        hint = _filled(value, dict(zip(alias.__type_params__, get_args(hint), strict=False)))
    return hint


def members(hint: Any) -> Iterator[Any]:
    """The types that a hint allows, seen through unions, aliases and ``Annotated``."""
    hint = unaliased(hint)
    if get_origin(hint) is Annotated:
        yield from members(hint.__origin__)
    elif get_origin(hint) in (Union, UnionType):
        for member in get_args(hint):
            yield from members(member)
    else:
        yield hint


def mentions(hint: Any, sort: type | tuple[type, ...]) -> bool:
    """Whether the hint, or a type anywhere inside it, is an instance of ``sort``."""
    if get_origin(hint) is Annotated:
        return mentions(hint.__origin__, sort)
    return isinstance(hint, sort) or (
        get_origin(hint) is not Literal and any(mentions(a, sort) for a in get_args(hint))
    )


def written_hint_of(function: Any, annotation: Any) -> Any:
    """One annotation of a function, which may be an alias or hold an ``Unknown``. None if it is no type at all."""
    if not mentions(annotation, (str, ForwardRef)):
        return annotation
    while hasattr(function, "__wrapped__") or hasattr(function, "func"):
        function = getattr(function, "__wrapped__", None) or function.func
    try:
        hint = evaluate(annotation, getattr(function, "__globals__", None) or namespace_of(function))
    except Exception:  # a function's annotations may be any text
        return None
    return hint.__origin__ if get_origin(hint) is Annotated else hint


def partial_hint_of(function: Any, annotation: Any) -> Any:
    """``written_hint_of``, seen through aliases."""
    with suppress(Exception):
        return unaliased(written_hint_of(function, annotation))
    return None
