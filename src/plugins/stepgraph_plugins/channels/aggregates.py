"""Channels that fold their writes into one value."""

from __future__ import annotations

import collections.abc
import operator as op
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, get_origin

from stepgraph import Reducer, hookimpl
from stepgraph.channels.base import MISSING, BaseChannel
from stepgraph.errors import EmptyChannelError, InvalidUpdateError, StepgraphWarning
from stepgraph.types import Overwrite

V = TypeVar("V")

_CONCRETE: dict[Any, type] = {
    collections.abc.Sequence: list,
    collections.abc.MutableSequence: list,
    collections.abc.Set: set,
    collections.abc.MutableSet: set,
    collections.abc.Mapping: dict,
    collections.abc.MutableMapping: dict,
}
# Zero or an empty set would swallow every write to these.
_NO_ZERO = (min, max, op.mul, op.imul, op.and_, op.iand)
# These never edit the current value, so a snapshot can share it.
_PURE = (min, max, op.add, op.concat, op.mul, op.or_, op.and_, op.xor, op.sub)
_MARK = "__overwrite__"


def _replacement(write: Any) -> Any:
    """The value that an Overwrite, or its JSON form, carries; else MISSING."""
    if isinstance(write, Overwrite):
        return write.value
    if isinstance(write, dict):
        if len(write) == 1 and _MARK in write:
            return write[_MARK]
        if len(write) == 2 and "value" in write and isinstance(write.get("type"), str) and write["type"] == _MARK:
            return write["value"]
    return MISSING


def _is_add_messages(operator: object) -> bool:
    return operator is getattr(sys.modules.get("stepgraph.graph.message"), "add_messages", MISSING)


class BinaryOperatorAggregate(BaseChannel[V, Any, V]):
    """Applies ``operator(current, write)`` once for each write.

    It starts from a ``Reducer``'s ``initial``, else from ``typ()`` where that works, else from
    its first write.
    """

    needs_tick = False
    snapshot_is_value = True
    value: V

    def __init__(self, typ: Any, operator: Callable[[Any, Any], Any]) -> None:
        super().__init__(typ)
        self.operator = operator
        self._pure = operator in _PURE
        self.value = self._initial()
        # On a class of users', an operator is their code.
        self._inert = (self._pure and type(self.value).__module__ == "builtins") or _is_add_messages(operator)

    def _initial(self) -> Any:
        if isinstance(self.operator, Reducer):
            return self.operator.initial() if self.operator.initial else MISSING
        if self.operator in _NO_ZERO:
            return MISSING
        kind = get_origin(self.typ) or self.typ
        try:
            return _CONCRETE.get(kind, kind)()
        except Exception:
            return MISSING

    def _adopt(self, value: Any) -> None:
        """Take a value that someone else holds too, out of reach of an in-place operator."""
        self.value = value
        self.value = self.checkpoint()

    def _fold(self, values: Sequence[Any]) -> None:
        if self.value is MISSING:
            self._adopt(values[0])
            values = values[1:]
        value: Any = self.value
        operator = self.operator
        if operator is op.add and type(value) is list and len(values) > 1 and {*map(type, values)} == {list}:
            # Adding one at a time would copy the growing list for every task of a fan-out.
            value, operator = list(value), op.iadd
        for write in values:
            value = operator(value, write)
        self.value = value

    def update(self, values: Sequence[Any]) -> bool:
        if not values:
            return False
        replacements = [value for value in map(_replacement, values) if value is not MISSING]
        if len(replacements) > 1:
            raise InvalidUpdateError(f"{self.key!r} got {len(replacements)} Overwrite values in one step; send one.")
        if replacements:
            self._adopt(replacements[0])
        else:
            self._fold(values)
        return True

    def get(self) -> V:
        if self.value is MISSING:
            raise EmptyChannelError(self.key)
        return self.value

    def is_available(self) -> bool:
        return self.value is not MISSING

    def checkpoint(self) -> Any:
        return self.value if self._pure else super().checkpoint()

    def copy(self) -> Self:
        return self.from_checkpoint(self.value)

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin = self._taking(checkpoint)
        # An inert one's update makes a new value, and leaves the snapshot alone.
        if checkpoint is MISSING or not (type(self) is BinaryOperatorAggregate and self._inert):
            twin._adopt(self._initial() if checkpoint is MISSING else checkpoint)
        return twin

    def _taking(self, snapshot: Any) -> Self:
        """A twin that has this very object as its value, and may edit it."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin.typ, twin.key, twin.value = self.typ, self.key, snapshot
        return twin


class DeltaChannel(BinaryOperatorAggregate[V]):
    """Applies ``reducer(current, writes)`` once a step, to all of that step's writes.

    Every channel is stored as its changes, and the store decides when a full copy pays, so
    setting ``snapshot_frequency`` only warns. LangChain messages that are written to it get ids.
    """

    def __init__(
        self, reducer: Callable[[Any, Sequence[Any]], Any], typ: Any = None, *, snapshot_frequency: int = 100
    ) -> None:
        if snapshot_frequency < 1:
            raise ValueError(f"snapshot_frequency must be at least 1, not {snapshot_frequency}.")
        if snapshot_frequency != 100:
            message = "snapshot_frequency has no effect: the store decides when a full copy pays. Leave it out."
            warnings.warn(message, StepgraphWarning, stacklevel=2)
        super().__init__(typ, reducer)
        self.reducer = reducer

    def _initial(self) -> Any:
        value = super()._initial()
        return [] if value is MISSING and self.typ is None else value

    def update(self, values: Sequence[Any]) -> bool:
        message = getattr(sys.modules.get("langchain_core.messages.base"), "BaseMessage", None)
        if message is None:
            return super().update(values)
        ready = [_give_ids(write if (new := _replacement(write)) is MISSING else new, message) for write in values]
        changed = super().update(values)
        if not all(ready) and isinstance(self.value, list) and self.value and isinstance(self.value[-1], message):
            _give_ids(self.value, message)  # the reducer has made messages out of plain data
        return changed

    def _fold(self, values: Sequence[Any]) -> None:
        self.value = self.reducer(None if self.value is MISSING else self.value, list(values))


def _give_ids(write: Any, message: Any) -> bool:
    """Give an id to each message that lacks one, in place, so that every holder sees it. True if all are messages."""
    items = write if isinstance(write, list) else [write]
    kinds = set(map(type, items))
    messages = {kind for kind in kinds if issubclass(kind, message)}  # isinstance is slow on pydantic classes
    if messages and (lacking := [item for item in items if type(item) in messages and item.id is None]):
        from stepgraph.graph.message import add_messages

        add_messages([], lacking)  # whose ids are the same for each reader of a paused thread
    return kinds == messages


@hookimpl
def stepgraph_channels() -> dict[str, type]:
    return {"BinaryOperatorAggregate": BinaryOperatorAggregate, "DeltaChannel": DeltaChannel}
