"""Channels that hold one value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from typing import Any, Self, TypeVar

from stepgraph.channels import MISSING, BaseChannel
from stepgraph.errors import EmptyChannelError, InvalidUpdateError
from stepgraph_channels._counts import checked, counted

V = TypeVar("V")


class _Single(BaseChannel[V, V, Any]):
    def __init__(self, typ: Any, guard: bool) -> None:
        super().__init__(typ)
        self.guard = guard
        self._value: V = MISSING

    def _only(self, values: Sequence[V]) -> V:
        if len(values) > 1 and self.guard:
            raise InvalidUpdateError(
                f"{self.key!r} got {len(values)} writes in one step, but can hold only one. "
                "Let one node write it, or pass guard=False to keep the last."
            )
        return values[-1]

    def get(self) -> V:
        if self._value is MISSING:
            raise EmptyChannelError(self.key)
        return self._value


class Expiring(_Single[V]):
    """Keeps a write for the next ``steps`` steps. Each write starts the count again."""

    def __init__(self, typ: Any, steps: int, *, guard: bool = True) -> None:
        super().__init__(typ, guard)
        self.steps = checked("Expiring's steps", steps)
        self._left = 0

    def update(self, values: Sequence[V]) -> bool:
        if values:
            self._value, self._left = self._only(values), self.steps
            return True
        if not self._left:
            return False
        self._left -= 1
        if not self._left:
            self._value = MISSING
        return True  # even while the value stands: the count must be stored

    def checkpoint(self) -> Any:
        return (self._value, self._left) if self._left else MISSING

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin = copy(self)
        twin._value, twin._left = (MISSING, 0) if checkpoint is MISSING else checkpoint
        return twin

    def describe(self) -> str:
        return f"holds a value for {counted(self._left, 'more step')}" if self._left else "is empty or has expired"


def _equal(old: Any, new: Any) -> bool:
    """``==``, except that 1, 1.0 and True differ, and NaN equals NaN so that a loop can settle on it."""
    if type(old) is not type(new):
        return False
    if isinstance(old, dict):
        return old.keys() == new.keys() and all(_equal(old[key], new[key]) for key in old)
    if isinstance(old, list | tuple):
        return len(old) == len(new) and all(map(_equal, old, new))
    return bool(old == new) or (isinstance(old, float) and old != old and new != new)


class Changed(_Single[V]):
    """Gets a new version only when a write differs from the value. ``equal(old, new)`` can decide that."""

    needs_tick = False

    def __init__(self, typ: Any, *, equal: Callable[[V, V], bool] = _equal, guard: bool = True) -> None:
        super().__init__(typ, guard)
        self.equal = equal
        self._as_written: V = MISSING
        """A copy, without which a value that a node edits in place and returns would equal itself."""

    def update(self, values: Sequence[V]) -> bool:
        if not values:
            return False
        value = self._only(values)
        try:
            if self._as_written is not MISSING and self.equal(self._as_written, value):
                return False
            self._value, self._as_written = value, deepcopy(value)
        except (TypeError, ValueError) as error:
            raise InvalidUpdateError(
                f"{self.key!r} cannot copy and compare a {type(value).__name__} ({error}). "
                "Write plain data, or give Changed an equal= function."
            ) from error
        return True

    def checkpoint(self) -> Any:
        return self._as_written

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin = copy(self)
        twin._value, twin._as_written = deepcopy(checkpoint), checkpoint
        return twin

    def describe(self) -> str:
        return "is empty" if self._value is MISSING else "holds a value, and passes over writes that equal it"
