"""Channels that hold the latest write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self, TypeVar

from stepgraph import hookimpl
from stepgraph.channels.base import MISSING, BaseChannel
from stepgraph.errors import EmptyChannelError, InvalidUpdateError

V = TypeVar("V")


class _Cell(BaseChannel[V, V, Any]):
    """One value or none. It is replaced and never edited, so copies can share it."""

    __slots__ = ("guard", "value")
    snapshot_is_value = True
    _inert = True
    value: V

    def __init__(self, typ: Any, key: str = "", *, guard: bool = True) -> None:
        super().__init__(typ, key)
        self.guard = guard
        self.value = MISSING

    def _refuse(self, values: Sequence[V]) -> InvalidUpdateError:
        return InvalidUpdateError(
            f"{self.key or type(self).__name__!r} got {len(values)} writes in one step, but can hold only one. "
            "Give the key a reducer, as in Annotated[list, operator.add], or let one node write it."
        )

    def get(self) -> V:
        if self.value is MISSING:
            raise EmptyChannelError(self.key)
        return self.value

    def is_available(self) -> bool:
        return self.value is not MISSING

    def checkpoint(self) -> Any:
        return self.value

    def copy(self) -> Self:
        return self.from_checkpoint(self.value)

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin = object.__new__(type(self))
        twin.typ, twin.key, twin.guard, twin.value = self.typ, self.key, self.guard, checkpoint
        if type(self).__dictoffset__:  # a subclass's own options
            vars(twin).update(vars(self))
        return twin


class LastValue(_Cell[V]):
    """Keeps the last write. Two in one step are an error, unless ``guard=False``."""

    __slots__ = ()
    needs_tick = False

    def update(self, values: Sequence[V]) -> bool:
        if not values:
            return False
        if len(values) > 1 and self.guard:
            raise self._refuse(values)
        self.value = values[-1]
        return True


class UntrackedValue(LastValue[V]):
    """Keeps the last write for this run only: it is never stored."""

    __slots__ = ()
    tracked = False

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ, guard=guard)

    def checkpoint(self) -> Any:
        return MISSING


class EphemeralValue(_Cell[V]):
    """Keeps a write for one step. Two in one step are an error, unless ``guard=False``."""

    __slots__ = ()

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ, guard=guard)

    def update(self, values: Sequence[V]) -> bool:
        if not values:
            changed = self.value is not MISSING
            self.value = MISSING
            return changed
        if len(values) > 1 and self.guard:
            raise self._refuse(values)
        self.value = values[-1]
        return True


class AnyValue(EphemeralValue[V]):
    """Keeps the last of a step's writes for one step, on the assumption that they are equal."""

    __slots__ = ()

    def __init__(self, typ: Any, key: str = "") -> None:
        super().__init__(typ, guard=False)
        self.key = key


class LastValueAfterFinish(BaseChannel[V, V, tuple[V, bool]]):
    """Holds a write back until the run would otherwise end, and is emptied by the node it wakes."""

    needs_tick = False
    _inert = True
    value: V = MISSING
    finished = False

    def update(self, values: Sequence[V]) -> bool:
        if values:
            self.value, self.finished = values[-1], False
        return bool(values)

    def finish(self) -> bool:
        if self.finished or self.value is MISSING:
            return False
        self.finished = True
        return True

    def consume(self) -> bool:
        if not self.finished:
            return False
        self.value, self.finished = MISSING, False
        return True

    def get(self) -> V:
        if not self.finished:
            raise EmptyChannelError(self.key)
        return self.value

    def is_available(self) -> bool:
        return self.finished

    def checkpoint(self) -> Any:
        return MISSING if self.value is MISSING else (self.value, self.finished)

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin = type(self)(self.typ, self.key)
        if checkpoint is not MISSING:
            # A bare value was stored while this was a plain trigger, so it was due already.
            twin.value, twin.finished = checkpoint if isinstance(checkpoint, tuple) else (checkpoint, True)
        return twin

    def describe(self) -> str:
        if self.value is MISSING or self.finished:
            return super().describe()
        return "is held back until nothing else is left to run"


@hookimpl
def stepgraph_channels() -> dict[str, type]:
    return {cls.__name__: cls for cls in (LastValue, UntrackedValue, EphemeralValue, AnyValue, LastValueAfterFinish)}
