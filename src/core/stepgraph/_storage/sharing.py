"""Lets the ``@task`` and subgraph calls of one step share items that are not in the state.

A workflow keeps its conversation in a local variable, and each call gets or returns all of it. An item stays with the
first call that has it. When it comes again it goes to a *shared* lane, after the item that it follows, so a list that
only grows is one run, whatever else the calls carry.

The rest of a large result goes to the step's lane of *results*, so that the step's records can be read without it.

A run that stops in the step *marks* the end of each such lane with an empty pack, and a resume adds only to a lane that
ends so. Any other last pack may have had a successor that is lost, whose numbers some record still refers to.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from itertools import groupby
from threading import RLock
from typing import Any, TypeGuard

from stepgraph._effects import Steps
from stepgraph._storage.formats.frames import frame
from stepgraph._storage.formats.manifests import Itemized, ItemRun, Part, Resolved
from stepgraph._storage.formats.records import PackRecord, pack_key
from stepgraph._storage.item_reader import ItemReader
from stepgraph._storage.lanes import RESULTS, SHARED, WORTH_A_PACK, Changes, Lanes, is_of_a_step, new_lane, packs_of
from stepgraph._storage.met import MetItems
from stepgraph._storage.reader import CheckpointReader
from stepgraph._storage.thread import StoredThread
from stepgraph.errors import StorageError

_SPARE = 2**20


class Sharing:
    """Serves one step of one run, on any thread."""

    def __init__(self, thread: StoredThread, ns: str, checkpoint: str, lanes: Lanes) -> None:
        self._thread, self.ns, self._checkpoint, self._lanes = thread, ns, checkpoint, lanes
        self._lock = RLock()  # the garbage collector may close a subgraph's stream at any moment, which calls ``learn``
        self._met, self._results = MetItems(), ""
        self._ends: dict[str, int | None] = {}
        """The next free number of each lane, or None if nothing may be added."""
        self._lengthened: set[str] = set()
        self._unmarking: Changes = {}
        """Drops the mark of the lane of results. That of a shared lane is replaced by its next pack."""
        self._unconfirmed: Changes = {}
        """The packs that may not be stored yet. Calls overlap and fail, so each takes along those of its lanes."""

    @cached_property
    def reader(self) -> CheckpointReader:
        """For what the calls stored in earlier runs."""
        return CheckpointReader(self._thread, self.ns, ItemReader(self._thread, _SPARE), skips_calls=True)

    def share(self, items: list[bytes], in_state: Container[bytes]) -> tuple[list[Part], Changes]:
        """A value's items with runs in place of those that are shared, and the packs to store no later than it."""
        with self._lock:
            met = self._met.which(items)
            self._met.note(items)
            if not met:
                return [*items], {}
            pieces = list(self._with_runs(items, met, in_state))
            used = {piece.lane for piece in pieces if isinstance(piece, ItemRun)}
            return pieces, {key: data for key, data in self._unconfirmed.items() if key.split("/")[1] in used}

    def _with_runs(self, items: list[bytes], met: set[int], in_state: Container[bytes]) -> Iterator[Part]:
        again: list[bytes] = []  # neighbours that have been met before, and have no run yet
        lane, at = "", 0  # the lane whose end the value has reached
        while at < len(items):
            is_met = hash(item := items[at]) in met and item not in in_state
            address, length = self._met.match(items, at) if is_met else (0, 0)
            if is_met and not length:
                again.append(item)
            elif again:
                yield from self._shared(again, lane, is_followed=not length)
                again = []
            if length:
                self._met.note_run(address, items[at : at + length])
                yield (run := self._lanes.run(address, length))
                lane = run.lane if run.start + length == self._ends[run.lane] else lane
            elif not is_met:
                yield item
                lane = lane if lane and item in in_state else ""
            at += length or 1
        yield from self._shared(again, lane, is_followed=False)

    def _shared(self, items: list[bytes], lane: str, *, is_followed: bool) -> list[Part]:
        """Add items to that lane, or else to a new one if they are worth it.

        A short last one may be what comes after the list in its value, and would end the run. It waits to be followed.
        """
        fitting = items if is_followed or not items or len(items[-1]) >= WORTH_A_PACK else items[:-1]
        if not (fitting and (lane or sum(map(len, fitting)) >= WORTH_A_PACK)):
            return [*items]
        added, stored, runs = self._append(lane or new_lane(SHARED), fitting)
        self._unconfirmed |= packs_of(added, stored)
        self._met.note_run(self._lanes.address(self.ns, added.lane) + added.start, stored)
        return [*runs, *items[len(fitting) :]]

    def _append(self, lane: str, items: list[bytes]) -> tuple[ItemRun, list[bytes], list[ItemRun]]:
        """Number items at the end of a lane. Returns the run that this adds, its items, and the runs for ``items``.

        A short item that repeats is stored again, which takes less than the runs around it would.
        """
        start, large = self._ends.get(lane) or 0, [item for item in items if len(item) >= WORTH_A_PACK]
        stored, runs = items, [ItemRun(self.ns, lane, start, len(items))]
        if len(set(large)) < len(large):
            numbers, stored, runs = dict[bytes, int](), [], []
            for item in items:
                if len(item) < WORTH_A_PACK or item not in numbers:
                    numbers[item] = start + len(stored)
                    stored.append(item)
                runs.append(ItemRun(self.ns, lane, numbers[item], 1))
        self._ends[lane] = start + len(stored)
        self._lengthened.add(lane)
        return ItemRun(self.ns, lane, start, len(stored)), stored, runs

    def set_aside(self, pieces: list[Part], in_state: Container[bytes], changes: Changes) -> list[Part]:
        """A result's pieces, with runs of the lane of results in place of all items that are not stored."""
        result: list[Part] = []
        for is_new, some in groupby(pieces, lambda piece: type(piece) is bytes and piece not in in_state):
            stretch: list[Any] = list(some)
            if is_new:
                with self._lock:
                    self._results = self._results or new_lane(RESULTS)
                    added, stored, stretch = self._append(self._results, stretch)
                    changes.update(self._unmarking)
                changes.update(packs_of(added, stored))
            result += stretch
        return result

    def confirm(self, keys: Iterable[str]) -> None:
        """The records with these keys are stored."""
        with self._lock:
            for key in keys:
                self._unconfirmed.pop(key, None)

    def marks(self) -> Changes:
        """For the run's last write, once no call can write any longer."""
        with self._lock:
            keys = [pack_key(lane, self._ends[lane] or 0) for lane in self._lengthened]
            unmarking = self._unmarking if self._results in self._lengthened else {}
            return unmarking | {key: frame(self.ns, key, PackRecord([])) for key in keys}

    def resolved(self, manifest: bytes) -> Steps[Resolved]:
        """The manifest of a call's result with its items, for which ``learn`` need not ask the saver."""
        try:
            value = yield from self.reader.resolve(self._checkpoint, manifest)
            yield from self._find_ends(value)
        except StorageError as damage:
            self._thread.failures.append(damage)  # or a retry would make the call again
            raise
        return value.unjoined()

    def _find_ends(self, value: Itemized) -> Steps[None]:
        for run in value.parts:
            if self._is_own(run) and run.lane not in self._ends:
                end = yield from self.reader.marked_end(self._checkpoint, run.lane)
                with self._lock:
                    if run.lane not in self._ends and end and run.lane.startswith(RESULTS) and not self._results:
                        # Its packs are stored in any order, so each of them drops the mark, and none takes its key.
                        self._results, self._unmarking, end = run.lane, {pack_key(run.lane, end): None}, end + 1
                    self._ends.setdefault(run.lane, end)

    def _is_own(self, part: Part) -> TypeGuard[ItemRun]:
        return isinstance(part, ItemRun) and part.ns == self.ns and is_of_a_step(part.lane)

    def learn(self, value: Itemized) -> Steps[None]:
        """Take in a stored value that a call has given its caller, who may hand it to the next."""
        yield from self._find_ends(value)
        at = 0
        with self._lock:
            for part in value.parts:
                items = [part] if isinstance(part, bytes) else value.items[at : (at := at + part.length)]
                if isinstance(part, bytes) or part.ns != self.ns or is_of_a_step(part.lane):  # else it is in the state
                    self._met.note(items)
                if self._is_own(part) and part.lane.startswith(SHARED):
                    self._met.note_run(self._lanes.address(part.ns, part.lane) + part.start, items)
