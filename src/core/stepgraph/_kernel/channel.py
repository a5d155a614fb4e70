"""The channel protocol, which is all that the kernel knows about a channel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from enum import Enum
from typing import Any, Final, Generic, Self, TypeVar

from stepgraph._kernel.copies import isolate
from stepgraph.errors import EmptyChannelError

Value = TypeVar("Value")
Update = TypeVar("Update")
Saved = TypeVar("Saved")


class _Missing(Enum):
    MISSING = "MISSING"

    def __repr__(self) -> str:
        return "MISSING"


MISSING: Final[Any] = _Missing.MISSING
"""The snapshot of an empty channel. Compare with ``is``."""


class BaseChannel(ABC, Generic[Value, Update, Saved]):
    """Holds one value between steps, and decides how a step's writes change it."""

    __slots__ = ("key", "typ")

    needs_tick: bool = True
    """Whether ``update([])`` can change it. False counts only in or below the class with ``update``."""
    snapshot_is_value: bool = True
    """Whether ``checkpoint()`` only copies ``get()``. True counts only in or below the class with ``checkpoint``."""
    tracked: bool = True
    """Whether checkpoints store it. Nothing written to an untracked channel is stored anywhere."""

    def __init__(self, typ: Any, key: str = "") -> None:
        self.typ = typ
        self.key = key

    @property
    def ValueType(self) -> Any:
        """The type that ``get`` returns."""
        return self.typ

    @property
    def UpdateType(self) -> Any:
        """The type of one write."""
        return self.typ

    @abstractmethod
    def update(self, values: Sequence[Update]) -> bool:
        """Apply one step's writes, possibly none, and say whether anything changed."""

    @abstractmethod
    def get(self) -> Value:
        """Return the value, or raise ``EmptyChannelError``."""

    @abstractmethod
    def from_checkpoint(self, checkpoint: Saved | Any) -> Self:
        """Return a new channel with the same options, in that state. ``MISSING`` means empty."""

    def is_available(self) -> bool:
        """Whether ``get`` would succeed."""
        try:
            self.get()
        except EmptyChannelError:
            return False
        return True

    def consume(self) -> bool:
        """A task that this channel triggers has run. Say whether that changed anything."""
        return False

    def finish(self) -> bool:
        """The run would otherwise end. Say whether that changed anything."""
        return False

    def checkpoint(self) -> Saved | Any:
        """Return a snapshot that later updates leave alone, or ``MISSING``."""
        try:
            return isolate(self.get())
        except EmptyChannelError:
            return MISSING

    def copy(self) -> Self:
        """Return an independent twin."""
        return self.from_checkpoint(isolate(self.checkpoint()))

    def waiting_for(self) -> Collection[str]:
        """The sources that a partly filled join still lacks."""
        return ()

    def describe(self) -> str:
        """A phrase for explanations, such as "2 of 3 needed"."""
        return "holds a value" if self.is_available() else "is empty"


Channel = BaseChannel[Any, Any, Any]

_PROTOCOL = ("update", "get", "from_checkpoint", "is_available", "consume", "finish", "checkpoint", "copy")


def missing_methods(candidate: object) -> list[str]:
    """What an object lacks to serve as a channel. It need not inherit from ``BaseChannel``."""
    return [name for name in _PROTOCOL if not callable(getattr(candidate, name, None))]


def overrides(channel: Channel, method: str) -> bool:
    """Whether the channel has its own version of an optional method."""
    return getattr(getattr(channel, method), "__func__", None) is not getattr(BaseChannel, method)


def needs_tick(channel: Channel) -> bool:
    """Whether the channel must get the empty update.

    An inherited False was a promise about the parent's ``update``, not about a new one.
    """
    return _promised(channel, "needs_tick", "update") is not False


def snapshot_is_value(channel: Channel) -> bool:
    """Whether ``checkpoint()`` is only a copy of ``get()``, as it is by default."""
    methods = ("checkpoint", "get") if overrides(channel, "checkpoint") else ("checkpoint",)
    return all(_promised(channel, "snapshot_is_value", method) is True for method in methods)


def is_inert(channel: object) -> bool:
    """Whether a built-in channel says that it calls no code of users', and edits no item but to give it an id.

    A subclass from elsewhere may do anything.
    """
    return _is_built_in(channel) and getattr(channel, "_inert", False)


def taking(channel: Channel, snapshot: Any) -> Channel:
    """``from_checkpoint``, for a snapshot that nobody else has. A built-in channel then makes no copy of it.

    That keeps the objects which a saver knows to be stored already.
    """
    take = getattr(channel, "_taking", None) if _is_built_in(channel) else None
    return (take or channel.from_checkpoint)(snapshot)


def _is_built_in(channel: object) -> bool:
    return type(channel).__module__.startswith("stepgraph_plugins.")


def _promised(channel: Channel, flag: str, method: str) -> bool | None:
    """A flag that is declared in or below the class that has the method which it speaks of."""
    for owner in (channel, *type(channel).__mro__):
        declared = getattr(owner, "__dict__", ())
        if flag in declared:
            return bool(getattr(channel, flag))
        if method in declared:
            break
    return None


def waiting_for(channel: Channel) -> list[str]:
    """``channel.waiting_for()``, sorted, for any object that has the protocol."""
    return sorted(channel.waiting_for()) if hasattr(channel, "waiting_for") else []


def describe(channel: Channel) -> str:
    """``channel.describe()`` for any object that has the protocol."""
    return channel.describe() if hasattr(channel, "describe") else BaseChannel.describe(channel)
