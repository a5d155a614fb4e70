"""Lets the ``@task`` and subgraph calls of one step share items that are not in the state.

A workflow keeps its conversation in a local variable, and each call gets or returns all of it. An item stays with the
first call that has it. When it comes again it goes to a *shared* lane, after the item that it follows, so a list that
only grows is one run, whatever else the calls carry.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from itertools import count

from stepgraph._effects import Steps
from stepgraph._storage.formats.manifests import Itemized, ItemRun, Part, is_manifest
from stepgraph._storage.item_reader import ItemReader
from stepgraph._storage.lanes import WORTH_A_PACK, Changes, Lanes, is_of_a_channel, is_shared, packs_of, shared_lane
from stepgraph._storage.reader import CheckpointReader
from stepgraph._storage.thread import StoredThread
from stepgraph.errors import StorageError

_LEAST_MEMORY = 2**20
_LEAST_SEEN = 2**12


class _Met:
    """The items that a step's calls have had. Once enough is added, whatever was not used since last time goes."""

    def __init__(self) -> None:
        self._items: dict[int, bytes] = {}
        """Those in shared lanes, by address."""
        self._addresses: dict[bytes, int] = {}
        self._used: set[int] = set()
        self._added = self._largest = 0
        self._seen: set[int] = set()
        """The hashes of the others. A collision only shares an item early."""
        self._seen_before: set[int] = set()

    def __contains__(self, item: bytes) -> bool:
        return item in self._addresses or hash(item) in self._seen or hash(item) in self._seen_before

    def match(self, items: list[bytes], at: int) -> tuple[int, int]:
        """The address and length of a run that has the items from there on. It is empty unless it is worth having."""
        address, length = self._addresses.get(items[at], -1), 0
        while at + length < len(items) and self._items.get(address + length) == items[at + length]:
            length += 1
        return address, length if sum(map(len, items[at : at + length])) >= WORTH_A_PACK else 0

    def note_shared(self, address: int, items: list[bytes]) -> None:
        """A run has been used."""
        self._largest = max(self._largest, sum(map(len, items)))
        self._used.update(range(address, address + len(items)))
        for place, item in zip(count(address), items):
            if place not in self._items:
                self._items[place], self._added = item, self._added + len(item)
                self._addresses.setdefault(item, place)
        if self._added > _LEAST_MEMORY + self._largest:
            self._items = {place: self._items[place] for place in sorted(self._used, reverse=True)}
            self._addresses = {item: place for place, item in self._items.items()}
            self._used, self._added = set(), 0

    def note_others(self, items: list[bytes]) -> None:
        """These are stored where only one call refers to them."""
        if len(self._seen) > _LEAST_SEEN + 4 * len(items):
            self._seen_before, self._seen = self._seen, set()
        self._seen.update(map(hash, items))


class Sharing:
    """Serves one step of one run, on any thread."""

    def __init__(self, thread: StoredThread, ns: str, checkpoint: str, lanes: Lanes) -> None:
        self._thread, self.ns, self._checkpoint, self._lanes = thread, ns, checkpoint, lanes
        self._met = _Met()
        self._unconfirmed: Changes = {}
        """The packs that may not be stored yet. Calls overlap and fail, so each takes along those of its lanes."""

    @cached_property
    def reader(self) -> CheckpointReader:
        """For what the calls stored in earlier runs."""
        return CheckpointReader(self._thread, self.ns, ItemReader(self._thread, _LEAST_MEMORY), skips_calls=True)

    def share(self, items: list[bytes], in_state: Container[bytes]) -> tuple[list[Part], Changes]:
        """A value's items with runs in place of those that are shared, and the packs to store no later than it."""
        with self._lanes.sharing:
            pieces = list(self._with_runs(items, in_state))
            self._met.note_others([piece for piece in pieces if isinstance(piece, bytes) and piece not in in_state])
            used = {piece.lane for piece in pieces if isinstance(piece, ItemRun)}
            return pieces, {key: data for key, data in self._unconfirmed.items() if key.split("/")[1] in used}

    def _with_runs(self, items: list[bytes], in_state: Container[bytes]) -> Iterator[Part]:
        again: list[bytes] = []  # neighbours that have been met before, and have no run yet
        lane, at = "", 0  # the lane whose end the value has reached
        while at < len(items):
            is_met = (item := items[at]) not in in_state and item in self._met
            address, length = self._met.match(items, at) if is_met else (0, 0)
            if is_met and not length:
                again.append(item)
            elif again:
                yield from self._placed(again, lane, is_followed=not length)
                again = []
            if length:
                self._met.note_shared(address, items[at : at + length])
                yield (run := self._lanes.run(address, length))
                lane = run.lane if run.start + length == self._lanes.ends[run.lane] else lane
            elif not is_met:
                yield item
                lane = lane if item in in_state else ""
            at += length or 1
        yield from self._placed(again, lane, is_followed=False)

    def _placed(self, items: list[bytes], lane: str, *, is_followed: bool) -> list[Part]:
        """Add items to that lane, or else to a new one if they are worth it.

        A short last one may be what comes after the list in its value, and would end the run. It waits to be followed.
        """
        fitting = items if is_followed or not items or len(items[-1]) >= WORTH_A_PACK else items[:-1]
        if not (fitting and (lane or sum(map(len, fitting)) >= WORTH_A_PACK)):
            return [*items]
        lane = lane or shared_lane()
        run = ItemRun(self.ns, lane, self._lanes.ends.get(lane, 0), len(fitting))
        self._unconfirmed |= packs_of(run, fitting)
        self._lanes.ends[lane] = run.start + run.length
        self._met.note_shared(self._lanes.address(self.ns, lane) + run.start, fitting)
        return [run, *items[len(fitting) :]]

    def confirm(self, keys: Iterable[str]) -> None:
        """The records with these keys are stored."""
        with self._lanes.sharing:
            for key in keys:
                self._unconfirmed.pop(key, None)

    def result(self, stored: bytes) -> Steps[bytes]:
        """The encoded result of a call that an earlier run has stored, given what its record holds."""
        if not is_manifest(stored):
            return stored
        try:
            value = yield from self.reader.resolve(self._checkpoint, stored)
            yield from self.learn(value)
        except StorageError as damage:
            self._thread.failures.append(damage)  # or a retry would make the call again
            raise
        return value.plain()

    def learn(self, value: Itemized) -> Steps[None]:
        """Take in a stored value that a call has given its caller, who may hand it to the next."""
        lanes, at = self._lanes, 0
        for part in value.parts:
            items = [part] if isinstance(part, bytes) else value.items[at : (at := at + part.length)]
            run = part if isinstance(part, ItemRun) and part.ns == self.ns else None
            if run and is_shared(run.lane) and run.lane not in lanes.ends:
                lanes.ends.setdefault(run.lane, (yield from self.reader.end_of(self._checkpoint, run.lane)))
            with lanes.sharing:
                if run and is_shared(run.lane):
                    self._met.note_shared(lanes.address(run.ns, run.lane) + run.start, items)
                elif not (run and is_of_a_channel(run.lane)):
                    self._met.note_others(items)
