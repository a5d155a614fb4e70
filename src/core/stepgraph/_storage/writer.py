"""Writes the checkpoints of one namespace of a thread.

``stage`` encodes what a step changed, at once, so nothing that happens later can alter it.
``save`` stores the latest staged checkpoint, with the steps before it folded in.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from time import time_ns
from typing import Any

import attrs

from stepgraph._effects import Steps
from stepgraph._kernel.channel import MISSING
from stepgraph._kernel.state import GraphState
from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats import deltas
from stepgraph._storage.formats.deltas import SMALL
from stepgraph._storage.formats.records import CHECKPOINTS, TASKS, CheckpointRecord, Record, TaskRecord, seal
from stepgraph._storage.reader import Stored
from stepgraph._storage.thread import StoredThread

_CHAIN_FLOOR = 16_384
"""Deltas may always add up to this many bytes before a full record is due."""


class CheckpointWriter:
    """Follows one run. ``encode(channel, value)`` gives a value's bytes."""

    def __init__(
        self,
        thread: StoredThread,
        ns: str,
        encode: Callable[[str, Any], bytes],
        metadata: dict[str, Any],
        parents: dict[str, str],
        caller: str | None,
    ) -> None:
        self.thread, self.ns = thread, ns
        self._encode, self._metadata, self.parents, self.caller = encode, metadata, parents, caller
        self.record: CheckpointRecord | None = None
        """The current checkpoint."""
        self.saved: CheckpointRecord | None = None
        """The latest one that is stored."""
        self.image = EncodedState()
        """The state at ``saved``."""
        self.found: str | None = None
        """The namespace's newest checkpoint when the run began."""
        self.torn = False
        """True if an error or Ctrl-C cut an operation short. Nothing more may be saved."""
        self._values: dict[str, bytes | None] = {}
        self._versions: dict[str, int] = {}
        self._seen: dict[str, dict[str, int]] = {}
        self._waiting: dict[str, bytes | None] = {}
        self._keys: set[str] = set()
        self._allowance = _CHAIN_FLOOR
        self._tick = 0
        self._prefix = ""
        random = os.urandom(8).hex()
        self._suffix = f"-{random[:4]}-{random[4:]}"

    def start(self, stored: Stored | None, latest: str) -> None:
        """Go on from a checkpoint. New ids follow ``latest``, whatever the clock says."""
        self.found = latest
        self._tick = int(latest[:18].replace("-", ""), 16) if latest else 0
        if stored:
            self.stand_at(stored.record)
            self.image, self._keys = stored.image.after(()), stored.results.keys()

    def stand_at(self, record: CheckpointRecord) -> None:
        """Take a stored checkpoint as the current one."""
        self.record = self.saved = record
        self._prefix = f"{TASKS}{record.id}/"

    def drop(self, names: Iterable[str]) -> None:
        """Leave these channels out of the next checkpoint."""
        self._values.update(dict.fromkeys(names))

    def note(self, board: GraphState) -> None:
        """Take in a commit that makes no checkpoint of its own, for the next one."""
        self._take(board)
        self.torn = False

    def _take(self, board: GraphState) -> None:
        values: dict[str, bytes | None] = {}
        untracked = board.topology.untracked
        try:
            for name in board.changed:
                if name not in untracked:
                    snapshot = board.channels[name].checkpoint()
                    values[name] = None if snapshot is MISSING else self._encode(name, snapshot)
        except Exception:
            board.blamed = name
            raise
        self.torn = True  # only now: a value that cannot be stored has changed nothing
        if self._values:
            self._values.update(values)
        else:
            self._values = values
        self._versions |= dict.fromkeys(board.changed, board.clock)

    def note_seen(self, board: GraphState, node: str) -> None:
        """Take in the versions that a node has seen."""
        if node in board.seen:
            self._seen[node] = board.seen[node].copy()

    def stage(
        self,
        board: GraphState,
        source: str,
        step: int,
        ran: list[list[Any]],
        planned: list[str],
        seed: str | None = None,
    ) -> CheckpointRecord:
        """Make the board, as its last commit left it, the current checkpoint."""
        self._take(board)
        for task in ran:
            self.note_seen(board, task[1])
        now, saved = time_ns(), self.saved
        self._tick = now if now > self._tick else self._tick + 1
        tick = self._tick.to_bytes(8).hex()
        if self.record is not saved:
            self._waiting = {}  # results at a checkpoint that will never be stored
        self._keys = set()
        self.record = CheckpointRecord(
            saved.id if saved else None,
            now,
            step,
            source,
            seed,
            self.caller,
            self.parents,
            self._metadata,
            ran,
            board.changed,  # type: ignore[arg-type]
            board.updated or [],
            planned,
            saved.depth + 1 if saved else 0,
            {},
            self._versions,
            self._seen,
            False,
            f"{tick[:8]}-{tick[8:12]}-{tick[12:]}{self._suffix}",
        )
        self._prefix = f"{TASKS}{self.record.id}/"
        if not self.ns:
            self.thread.holding = True
        self.torn = False
        return self.record

    def keep(self, name: str, record: Record) -> None:
        """Have a record of the current checkpoint go out with the next save."""
        key = self._prefix + name
        self._waiting[key] = seal(self.ns, key, self._shortened(record))
        self._keys.add(name)

    def mark_amended(self) -> None:
        """Have the stored checkpoint say, from the next save on, that writes are stored beside it."""
        record = self.saved
        assert record is not None
        record.amended, key = True, CHECKPOINTS + record.id
        self._waiting[key] = seal(self.ns, key, record if record.depth else self.image.in_full(record))

    def put(self, name: str, record: Record) -> Steps[None]:
        """Store a record of the current checkpoint as soon as that is stored. Any thread may call this."""
        if self.record is self.saved:
            key = self._prefix + name
            yield from self.thread.write(self.ns, {key: seal(self.ns, key, self._shortened(record))})
            self._keys.add(name)
        else:
            self.keep(name, record)

    def adopt(self, records: Mapping[str, bytes]) -> Steps[None]:
        """Like ``put``, for records that were sealed on a remote worker."""
        if self.record is self.saved:
            yield from self.thread.write(self.ns, records)
        else:
            self._waiting.update(records)

    def _shortened(self, task: Any) -> Any:
        """A node that returns a whole value, changed a little or not at all, stores only the change."""
        for write in (type(task) is TaskRecord and task.writes) or ():
            if len(write[1]) >= SMALL:
                break
        else:
            return task
        staged = {} if self.record is self.saved else self._values
        writes = []
        for name, new in task.writes or ():
            old = staged.get(name, self.image.values.get(name))
            # A write far smaller than the value is an item for a reducer, and comparing them is wasted.
            similar = old and len(new) >= max(SMALL, len(old) // 2)
            writes.append([name, deltas.diff(old, new) if old and similar else new])
        return attrs.evolve(task, writes=writes)

    def save(self, *, claim: bool = False) -> Steps[None]:
        """Store whatever is not stored yet, atomically. ``claim`` moves the token even if that is nothing."""
        record, thread = self.record, self.thread
        assert record is not None
        self.torn = True
        records, self._waiting = self._waiting, {}
        if record is not self.saved:
            key = CHECKPOINTS + record.id
            records[key] = self._build(key, record)
        if self.ns:
            if records or claim:
                yield from thread.write(self.ns, records)
        else:
            if thread.held:
                yield from thread.release()
            thread.holding = False
            # Task records are counted into the token only while their checkpoint is the newest.
            newest = record.id >= thread.latest
            latest, sealed = (record.id, len(self._keys)) if newest else (thread.latest, thread.sealed)
            if records or claim or (thread.claimed and sealed != thread.sealed):
                yield thread.advance("", records, latest, sealed)
                thread.advanced()
        self.saved, self.torn = record, False

    def _build(self, key: str, record: CheckpointRecord) -> bytes:
        image, changes = self.image, record.values
        for name, new in self._values.items():
            old = image.values.get(name)
            if new is None:
                if old is not None:
                    changes[name] = None
                    del image.values[name]
            elif new != old:
                changes[name] = new if old is None or len(new) < SMALL else deltas.diff(old, new)
                image.values[name] = new
        image.versions |= record.versions
        image.seen |= record.seen
        self._values, self._versions, self._seen = {}, {}, {}
        data = seal(self.ns, key, record)
        image.weight = image.weight + len(data) if record.depth else 0
        if image.weight > self._allowance:
            # A full record is due once the deltas far outweigh it. A fixed period would be quadratic.
            self._allowance = _CHAIN_FLOOR + 4 * image.size()
            if image.weight > self._allowance:
                record.depth = image.weight = 0
                return seal(self.ns, key, image.in_full(record))
        return data
