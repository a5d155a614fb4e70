"""A whole state in encoded form, and how records add up to one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import attrs

from stepgraph._storage.formats import deltas
from stepgraph._storage.formats.manifests import Resolved, stored_form
from stepgraph._storage.formats.records import CheckpointRecord


@attrs.define
class EncodedState:
    """The channels' snapshots as bytes, with their versions. A large one is a manifest until it is ``Joined``."""

    values: dict[str, bytes] = attrs.Factory(dict)
    versions: dict[str, int] = attrs.Factory(dict)
    seen: dict[str, dict[str, int]] = attrs.Factory(dict)
    lanes: dict[str, int] = attrs.Factory(dict)
    weight: int = 0
    """The bytes of the delta records that a reader needs to get here."""
    kinds: dict[str, str] = attrs.Factory(dict)

    def size(self) -> int:
        """Roughly what a full record of this state would take."""
        return sum(map(len, self.values.values())) + 24 * (len(self.versions) + len(self.seen))

    def with_values(self, values: dict[str, bytes]) -> EncodedState:
        """The same, with these values in place of its own."""
        return EncodedState(values, self.versions, self.seen, self.lanes, self.weight, self.kinds)

    def joined(self) -> EncodedState:
        """The same, with the plain encoding in place of each manifest that is ``Resolved``."""
        plain = {name: data.stored.joined() for name, data in self.values.items() if type(data) is Resolved}
        return self.with_values(self.values | plain)

    def after(self, records: Iterable[CheckpointRecord]) -> EncodedState:
        """The state once these records, oldest first, are applied. Raises ValueError if they do not fit."""
        state = EncodedState(dict(self.values), dict(self.versions), dict(self.seen), dict(self.lanes), self.weight)
        state.kinds.update(self.kinds)
        chains: dict[str, list[deltas.Delta]] = {}
        for record in records:
            state.versions.update(record.versions)
            state.seen.update(record.seen)
            state.lanes.update(record.lanes)
            state.kinds.update(record.kinds)
            for name, value in record.values.items():
                if isinstance(value, list):
                    if name not in state.values:
                        raise ValueError(f"a delta for {name!r} has no value before it")
                    chains.setdefault(name, []).append(value)
                    continue
                chains.pop(name, None)
                if value is None:
                    state.values.pop(name, None)
                elif isinstance(value, bytes):
                    state.values[name] = value
                else:
                    raise ValueError(f"the value of {name!r} is not bytes")
        for name, chain in chains.items():
            state.values[name] = deltas.apply(stored_form(state.values[name]), chain)
        return state

    def in_full(self, record: CheckpointRecord, *, orphaned: bool = False) -> CheckpointRecord:
        """The record as one that needs no ancestor. An ``orphaned`` one no longer names any."""
        if orphaned:
            record = attrs.evolve(record, parent=None, result=None)
        values: dict[str, Any] = {name: stored_form(data) for name, data in self.values.items()}
        kinds = {name: kind for name, kind in self.kinds.items() if kind}
        return attrs.evolve(
            record, depth=0, values=values, versions=self.versions, seen=self.seen, lanes=self.lanes, kinds=kinds
        )
