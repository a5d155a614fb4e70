"""Channels that hold a list of items."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from operator import itemgetter
from typing import Any, Self, TypeVar

from stepgraph.channels import MISSING, BaseChannel
from stepgraph.errors import EmptyChannelError, InvalidUpdateError
from stepgraph.types import Overwrite
from stepgraph_channels._counts import checked, counted

V = TypeVar("V")

_POP = "__pop__"


class _Items(BaseChannel[list[V], Any, list[V]]):
    """A write that is a list adds each of its items, and an ``Overwrite`` replaces them all."""

    def __init__(self, typ: Any) -> None:
        super().__init__(typ)
        self._items: list[V] = []

    def _gather(self, kept: list[V], values: Sequence[Any]) -> list[V]:
        replacements = [value.value for value in values if isinstance(value, Overwrite)]
        if len(replacements) > 1:
            raise InvalidUpdateError(f"{self.key!r} got {len(replacements)} Overwrite values in one step; send one.")
        items = [] if replacements else list(kept)
        for value in replacements or values:
            items += value if isinstance(value, list) else [value]
        return items

    def checkpoint(self) -> Any:
        return list(self._items) or MISSING

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin = copy(self)
        twin._items = []
        if checkpoint is not MISSING:
            twin.update([list(checkpoint)])  # the options may have changed since it was stored
        return twin


class Window(_Items[V]):
    """The last ``size`` items, oldest first. It starts as an empty list."""

    needs_tick = False

    def __init__(self, typ: Any, size: int) -> None:
        super().__init__(typ)
        self.size = checked("Window's size", size)

    def update(self, values: Sequence[Any]) -> bool:
        if values:
            self._items = self._gather(self._items, values)[-self.size :]
        return bool(values)

    def get(self) -> list[V]:
        return list(self._items)

    def describe(self) -> str:
        return f"holds {len(self._items)} of at most {counted(self.size, 'item')}"


class PriorityQueue(_Items[V]):
    """Items with the lowest first, or the highest with ``reverse``. Equals keep their order. No items, no value.

    ``key`` is a dict key, an attribute name, or a function that gives an item's priority. The write
    ``{"__pop__": n}`` removes the first n items as the step found them. A node that the queue
    triggers removes the first by running.
    """

    needs_tick = False

    def __init__(self, typ: Any, *, key: str | Callable[[Any], Any] | None = None, reverse: bool = False) -> None:
        super().__init__(typ)
        if not (key is None or isinstance(key, str) or callable(key)):
            raise ValueError(f"PriorityQueue's key must be a field's name or a function, not {key!r}.")
        self.priority, self.reverse = key, reverse

    def _priority_of(self, item: Any) -> Any:
        if isinstance(self.priority, str):
            found = item.get(self.priority) if isinstance(item, Mapping) else getattr(item, self.priority, None)
        else:
            found = self.priority(item) if self.priority else item
        if found is None or found != found:
            raise InvalidUpdateError(
                f"{item!r:.80} has no priority in {self.key!r}. Give it one that is not None or NaN, or change key=."
            )
        return found

    def update(self, values: Sequence[Any]) -> bool:
        if not values:
            return False
        popped, pushes = 0, []
        for value in values:
            if not (isinstance(value, dict) and value.keys() == {_POP}):
                pushes.append(value)
            elif type(value[_POP]) is int and value[_POP] >= 0:
                popped += value[_POP]
            else:
                raise InvalidUpdateError(f"{_POP} for {self.key!r} takes a number of items, not {value[_POP]!r:.80}.")
        ranked = [(self._priority_of(item), item) for item in self._gather(self._items[popped:], pushes)]
        try:
            ranked.sort(key=itemgetter(0), reverse=self.reverse)
        except TypeError as error:
            raise InvalidUpdateError(
                f"The items of {self.key!r} cannot be ordered ({error}). Give the queue a key= that can be compared."
            ) from None
        self._items = [item for _, item in ranked]
        return True

    def consume(self) -> bool:
        had, self._items = bool(self._items), self._items[1:]
        return had

    def get(self) -> list[V]:
        if not self._items:
            raise EmptyChannelError(self.key)
        return list(self._items)

    def is_available(self) -> bool:
        return bool(self._items)

    def describe(self) -> str:
        return f"has {counted(len(self._items), 'item')} queued"
