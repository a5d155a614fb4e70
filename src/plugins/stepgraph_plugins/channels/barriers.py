"""Channels that open once each of several sources has written its name."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from copy import copy
from typing import Any, Self, TypeVar

from stepgraph import hookimpl
from stepgraph.channels.base import MISSING, BaseChannel
from stepgraph.errors import EmptyChannelError, InvalidUpdateError
from stepgraph_plugins.channels._snapshots import items_in

V = TypeVar("V")


class NamedBarrierValue(BaseChannel[None, V, Any]):
    """Available once every name has arrived, and emptied by the node that it wakes."""

    needs_tick = False
    _inert = True

    def __init__(self, typ: Any, names: Iterable[V]) -> None:
        super().__init__(typ)
        self.names = set(names)
        self.seen: set[V] = set()

    def update(self, values: Sequence[V]) -> bool:
        for value in values:
            if value not in self.names:
                raise InvalidUpdateError(
                    f"{value!r} is not a source of {self.key or 'this barrier'}, "
                    f"which takes {sorted(map(str, self.names))}."
                )
        before = len(self.seen)
        self.seen.update(values)
        return len(self.seen) != before

    def is_available(self) -> bool:
        return len(self.seen) == len(self.names)

    def get(self) -> None:
        if not self.is_available():
            raise EmptyChannelError(self.key)

    def consume(self) -> bool:
        if not self.is_available():
            return False
        self.seen = set()
        return True

    def checkpoint(self) -> Any:
        return set(self.seen) if self.seen else MISSING

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin = copy(self)
        if isinstance(checkpoint, tuple):  # stored while the target was deferred
            checkpoint = checkpoint[0]
        twin.seen = set() if checkpoint is MISSING else self.names.intersection(items_in(checkpoint))
        return twin

    def waiting_for(self) -> Collection[str]:
        return {str(name) for name in self.names - self.seen} if self.seen else set()

    def describe(self) -> str:
        return f"has {len(self.seen)} of {len(self.names)} sources"


class NamedBarrierValueAfterFinish(NamedBarrierValue[V]):
    """A barrier that, once full, also waits until the run would otherwise end."""

    finished = False

    def is_available(self) -> bool:
        return self.finished

    def finish(self) -> bool:
        if self.finished or not super().is_available():
            return False
        self.finished = True
        return True

    def consume(self) -> bool:
        consumed = super().consume()
        self.finished = False
        return consumed

    def checkpoint(self) -> Any:
        return (set(self.seen), self.finished) if self.seen else MISSING

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin = super().from_checkpoint(checkpoint)
        twin.finished = checkpoint[1] if isinstance(checkpoint, tuple) else twin.seen == twin.names
        return twin

    def describe(self) -> str:
        held = self.seen == self.names and not self.finished
        return super().describe() + (", and is held back until nothing else is left to run" if held else "")


@hookimpl
def stepgraph_channels() -> dict[str, type]:
    return {"NamedBarrierValue": NamedBarrierValue, "NamedBarrierValueAfterFinish": NamedBarrierValueAfterFinish}
