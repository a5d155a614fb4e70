"""Reads which channel a state key's annotation asks for."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from types import UnionType
from typing import Annotated, Any, ForwardRef, NamedTuple, Union, get_args, get_origin

from stepgraph._graph.hints import Unknown, members, unaliased
from stepgraph._kernel.channel import BaseChannel, missing_methods
from stepgraph._registry.lookup import Named
from stepgraph._registry.registry import Registry
from stepgraph._signatures import signature
from stepgraph._types.managed import is_managed
from stepgraph._types.plugins import Reducer


class Declared(NamedTuple):
    """A key's type, and the reducer, channel or managed value that goes with it, if any."""

    typ: Any
    spec: Any = None

    @property
    def reduces(self) -> bool:
        """Whether ``spec`` is a reducer, as opposed to a channel."""
        if isinstance(self.spec, Named):
            return self.spec.kind == "reducers"
        return self.spec is not None and not (is_managed(self.spec) or _is_channel(self.spec))

    def agrees_with(self, other: Declared) -> bool:
        """Whether two schemas mean the same channel. Lambdas cannot be compared, so any two agree."""
        one, two = self.spec, other.spec
        if _is_channel(one) and not isinstance(one, type):
            return type(one) is type(two)
        return bool(one == two) or getattr(one, "__name__", 1) == getattr(two, "__name__", 2) == "<lambda>"


def _is_channel(candidate: Any) -> bool:
    kind = get_origin(candidate) or candidate
    return (isinstance(kind, type) and issubclass(kind, BaseChannel)) or not missing_methods(kind)


def _unwrapped(hint: Any) -> Any:
    """The hint without aliases and without Required, NotRequired, ReadOnly and Final."""
    while True:
        hint = unaliased(hint)
        if getattr(get_origin(hint), "_name", None) not in ("Required", "NotRequired", "ReadOnly", "Final"):
            return hint
        hint = get_args(hint)[0]


def extras(hint: Any) -> Iterator[Any]:
    """The metadata of the hint itself, and of the members of a union, innermost first."""
    hint = _unwrapped(hint)
    if get_origin(hint) is Annotated:
        yield from extras(hint.__origin__)
        yield from hint.__metadata__
    elif get_origin(hint) in (Union, UnionType):
        for member in get_args(hint):
            yield from extras(member)


def undefined_name(hint: Any) -> str | None:
    """A name that is not defined, and that stands where it could be a reducer or an alias that has one."""
    for part in (*members(_unwrapped(hint)), *extras(hint)):
        if isinstance(part, Unknown):
            return part.__name__
        if isinstance(part, ForwardRef):
            return part.__forward_arg__
    return None


def _takes_two(function: Any) -> bool:
    try:
        signature(function).bind(None, None)
    except ValueError:  # a built-in such as max does not publish a signature
        return True
    except TypeError:
        return False
    return True


def _needs_two(kind: type) -> bool:
    with suppress(ValueError, TypeError):
        takes = signature(kind)
        takes.bind(None, None)
        return any(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in takes.parameters.values())
    return False


def declared(key: str, hint: Any) -> Declared:
    """What an annotation asks for. Other metadata may stand anywhere in it; the last request wins."""
    typ = _unwrapped(hint)
    while get_origin(typ) is Annotated:
        typ = _unwrapped(typ.__origin__)
    spec = unusable = None
    for extra in extras(hint):
        if isinstance(extra, Unknown):
            continue
        if isinstance(extra, (Named, Reducer)) or is_managed(extra) or _is_channel(extra):
            spec = extra
        elif hasattr(extra, "update") and hasattr(extra, "from_checkpoint"):
            raise ValueError(
                f"The channel for {key!r} lacks {', '.join(missing_methods(extra))}. Subclass BaseChannel."
            )
        elif isinstance(extra, type):
            spec = extra if _needs_two(extra) else spec  # any other class is a marker
        elif callable(extra) and get_origin(extra) is None:
            if inspect.iscoroutinefunction(extra):
                raise ValueError(f"The reducer for {key!r} is async. Reducers are plain functions (current, update).")
            spec, unusable = (extra, unusable) if _takes_two(extra) else (spec, extra)
    if spec is None and unusable is not None:
        name = getattr(unusable, "__name__", unusable)
        raise ValueError(f"Invalid reducer for {key!r}: {name} must take two arguments, (current, update).")
    return Declared(typ, spec)


def build_channel(key: str, field: Declared, registry: Registry) -> Any:
    """The channel, or managed value, for a state key."""
    typ, spec = field
    if is_managed(spec):
        return spec
    if isinstance(spec, Named):
        spec = spec.build(registry) if field.reduces else spec.build(registry, typ)
    if spec is None:
        channel = registry.get("channels", "LastValue")(typ)
    elif field.reduces:
        channel = registry.get("channels", "BinaryOperatorAggregate")(typ, spec)
    elif isinstance(get_origin(spec) or spec, type):
        try:
            channel = spec(typ)
        except TypeError as error:
            name = spec.__name__
            raise ValueError(
                f"The channel class {name} for {key!r} cannot be made from a type alone ({error}). "
                f"Put an instance in the annotation: Annotated[..., {name}(...)]."
            ) from error
    else:
        channel = copy(spec)  # one instance may annotate several keys
        if getattr(channel, "typ", typ) is None:
            channel.typ = typ
    return named(channel, key)


def named(channel: Any, key: str) -> Any:
    """The channel, knowing its key for its error messages."""
    if hasattr(channel, "key"):
        channel.key = key
    return channel
