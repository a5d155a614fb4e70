"""Builds the nodes of a hand-made ``Pregel`` graph."""

from __future__ import annotations

from functools import reduce
from typing import Any, Self

from stepgraph._graph.nodes import PregelNode
from stepgraph._program.actions import Action
from stepgraph._program.caching import CachePolicy
from stepgraph._program.nodes import ChannelWrite, ChannelWriteEntry
from stepgraph._types.policies import RetryPolicy, Timeout


class NodeBuilder:
    """Say what wakes a node, what it reads, what it does and what it writes. Each method chains."""

    def __init__(self) -> None:
        self._channels: str | list[str] = []
        self._triggers: list[str] = []
        self._actions: list[Action] = []
        self._writes: list[ChannelWriteEntry] = []
        self._tags: list[str] = []
        self._metadata: dict[str, Any] = {}
        self._retries: list[RetryPolicy] = []
        self._cache_policy: CachePolicy[Any] | None = None
        self._timeout: Timeout = None

    def subscribe_only(self, channel: str) -> Self:
        """Run when this channel changes, with its value as the whole input."""
        if self._channels:
            raise ValueError("subscribe_only makes one channel the whole input, but this node already reads others.")
        self._channels = channel
        self._triggers.append(channel)
        return self

    def subscribe_to(self, *channels: str, read: bool = True) -> Self:
        """Run when any of these changes. Unless ``read=False``, they are keys of the input too."""
        self.read_from(*(channels if read else ()))
        self._triggers += channels
        return self

    def read_from(self, *channels: str) -> Self:
        """Have these as keys of the input, without running when they change."""
        if isinstance(self._channels, str):
            raise ValueError("This node's whole input is one channel. Use subscribe_to instead of subscribe_only.")
        self._channels += channels
        return self

    def do(self, node: Any) -> Self:
        """Call this with the input or, after another ``do``, with that one's result."""
        self._actions.append(Action(node))
        return self

    def write_to(self, *channels: str | ChannelWriteEntry, **kwargs: Any) -> Self:
        """Write the result to each channel. A keyword writes a fixed value, or a function of the result."""
        self._writes += [ChannelWriteEntry(entry) if isinstance(entry, str) else entry for entry in channels]
        for name, value in kwargs.items():
            self._writes.append(
                ChannelWriteEntry(name, mapper=value) if callable(value) else ChannelWriteEntry(name, value)
            )
        return self

    def meta(self, *tags: str, **metadata: Any) -> Self:
        """Add tags and metadata to the node's config."""
        self._tags += tags
        self._metadata |= metadata
        return self

    def add_retry_policies(self, *policies: RetryPolicy) -> Self:
        """Retry by the first of these that matches."""
        self._retries += policies
        return self

    def add_cache_policy(self, policy: CachePolicy[Any]) -> Self:
        """Reuse results from the graph's cache."""
        self._cache_policy = policy
        return self

    def set_timeout(self, timeout: Timeout) -> Self:
        """Limit each attempt."""
        self._timeout = timeout
        return self

    def build(self) -> PregelNode:
        """The node. ``Pregel`` calls this for you."""
        return PregelNode(
            channels=self._channels,
            triggers=self._triggers,
            bound=reduce(Action.followed_by, self._actions) if self._actions else None,
            writers=[ChannelWrite(self._writes)],
            tags=self._tags,
            metadata=self._metadata,
            retry_policy=self._retries,
            cache_policy=self._cache_policy,
            timeout=self._timeout,
        )
