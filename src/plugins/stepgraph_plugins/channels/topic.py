"""A channel that collects its writes in a list."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import GenericAlias
from typing import Any, Self, TypeVar, Union

from stepgraph import hookimpl
from stepgraph.channels.base import MISSING, BaseChannel
from stepgraph.errors import EmptyChannelError, InvalidUpdateError
from stepgraph_plugins.channels._snapshots import items_in

V = TypeVar("V")


class Topic(BaseChannel[Sequence[V], V | list[V], list[V]]):
    """The last step's writes in order, or with ``accumulate=True`` every step's.

    A write that is a list adds each of its items. With ``unique=True``, an item replaces the
    earlier one that has its ``id`` (a key or an attribute); items with no id are all kept.
    """

    snapshot_is_value = True
    _inert = True

    def __init__(self, typ: Any, accumulate: bool = False, *, unique: bool = False) -> None:
        super().__init__(typ)
        self.accumulate = accumulate
        self.unique = unique
        self.values: list[V] = []
        self._places: dict[Any, int] = {}

    @property
    def ValueType(self) -> Any:
        return GenericAlias(list, self.typ)

    @property
    def UpdateType(self) -> Any:
        return Union[self.typ, self.ValueType]  # noqa: UP007  # typ may be a forward reference

    def update(self, values: Sequence[V | list[V]]) -> bool:
        items: list[V] = []
        for value in values:
            if isinstance(value, list):
                items += value
            else:
                items.append(value)
        return self._add(items)

    def _add(self, items: list[V]) -> bool:
        ids = [self._id(item) for item in items] if self.unique else []
        cleared = bool(self.values) and not self.accumulate
        if cleared:
            self.values, self._places = [], {}
        if not self.unique:
            self.values += items
        for identity, item in zip(ids, items, strict=False):
            place = len(self.values) if identity is None else self._places.setdefault(identity, len(self.values))
            self.values[place : place + 1] = [item]
        return cleared or bool(items)

    def _id(self, item: V) -> Any:
        identity = item.get("id") if isinstance(item, Mapping) else getattr(item, "id", None)
        try:
            hash(identity)
        except TypeError:
            raise InvalidUpdateError(
                f"An item for {self.key!r} has an id that is not hashable: {identity!r}."
            ) from None
        return identity

    def get(self) -> Sequence[V]:
        if not self.values:
            raise EmptyChannelError(self.key)
        return list(self.values)

    def is_available(self) -> bool:
        return bool(self.values)

    def checkpoint(self) -> Any:
        return list(self.values) if self.values else MISSING

    def copy(self) -> Self:
        return self.from_checkpoint(self.checkpoint())

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), values=[], _places={})
        twin.typ, twin.key = self.typ, self.key
        if isinstance(checkpoint, dict):  # which another channel stored
            raise TypeError("expected a list, not a dict")
        if checkpoint is not MISSING:
            twin._add(list(items_in(checkpoint)))
        return twin

    def describe(self) -> str:
        return f"holds {len(self.values)} item{'' if len(self.values) == 1 else 's'}"


@hookimpl
def stepgraph_channels() -> dict[str, type]:
    return {"Topic": Topic}
