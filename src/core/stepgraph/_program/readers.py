"""Builds the input of a node or a router from channels and managed values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from stepgraph._kernel.state import GraphState, Write
from stepgraph._types.managed import is_managed

_WIDE = 24
"""From this many keys up, it pays to ask only the channels that have changed."""


class Reading(NamedTuple):
    """What a reader of many keys last read. Never edited, as parallel tasks share it."""

    clock: int
    values: dict[str, Any]
    fresh: set[str]
    """The channels that make a new object for each ``get``, which each task must have to itself."""


class Position(Protocol):
    """Where a run stands."""

    state: GraphState
    step: int
    stop: int
    readings: dict[Reader, Reading]
    """Kept for the run by its readers."""


class Reader:
    """One choice of keys, and the class, if any, that they are handed over in."""

    __slots__ = ("keys", "managed", "mapper", "single", "wide")

    def __init__(
        self, names: str | Sequence[str], specs: Mapping[str, Any], mapper: Callable[[Any], Any] | None = None
    ) -> None:
        self.single = names if isinstance(names, str) else None
        listed = [names] if isinstance(names, str) else names
        self.managed = {name: specs[name] for name in listed if is_managed(specs[name])}
        self.keys = dict.fromkeys(name for name in listed if name not in self.managed)
        self.mapper = mapper
        self.wide = len(self.keys) >= _WIDE

    def read(self, run: Position, writes: Sequence[Write] | None = None) -> Any:
        """The state as the step began or, with ``writes``, as those alone would leave it."""
        values: Any
        if self.wide:
            values = self._read_wide(run, writes)
        else:
            values = run.state.read(self.keys) if writes is None else run.state.preview(self.keys, writes)
        if self.managed:
            values.update({name: manager.get(run) for name, manager in self.managed.items()})
        if self.single is not None:
            values = values.get(self.single)
        return values if self.mapper is None else self.mapper(values)

    def _read_wide(self, run: Position, writes: Sequence[Write] | None) -> dict[str, Any]:
        state, last = run.state, run.readings.get(self)
        if last is None or last.clock != state.clock:
            last = self._catch_up(state, last)
            run.readings[self] = last
        touched = last.fresh
        if writes is not None:
            touched = touched | (self.keys.keys() & [*state.live, *(name for name, _ in writes)])
        if not touched:
            return last.values.copy()
        again = state.read(touched) if writes is None else state.preview(touched, writes)
        return self._merged(last.values, touched, again)

    def _catch_up(self, state: GraphState, last: Reading | None) -> Reading:
        if last and last.clock == state.clock - 1:
            stale, before, fresh = self.keys.keys() & state.changed.keys(), last.values, last.fresh
        else:
            stale, before, fresh = set(self.keys), {}, set()
        values, twice = state.read(stale), state.read(stale)
        fresh = fresh | {name for name, value in values.items() if value is not twice.get(name)}
        return Reading(state.clock, self._merged(before, stale, values), fresh)

    def _merged(self, values: dict[str, Any], asked: set[str], answers: dict[str, Any]) -> dict[str, Any]:
        """``values`` with the keys that were asked again replaced or removed, in the schema's order."""
        merged = values | answers
        if len(merged) != len(values):
            merged = {name: merged[name] for name in self.keys if name in merged}
        if len(answers) != len(asked):
            for name in asked - answers.keys():
                merged.pop(name, None)
        return merged
