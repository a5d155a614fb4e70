"""A node as the engine sees it: what it reads, what wakes it, what it calls, and what it writes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from stepgraph._effects.executor import BaseExecutor
from stepgraph._kernel.channel import MISSING
from stepgraph._program.actions import Action
from stepgraph._program.caching import CachePolicy, checked_cache_policy
from stepgraph._program.drafts import Draft
from stepgraph._program.readers import Reader
from stepgraph._types.commands import Send
from stepgraph._types.policies import Retries, Timeout, TimeoutPolicy, TracePolicy, retry_policies
from stepgraph.constants import TAG_HIDDEN, TASKS

if TYPE_CHECKING:
    from stepgraph._effects.limiter import Limiter

Writer = Callable[[Draft, Any], None]
"""Adds to ``draft.writes``, given the node's result."""


class ChannelWriteEntry(NamedTuple):
    """One write: a fixed ``value``, or else the node's result, passed through ``mapper``."""

    channel: str
    value: Any = MISSING
    skip_none: bool = False
    mapper: Callable[[Any], Any] | None = None


class ChannelWrite:
    """A node's writer, made of entries and Sends."""

    def __init__(self, writes: Sequence[ChannelWriteEntry | Send]) -> None:
        self.writes = list(writes)

    def __call__(self, draft: Draft, result: Any) -> None:
        for entry in self.writes:
            if isinstance(entry, Send):
                draft.send_to(entry)
                continue
            value = result if entry.value is MISSING else entry.value
            if entry.mapper:
                value = entry.mapper(value)
            if entry.skip_none and value is None:
                continue
            if entry.channel == TASKS:
                for send in value if isinstance(value, list) else [value]:
                    draft.send_to(send)
            else:
                draft.writes.append((entry.channel, value))


class Router(Protocol):
    """Runs after a node, sees that node's writes, and adds the writes that wake what follows."""

    name: str
    action: Action
    reader: Reader
    ends: Mapping[Any, str] | None

    def follow(self, draft: Draft, choice: Any) -> None:
        """Add the writes for what the action returned."""


class Node:
    """Its input is the value of the channel that ``channels`` names, or a dict if that is a list."""

    reader: Reader
    routers: Sequence[Router] = ()
    handler: tuple[str, Node] | None = None
    """The node that takes over when this one fails, and its name."""
    trace_policy: TracePolicy | None = None
    limiter: Limiter | None = None
    """Shared by the copies of the node, and so by those of its graph."""
    # What a StateGraph declared, for drawings and explanations. Runs use only triggers and writers.
    edges: Sequence[str] = ()
    destinations: Mapping[str, str | None] = {}
    joins: Mapping[str, Sequence[str]] = {}
    """The sources of each join that leads here, by channel."""

    def __init__(
        self,
        *,
        channels: str | Sequence[str],
        triggers: Sequence[str],
        mapper: Callable[[Any], Any] | None = None,
        writers: Sequence[Writer] | None = None,
        tags: Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        bound: Any = None,
        retry_policy: Retries = None,
        cache_policy: CachePolicy[Any] | None = None,
        timeout: Timeout = None,
        executor: BaseExecutor | None = None,
    ) -> None:
        self.channels = channels if isinstance(channels, str) else list(channels)
        self.triggers = list(triggers)
        self.mapper = mapper
        self.writers = list(writers or ())
        self.tags = list(tags or ())
        self.metadata = metadata
        self.action = bound if bound is None or isinstance(bound, Action) else Action(bound)
        self.bound = self.action.target if self.action else None
        self.retry_policy = retry_policies(retry_policy)
        self.cache_policy = checked_cache_policy(cache_policy)
        self.timeout = TimeoutPolicy.coerce(timeout)
        self.executor = executor
        self.elaborate = bool(self.timeout or cache_policy or executor)
        """Whether calling it takes more than the call itself."""
        self.hidden = TAG_HIDDEN in self.tags

    def limit_to(self, most: int) -> None:
        """Let only this many calls of it run at once."""
        from stepgraph._effects.limiter import Limiter

        self.limiter, self.elaborate = Limiter(most), True

    @cached_property
    def subgraphs(self) -> list[Any]:
        """The graphs that this node is, or that its code refers to."""
        from stepgraph._program.discovery import graphs_in

        return graphs_in(self.bound)
