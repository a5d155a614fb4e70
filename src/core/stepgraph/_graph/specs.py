"""What a ``StateGraph`` remembers about a node or a router, including what its annotations say."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from stepgraph._effects.executor import BaseExecutor
from stepgraph._graph.hints import Unknown, members, mentions, partial_hint_of, written_hint_of
from stepgraph._graph.schemas import has_keys
from stepgraph._program.actions import Action, parameters
from stepgraph._program.caching import CachePolicy
from stepgraph._signatures import signature
from stepgraph._types.commands import Command
from stepgraph._types.policies import RetryPolicy, TimeoutPolicy, TracePolicy


@dataclass(eq=False, repr=False)
class Policies:
    """A node's policies, or a graph's defaults for them."""

    retry_policy: tuple[RetryPolicy, ...] | None = None
    cache_policy: CachePolicy[Any] | None = None
    error_handler: Action | None = None
    timeout: TimeoutPolicy | None = None
    trace_policy: TracePolicy | None = None

    def over(self, defaults: Policies) -> Policies:
        """These policies, with the defaults wherever one is not set."""
        return replace(defaults, **{name: value for name, value in vars(self).items() if value is not None})


class Hinted(dict[Any, Any]):
    """Targets that are drawn, but bind nobody: their annotation is more than a plain ``Literal``.

    LangGraph and version 0.1 ignore such an annotation, so a program that works may have one that is out of date.
    """


class NodeSpec(NamedTuple):
    """A node that has been added."""

    action: Action
    input_schema: Any
    policies: Policies
    defer: bool
    metadata: Mapping[str, Any] | None
    ends: Mapping[str, str | None]
    """Where it says that its Commands go, with a label for each."""
    executor: BaseExecutor | str | None
    writes_only: bool
    max_concurrency: int | None


class BranchSpec(NamedTuple):
    """A conditional edge that has been added."""

    action: Action
    input_schema: Any
    ends: Mapping[Hashable, str] | None


def name_of(target: Any) -> str:
    """What a node or router is called when nobody says."""
    if isinstance(target, partial):
        return name_of(target.func)
    if isinstance(name := getattr(target, "name", None), str) and hasattr(target, "invoke"):
        return name
    return str(getattr(target, "__name__", type(target).__name__))


def _function(action: Action) -> Any:
    """The plain callable whose annotations describe the action, if there is one."""
    return None if action.synchronous and action.asynchronous else action.target


def input_schema_of(action: Action) -> Any:
    """The schema that the first parameter is annotated with, if it is."""
    function = _function(action)
    first = parameters(function)[:1] if function else []
    hint = partial_hint_of(function, first[0].annotation) if first else None
    return hint if hint is not inspect.Parameter.empty and has_keys(hint) else None


def _returns(action: Action) -> tuple[Any, list[Any]]:
    """The return annotation as it is written, and the types that it allows."""
    with suppress(Exception):  # there may be no signature, and an alias may stand for any text
        hint = written_hint_of(_function(action), signature(_function(action)).return_annotation)
        return hint, list(members(hint))
    return None, []


def _values(hints: Iterable[Any]) -> Iterator[Any]:
    """The values of those hints that are ``Literal``, which may hold aliases of further ones."""
    for hint in hints:
        for value in get_args(hint) if get_origin(hint) is Literal else ():
            inner = list(members(value))
            yield from _values(inner) if get_origin(inner[0]) is Literal else (value,)


def _plain_values(hint: Any) -> tuple[Any, ...]:
    values = get_args(hint) if get_origin(hint) is Literal else ()
    return () if any(isinstance(value, Unknown) for value in values) else values


def routes_of(action: Action) -> dict[Hashable, str] | None:
    """The path map that a router's return type stands for, if that is a ``Literal`` or a union of them."""
    written, hints = _returns(action)
    if not (hints and all(get_origin(hint) is Literal for hint in hints)):
        return None
    routes = {name: name for name in _values(hints)}
    return routes if tuple(routes) == _plain_values(written) else Hinted(routes)


def gotos_of(action: Action) -> dict[str, str | None]:
    """The nodes in a return type of ``Command[Literal[...]]``, with unions inside or outside."""
    written, hints = _returns(action)
    gotos = dict.fromkeys(_values(member for target in _in_commands(hints) for member in members(target)))
    listed = _in_commands(get_args(written) if get_origin(written) in (Union, UnionType) else [written])
    plain = {name for target in listed for name in _plain_values(target)}
    return gotos if plain == gotos.keys() and not mentions(written, Unknown) else Hinted(gotos)


def _in_commands(hints: Iterable[Any]) -> list[Any]:
    return [get_args(hint)[0] for hint in hints if get_origin(hint) is Command]
