"""Random operations on a channel, and what can be seen of the channel in between."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from enum import Enum
from typing import Any, NamedTuple

from hypothesis import strategies as st

from stepgraph._kernel.channel import waiting_for
from stepgraph.errors import EmptyChannelError, InvalidUpdateError
from stepgraph.testing._laws import call, expect

Operation = tuple[Any, ...]
"""A method's name and its arguments."""
TICK: Operation = ("update", [])
CONSUME: Operation = ("consume",)
FINISH: Operation = ("finish",)
_CODA = (*[TICK] * 16, FINISH, CONSUME)
"""Brings out state that shows only later, such as a countdown."""


class Raised(Enum):
    """Stands where a result would be."""

    EMPTY = "EmptyChannelError"
    REFUSED = "InvalidUpdateError"

    def __repr__(self) -> str:
        return self.value


def operations(batches: st.SearchStrategy[list[Any]]) -> st.SearchStrategy[list[Operation]]:
    """Sequences of calls, with runs of one call that reach states such as a full window or an expired value."""
    update = st.tuples(st.just("update"), batches)
    one = st.one_of(update, st.sampled_from([TICK, CONSUME, FINISH]))
    runs = st.lists(st.tuples(one, st.sampled_from([1, 1, 1, 1, 2, 3, 12])), max_size=10)
    return runs.map(lambda pairs: [operation for operation, times in pairs for _ in range(times)])


def attempt(channel: Any, operation: Operation) -> Any:
    """The call's result, or ``Raised.REFUSED``. The channel gets writes of its own to keep."""
    method, *args = operation
    try:
        return getattr(channel, method)(*deepcopy(args))
    except InvalidUpdateError:
        return Raised.REFUSED


def accepted(make: Callable[[], Any], wanted: Sequence[Operation]) -> list[Operation]:
    """The operations without those that are refused.

    A run drops a channel that has refused a write, so nothing is asked of it afterwards.
    """
    channel, kept = make(), list[Operation]()
    for operation in wanted:
        if attempt(channel, operation) is not Raised.REFUSED:
            kept.append(operation)
            continue
        channel = make()
        for earlier in kept:
            attempt(channel, earlier)
    return kept


def value_of(channel: Any) -> Any:
    """A copy of what ``get`` returns, or ``Raised.EMPTY``."""
    try:
        return deepcopy(channel.get())
    except EmptyChannelError:
        return Raised.EMPTY


def sights(channel: Any, sequence: Sequence[Operation]) -> list[Any]:
    """What nodes would read, now and after each operation, until a write is refused."""
    seen = [value_of(channel)]
    for operation in (*sequence, FINISH):
        if attempt(channel, operation) is Raised.REFUSED:
            return [*seen, Raised.REFUSED]
        seen.append(value_of(channel))
    return seen


class Look(NamedTuple):
    """All that a run can see of a channel."""

    value: Any
    snapshot: Any

    @classmethod
    def at(cls, channel: Any) -> Look:
        return cls(value_of(channel), deepcopy(channel.checkpoint()))


class Probe:
    """A channel whose calls go into a transcript, under the name that it has there."""

    def __init__(self, channel: Any, name: str, lines: list[str]) -> None:
        self.channel, self.name, self.lines = channel, name, lines

    def do(self, operation: Operation) -> Any:
        self.lines.append(f"{self.name}.{call(*operation)}")
        result = attempt(self.channel, operation)
        self.lines[-1] += f"  # {result!r}"
        return result

    def play(self, sequence: Sequence[Operation]) -> None:
        for operation in sequence:
            self.do(operation)

    def derive(self, name: str, source: str, channel: Callable[[], Any]) -> Probe:
        """Another channel in the same transcript, which ``source`` shows being made."""
        self.lines.append(f"{name} = {source}")
        return Probe(channel(), name, self.lines)

    def require_alike(self, twin: Probe, sequence: Sequence[Operation]) -> None:
        """Require the twin to show and do what this channel does, now and after each operation."""
        for operation in (None, *sequence, *_CODA):
            if operation:
                wanted = self.do(operation)
                expect(f"The result of {twin.name}.{call(*operation)}", twin.do(operation), wanted)
                if wanted is Raised.REFUSED:
                    return
            expect(f"{twin.name}.get()", value_of(twin.channel), value_of(self.channel))
            expect(f"{twin.name}.waiting_for()", waiting_for(twin.channel), waiting_for(self.channel))

    def require_apart(self, other: Probe, sequence: Sequence[Operation]) -> None:
        """Require that operations on this channel leave the other as it is."""
        before = Look.at(other.channel)
        for operation in sequence:
            self.do(operation)
            now = Look.at(other.channel)
            expect(f"{other.name}.get()", now.value, before.value)
            expect(f"{other.name}.checkpoint()", now.snapshot, before.snapshot)
