"""What a ``StateGraph`` remembers about a node or a router, including what its annotations say."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, get_args, get_origin

from stepgraph._effects.executor import BaseExecutor
from stepgraph._graph.hints import members, partial_hint_of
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


def _returns(action: Action) -> list[Any]:
    """The types that the return annotation allows."""
    with suppress(TypeError, ValueError):
        return list(members(partial_hint_of(_function(action), signature(_function(action)).return_annotation)))
    return []


def _values(hints: Iterable[Any]) -> Iterator[Any]:
    """The values of those hints that are ``Literal``, which may hold aliases of further ones."""
    for hint in hints:
        for value in get_args(hint) if get_origin(hint) is Literal else ():
            inner = list(members(value))
            yield from _values(inner) if get_origin(inner[0]) is Literal else (value,)


def routes_of(action: Action) -> dict[Hashable, str] | None:
    """The path map that a router's return type stands for, if that is a ``Literal`` or a union of them."""
    hints = _returns(action)
    is_closed = hints and all(get_origin(hint) is Literal for hint in hints)
    return {name: name for name in _values(hints)} if is_closed else None


def gotos_of(action: Action) -> dict[str, str | None]:
    """The nodes in a return type of ``Command[Literal[...]]``, with unions inside or outside."""
    targets = [get_args(hint)[0] for hint in _returns(action) if get_origin(hint) is Command]
    return dict.fromkeys(_values(member for target in targets for member in members(target)))
