"""Gives new items their numbers, and turns frozen values into manifests.

Each channel's items are numbered in a lane of their own, so a list that only grows is one run however
long it gets. ``tails.py`` sees to that for a list inside another value. An item that is stored already,
here or in a graph around this one, is only referred to.
"""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from itertools import compress, count, filterfalse, repeat
from typing import Any

from stepgraph._storage.abridging import Piece, Stretch, between_runs_of, despite_repeats, sharing_limit, with_runs_of
from stepgraph._storage.formats.manifests import Itemized, ItemRun, Part, manifest_of
from stepgraph._storage.lanes import WORTH_A_PACK, Changes, Lanes, lane_of, new_lane, packs_of
from stepgraph._storage.sharing import Sharing
from stepgraph._storage.tails import by_lane
from stepgraph._storage.values.packing import long_list_length
from stepgraph._storage.values.pieces import matches, matches_of_last
from stepgraph._storage.values.remembered import Frozen
from stepgraph.constants import START, TASKS

_PASSING = (START, TASKS)
"""These channels hold a value for one step. The items that they bring go on to other channels."""
_WORTH_A_RUN = 8192
"""Fewer bytes that came by a passing channel are stored a second time, to keep their lane in one run."""
_WORTH_A_READ = 4096
"""A call's record holds fewer bytes of its result. A resume reads all such records, and the rest only as needed."""
_FEW = 16
_LEAST_MEMORY = 2**20


class ItemWriter:
    """Serves one run. ``outer`` is that of the run whose stored items this one may refer to."""

    owed: Mapping[str, bytes | None] = {}
    """The packs of shared lanes that must be stored no later than the next checkpoint."""
    _borrowed: Sequence[Itemized] = ()
    """The runs of its input that are in shared lanes. An item may be in one twice, so looking each up splits it."""

    def __init__(self, ns: str, outer: ItemWriter | None, values: Mapping[str, Itemized]) -> None:
        self.ns, self.outer = ns, outer
        self.lanes: Lanes = outer.lanes if outer else Lanes()
        self.values = dict(values)
        """The large channels at the latest sealed checkpoint."""
        self._addresses: dict[bytes, int] | None = None
        self._added = 0

    def addresses(self) -> dict[bytes, int]:
        """Where the items that it knows of are, by their bytes."""
        if self._addresses is None:
            known = dict(self.outer.addresses()) if self.outer else {}
            for name in sorted(self.values, key=lambda name: name not in _PASSING):
                value, at = self.values[name], 0
                for run in value.parts:
                    if isinstance(run, ItemRun):
                        first = self.lanes.address(run.ns, run.lane) + run.start
                        known.update(zip(value.items[at : (at := at + run.length)], count(first)))
            self._addresses, self._added = known, 0
        return self._addresses

    def earlier(self, channel: str, write: Any) -> list[bytes]:
        """The items of which the long texts in a write may be edits: its channel's or, for an input, any channel's."""
        found: list[bytes] = []
        few = _FEW + (2 * len(write) if type(write) is list else 0)
        writer: ItemWriter | None = self
        while writer and not found:
            for value in list(writer.values.values()) if channel == START else (writer.values.get(channel),):
                # A few elements for a long list are there to be appended, and comparing them is wasted.
                if value and not few < _list_length(value.parts[0]) <= len(value.items):
                    found += value.items
            writer = writer.outer
        return found

    def held(self) -> list[list[bytes]]:
        """The items of each large key of the state, here and in the graphs around this one."""
        own = [value.items for name, value in list(self.values.items()) if name not in _PASSING]
        return own + self.outer.held() if self.outer else own

    def forget(self, channel: str) -> None:
        """The channel is no longer a large one. Its items stay known for the step that follows."""
        if channel in self.values:
            self.addresses()
            del self.values[channel]

    def tidy(self) -> None:
        """Let go of items that the state no longer has, once they outweigh it."""
        if self._added > _LEAST_MEMORY and self._added > sum(value.size for value in self.values.values()):
            self._addresses = None

    def store(
        self, channel: str, value: Frozen, counts: MutableMapping[str, int], changes: Changes, sharing: Sharing | None
    ) -> bytes:
        """The manifest of a channel's new value. Its new items go in ``changes``, and ``counts`` has each lane's.

        A subgraph's first value for a channel may use the items that its caller is ``sharing``. See ``owed``.
        """
        known, pieces, placed = self.addresses(), self._abridged(value.items, channel), dict[bytes, int]()
        size = sum(map(len, new := _unknown(pieces, known)))
        if sharing and size >= WORTH_A_PACK and channel not in self.values:
            pieces = self._borrow(value.items, sharing)
            size = sum(map(len, new := _unknown(pieces, known)))
        if len(value.items) > _FEW and channel not in _PASSING:
            old = self._replaced(channel)  # without one, each call of a subgraph would store the repeats of its input
            limit = sharing_limit(self.values.get(channel))
            if (old or not self.outer) and (stores := despite_repeats(old, value.items, pieces, known, limit)):
                pieces, new = self._stored_in_turn(pieces, stores, lane_of(channel), counts, changes), []
        if new and (channel not in _PASSING or size >= WORTH_A_PACK):
            lanes = by_lane(self._replaced(channel), value.items, new, lane_of(channel), counts, self._lane_with)
            for lane, some in lanes.items():
                placed |= (added := self.lanes.place(some, self.ns, lane, counts.get(lane, 0), changes))
                counts[lane] = counts.get(lane, 0) + len(added)
            if channel not in _PASSING or size >= _WORTH_A_RUN:
                known.update(placed)
            self._added += size
        parts, loose = self._parts(value.head, pieces, placed)
        stored = value.items[:] if loose else value.items
        for place in reversed(loose):  # which are few, as more would have been worth a pack
            del stored[place]
        self.values[channel] = Itemized(manifest := manifest_of(parts, self.ns), parts, stored, value.weight)
        return manifest

    def _lane_with(self, item: bytes) -> str:
        """The name of the lane that has an item, in whichever namespace, or ""."""
        address = self.addresses().get(item)
        return self.lanes.run(address, 1).lane if address else ""

    def _stored_in_turn(
        self, pieces: Sequence[Piece], stores: list[bool], lane: str, counts: MutableMapping[str, int], changes: Changes
    ) -> list[Piece]:
        """Add those of the last pieces to a lane for which ``stores`` is true, and put runs in their place."""
        result, first, stored = [*pieces], counts.get(lane, 0), list[Any]()
        for place in compress(range(len(pieces) - len(stores), len(pieces)), stores):
            result[place] = ItemRun(self.ns, lane, first + len(stored), 1)
            stored.append(pieces[place])
        changes.update(packs_of(ItemRun(self.ns, lane, first, len(stored)), stored))
        self.addresses().update(zip(stored, count(self.lanes.address(self.ns, lane) + first)))
        counts[lane], self._added = first + len(stored), self._added + sum(map(len, stored))
        return result

    def _borrow(self, items: list[bytes], sharing: Sharing) -> Sequence[Piece]:
        known, borrowed, at = self.addresses(), [*self._borrowed], 0
        pieces, packs = sharing.share(items, known)
        for piece in pieces:
            if isinstance(piece, ItemRun):
                some = items[at : at + piece.length]
                known.update(zip(some, count(self.lanes.address(piece.ns, piece.lane) + piece.start)))
                borrowed.append(Itemized(b"", [piece], some, 0))
            at += piece.length if isinstance(piece, ItemRun) else 1
        self._borrowed, self.owed = borrowed, {**self.owed, **packs}
        return pieces

    def refer(self, values: Sequence[tuple[str, Frozen]], changes: Changes | None) -> list[bytes]:
        """The stored forms of one task's large writes. Any thread may call this, so it adds to no lane.

        New items stay in the task's record. Only where they repeat, as in many Sends, do they get a private lane,
        whose packs go in ``changes``.
        """
        if len(values) == 1 and (manifest := self._manifest_of_own(*values[0])):
            return [manifest]
        known, abridged, new, placed = self.addresses(), [], [], {}
        for name, value in values:
            abridged.append(pieces := self._abridged(value.items, name))
            new += _unknown(pieces, known)
        if changes is not None and len(new) > 1 and sum(map(len, new)) - sum(map(len, set(new))) > _WORTH_A_RUN:
            placed = self.lanes.place(new, self.ns, new_lane(), 0, changes)
        stored = []
        for (_, value), pieces in zip(values, abridged, strict=True):
            parts, _ = self._parts(value.head, pieces, placed)
            stored.append(parts[0] if len(parts) == 1 and isinstance(parts[0], bytes) else manifest_of(parts, self.ns))
        return stored

    def _manifest_of_own(self, channel: str, value: Frozen) -> bytes | None:
        """The channel's manifest, if the write is its value. One to a key with no reducer has just become that."""
        own = self.values.get(channel)
        is_same = own and own.items == value.items and own.parts[:1] == [value.head]
        return own.manifest if own and is_same and sum(map(isinstance, own.parts, repeat(bytes))) == 1 else None

    def refer_result(self, value: Frozen, sharing: Sharing, changes: Changes) -> bytes:
        """``refer``, for the result of a ``@task`` call."""
        known = self.addresses()
        if sum(map(len, _unknown(value.items, known))) < WORTH_A_PACK:
            return self.refer([("", value)], None)[0]
        pieces, packs = sharing.share(value.items, known)
        changes.update(packs)
        if sum(map(len, _unknown(pieces, known))) >= _WORTH_A_READ:
            pieces = sharing.set_aside(pieces, known, changes)
        # Kept apart, the items that stay in the record are recognised when a later run passes them on.
        return manifest_of(self._parts(value.head, pieces, {}, apart=True)[0], self.ns)

    def refer_within(self, data: bytes) -> bytes:
        """The stored form of a value that is encoded already: a manifest, if it holds much of the state's items.

        Any thread may call this.
        """
        if len(data) < WORTH_A_PACK:
            return data
        pieces, at, held = list[bytes](), 0, list[tuple[int, bytes]]()
        for value in list(self.values.values()):
            held += *matches(data, value.items), *matches_of_last(data, value.items)
        for found, item in sorted(held):
            if found >= at:  # both searches, or two channels, may have the same
                pieces += (data[at:found], item) if found > at else (item,)
                at = found + len(item)
        manifest = manifest_of(self._parts(b"", [*pieces, data[at:]], {})[0], self.ns)
        return manifest if len(manifest) + WORTH_A_PACK // 2 < len(data) else data

    def _abridged(self, items: list[bytes], channel: str) -> Sequence[Piece]:
        """The items, with runs in place of those that are known to be stored without looking each one up."""
        if len(items) <= _FEW // 2:
            return items
        if channel == START and self.outer:
            return with_runs_of(list(self.outer.values.values()), items)
        if self._borrowed and channel not in self.values:
            return with_runs_of(self._borrowed, items)
        return between_runs_of(old, items) if (old := self._replaced(channel)) else items

    def _replaced(self, channel: str) -> Itemized | None:
        """The channel's stored value, here or in the nearest graph around this one."""
        writer = self
        while channel not in writer.values and writer.outer:
            writer = writer.outer
        return writer.values.get(channel)

    def _parts(
        self, head: bytes, pieces: Sequence[Any], placed: Mapping[bytes, int], *, apart: bool = False
    ) -> tuple[list[Part], list[int]]:
        """``head``, then runs for the items that have addresses, and plain bytes for the others; and their places."""
        known, lanes = self.addresses(), self.lanes
        parts: list[Part] = []
        plain, loose = [head] if head else [], []
        start = stop = at = 0
        for piece in pieces:
            if type(piece) is ItemRun:
                address, length = lanes.address(piece.ns, piece.lane) + piece.start, piece.length
            elif type(piece) is Stretch:
                parts += lanes.run(start, stop - start), *piece.runs
                at, stop = at + piece.length, 0
                continue
            else:
                address, length = known.get(piece) or placed.get(piece, -1), 1
            if address != stop:
                if stop:
                    parts.append(lanes.run(start, stop - start))
                if address < 0:
                    plain.append(piece)
                    loose.append(at)
                    at, stop = at + 1, 0
                    continue
                if plain:
                    parts += plain if apart else [b"".join(plain)]
                    plain = []
                start = address
            at, stop = at + length, address + length
        if stop:
            parts.append(lanes.run(start, stop - start))
        elif plain:
            parts += plain if apart else [b"".join(plain)]
        return parts, loose


def _unknown(pieces: Sequence[Any], known: Mapping[bytes, int]) -> list[bytes]:
    return [piece for piece in filterfalse(known.__contains__, pieces) if isinstance(piece, bytes)]


def _list_length(start: Part) -> int:
    """Of the value that begins with this part, or 0 if that is no long list."""
    return long_list_length(start) if isinstance(start, bytes) else 0
