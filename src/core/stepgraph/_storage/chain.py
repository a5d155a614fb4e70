"""Turns each checkpoint into a record of how it differs from the one before, or now and then into a full one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats import deltas
from stepgraph._storage.formats.compression import SMALLEST
from stepgraph._storage.formats.deltas import SMALL
from stepgraph._storage.formats.frames import frame, frame_body
from stepgraph._storage.formats.manifests import Resolved
from stepgraph._storage.formats.records import CheckpointRecord
from stepgraph._storage.item_writer import ItemWriter
from stepgraph._storage.lanes import Changes
from stepgraph._storage.sharing import Sharing
from stepgraph._storage.values.packing import pack
from stepgraph._storage.values.remembered import Frozen

_FLOOR, _FLOOR_BESIDE_ITEMS = 16_384, 2048
"""Deltas may always add up to this many bytes before a full record is due.

Beside large values, more full records add little to the work of a step, and a reader goes through far fewer deltas.
"""
_SMALL_RECORD = 1024
_SMALLEST_BESIDE_ITEMS = 160
"""Where there are large values, compressing one more short record is little of the work."""


class Chain:
    """The records that one run adds after the ``stored`` state. New items follow ``lanes``.

    ``outer`` has the items of the graphs around this one.
    """

    def __init__(
        self, ns: str, stored: EncodedState | None, lanes: Mapping[str, int], outer: ItemWriter | None
    ) -> None:
        self._ns = ns
        self.state = stored.after(()) if stored else EncodedState()
        """The state at the latest record, as records have it."""
        large = {name: data.stored for name, data in self.state.values.items() if isinstance(data, Resolved)}
        self.state.values.update({name: value.manifest for name, value in large.items()})
        self.items = ItemWriter(ns, outer, large)
        self.framed: tuple[bytes, CheckpointRecord] | None = None
        """The bytes of the latest record beside it, if it is small and decoding them would give just the same."""
        self.starts_anew = False
        """Whether the next record is to replace all that the stored ones say."""
        self._lanes = {lane: count for lane, count in lanes.items() if count != self.state.lanes.get(lane)}
        self._kinds: dict[str, str] = {}
        self._allowance = _FLOOR_BESIDE_ITEMS

    def declare(self, kinds: Mapping[str, str]) -> None:
        """Have the next record say which classes these channels have, where that is news."""
        known = self._kinds if self.starts_anew else self.state.kinds
        self._kinds |= {name: kind for name, kind in kinds.items() if known.get(name, "") != kind}

    def start_anew(self, kinds: Mapping[str, str]) -> None:
        """Have the next record be a full one, with only these classes and the versions that it is given."""
        self._kinds, self.starts_anew = dict(kinds), True

    def itemize(self, values: dict[str, Any], packs: Changes, sharing: Sharing | None) -> None:
        """Put manifests in place of the large ones among the changed ``values``, and their new items in ``packs``."""
        before = self.state.lanes
        counts = before | self._lanes
        self.items.tidy()
        for name in sorted(values, key=lambda name: name.startswith("__")):  # input and Sends refer to the state
            if type(value := values[name]) is Frozen:
                values[name] = self.items.store(name, value, counts, packs, sharing)
            else:
                self.items.forget(name)
        self._lanes = dict(counts.items() - before.items())

    def add(self, key: str, record: CheckpointRecord, values: Mapping[str, bytes | Frozen | None]) -> bytes:
        """Complete a record with the changed ``values``, which are bytes or None by now. Returns what to store."""
        state = self.state
        for name, new in values.items():
            if new == (old := state.values.get(name)):
                continue
            if new is None:
                record.values[name] = None
                del state.values[name]
            else:
                assert type(new) is bytes
                record.values[name] = new if old is None or len(new) < SMALL else deltas.diff(old, new)
                state.values[name] = new
        if self.starts_anew:
            state.versions, state.seen, state.kinds = {}, {}, {}
        state.versions |= record.versions
        state.seen |= record.seen
        if self._lanes:
            record.lanes, self._lanes = self._lanes, {}
            state.lanes |= record.lanes
        if self._kinds:
            record.kinds, self._kinds = self._kinds, {}
            state.kinds |= record.kinds
        body = pack(record.fields())
        data = frame_body(self._ns, key, body, _SMALLEST_BESIDE_ITEMS if self.items.values else SMALLEST)
        self.framed = (data, record) if len(body) < _SMALL_RECORD else None
        weight = state.weight = state.weight + len(data) if record.depth else 0
        if weight > self._allowance or self.starts_anew:
            # A full record is due once the deltas far outweigh it. A fixed period would be quadratic.
            self._allowance = (_FLOOR_BESIDE_ITEMS if self.items.values else _FLOOR) + 4 * state.size()
            if weight > self._allowance or self.starts_anew:
                record.depth, state.weight, self.starts_anew, self.framed = 0, 0, False, None
                return frame(self._ns, key, state.in_full(record))
        return data

    def amend(self, key: str, record: CheckpointRecord) -> bytes:
        """Have the latest record say that writes are stored beside it. Returns what to store in its place."""
        record.amended, self.framed = True, None
        return frame(self._ns, key, record if record.depth else self.state.in_full(record))
