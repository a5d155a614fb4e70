"""Writes the checkpoints of one namespace of a thread, in three moves.

``stage`` encodes what a step changed, at once, so nothing that happens later can alter it. ``seal`` turns
the latest staged checkpoint into a record, with the unsealed steps before it folded in. ``save`` seals,
and stores all that is sealed in one write.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from threading import RLock
from typing import Any

import attrs

from stepgraph._effects import Steps
from stepgraph._kernel.channel import MISSING
from stepgraph._kernel.state import GraphState
from stepgraph._names import RETURN
from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats import deltas, tokens
from stepgraph._storage.formats.checkpoint_ids import CheckpointIds
from stepgraph._storage.formats.compression import SMALLEST, SMALLEST_IN_PARALLEL
from stepgraph._storage.formats.deltas import SMALL
from stepgraph._storage.formats.frames import frame, frame_body
from stepgraph._storage.formats.manifests import Resolved
from stepgraph._storage.formats.records import (
    CHECKPOINTS,
    STEP_RECORDS,
    CheckpointRecord,
    ResumeRecord,
    Route,
    StepRecord,
    StoredWrite,
    TaskRecord,
)
from stepgraph._storage.item_writer import ItemWriter
from stepgraph._storage.lanes import WORTH_A_PACK
from stepgraph._storage.reader import Stored
from stepgraph._storage.sharing import Sharing
from stepgraph._storage.thread import Changes, Right, StoredThread
from stepgraph._storage.values.packing import NONE, pack
from stepgraph._storage.values.remembered import Frozen

_CHAIN_FLOOR = 16_384
"""Deltas may always add up to this many bytes before a full record is due."""
_SMALL_RECORD = 1024
_SMALLEST_BESIDE_ITEMS = 160
"""Where there are large values, compressing one more short record is little of the work."""
_MAKING = RLock()
"""Several calls may ask for ``sharing`` at once."""


@attrs.frozen(kw_only=True)
class Origin:
    """The fields that every checkpoint of one run has in common. See ``CheckpointRecord``."""

    metadata: dict[str, Any]
    parents: dict[str, str] = attrs.Factory(dict)
    caller: str | None = None
    graph: str = ""
    attempt: str = ""
    earlier_metadata: dict[str, Any] = attrs.Factory(dict)
    migrations: list[int] = attrs.Factory(list)


class CheckpointWriter:
    """Follows one run. ``encode(channel, value)`` gives a value's stored form.

    New ids follow ``latest``, and new items the ``lanes`` of that checkpoint. ``outer`` has the items of the
    graphs around this one, and ``outer_sharing`` those that the calls around it share.
    """

    def __init__(
        self,
        thread: StoredThread,
        ns: str,
        *,
        encode: Callable[[str, Any], bytes | Frozen],
        origin: Origin,
        right: Right,
        stored: Stored | None,
        latest: str,
        lanes: Mapping[str, int],
        outer: ItemWriter | None,
        outer_sharing: Sharing | None = None,
    ) -> None:
        self.thread, self.ns, self.origin = thread, ns, origin
        self._encode, self._right, self._ids = encode, right, CheckpointIds(latest)
        self.record = stored.record if stored else None
        """The current checkpoint."""
        self.sealed = self.record
        """The latest one that is stored, or will be by the next save."""
        self.state = stored.state.after(()) if stored else EncodedState()
        """The state at ``sealed``, as records have it."""
        large = {name: data.stored for name, data in self.state.values.items() if isinstance(data, Resolved)}
        self.state.values.update({name: value.manifest for name, value in large.items()})
        self.items = ItemWriter(ns, outer, large)
        self.outer_sharing = outer_sharing
        self._sharing: Sharing | None = None
        self._lanes = {lane: count for lane, count in lanes.items() if count != self.state.lanes.get(lane)}
        self.torn = False
        """True if an error or Ctrl-C cut an operation short. Nothing more may be saved."""
        self._values: dict[str, bytes | Frozen | None] = {}
        self._versions: dict[str, int] = {}
        self._seen: dict[str, dict[str, int]] = {}
        self._outbox: dict[str, bytes | None] = {}
        self._unsealed: dict[str, bytes | None] = {}
        """The records under the current checkpoint while that is only staged. They go if it is passed over."""
        self._result: tuple[int, list[Route], list[Any], TaskRecord | None] | None = None
        """The arguments of ``keep_result``."""
        self._names = stored.results.keys() if stored else set()
        """Of the records under the current checkpoint."""
        self.framed: tuple[bytes, CheckpointRecord] | None = None
        """The bytes of ``sealed`` beside it, if it is small and decoding them would give just the same."""
        self._allowance = _CHAIN_FLOOR
        self._kinds: dict[str, str] = {}
        self._migrated = False
        """Whether the next record is to replace all that the stored ones say."""

    @property
    def sharing(self) -> Sharing:
        """What the calls of the current step have in common."""
        assert self.record is not None
        with _MAKING:
            self._sharing = self._sharing or Sharing(self.thread, self.ns, self.record.id, self.items.lanes)
            return self._sharing

    def sharing_for_a_subgraph(self) -> Sharing | None:
        """``sharing``, if a subgraph's records may rely on what it stores under the current checkpoint."""
        is_stored = self.record is self.sealed and not self.thread.holding
        return self.sharing if is_stored and self.record and self.record.format > 1 else None

    def mark_lanes(self) -> None:
        """The run stops in this step, and its calls can write no more. Let a resume go on in their lanes."""
        if self._sharing:
            self.enclose(self._sharing.marks())

    def drop(self, names: Iterable[str]) -> None:
        """Leave these channels out of the next checkpoint."""
        self._values.update(dict.fromkeys(names))

    def declare(self, kinds: Mapping[str, str]) -> None:
        """Have the next checkpoint say which classes these channels have, where that is news."""
        known = self._kinds if self._migrated else self.state.kinds
        self._kinds |= {name: kind for name, kind in kinds.items() if known.get(name, "") != kind}

    def migrate(self, migrated: EncodedState, state: GraphState) -> None:
        """Have the next checkpoint hold all of ``state``, which was made of the stored one as ``migrated``."""
        self._values = dict.fromkeys(self.state.values)
        for name in (*migrated.values, *state.channels):
            if name not in state.channels:  # the graph has lost it
                self._values[name] = bytes(migrated.values[name])
            elif name not in state.topology.untracked and (snapshot := state.snapshot(name)) is not MISSING:
                self._values[name] = self._encode(name, snapshot)
        self._versions, self._seen = dict(state.versions), {node: dict(seen) for node, seen in state.seen.items()}
        self._kinds, self._migrated = dict(migrated.kinds), True

    def note(self, state: GraphState, changed: Iterable[str]) -> None:
        """Take in the channels that have changed, for the next checkpoint."""
        values: dict[str, bytes | Frozen | None] = {}
        untracked, encode, versions = state.topology.untracked, self._encode, {}
        try:
            for name in changed:
                versions[name] = state.versions[name]
                if name not in untracked:
                    snapshot = state.snapshot(name)
                    values[name] = None if snapshot is MISSING else NONE if snapshot is None else encode(name, snapshot)
        except Exception:
            state.blame(name)
            raise
        self.torn = True  # only now: a value that cannot be stored has changed nothing
        if self._values or self._versions:
            self._values |= values
            self._versions |= versions
        else:
            self._values, self._versions = values, versions
        self.torn = False

    def note_seen(self, state: GraphState, node: str) -> None:
        """Take in the versions that a node has seen."""
        if node in state.seen:
            self._seen[node] = state.seen[node].copy()

    def stage(
        self,
        state: GraphState,
        source: str,
        step: int,
        ran: list[list[Any]],
        planned: list[str],
        memory: dict[str, str],
        seed: str | None = None,
    ) -> None:
        """Make the state, as its last commit left it, the current checkpoint."""
        self.note(state, state.changed)
        self.torn = True
        for task in ran:
            self.note_seen(state, task[1])
        (identity, now), parent, origin = self._ids.next(), self.sealed, self.origin
        if self.record is not parent:
            self._unsealed = {}
        self._names, self._sharing = set(), None
        self.record = CheckpointRecord(
            parent.id if parent else None, now, step, source, seed, origin.caller, origin.parents, origin.metadata,
            ran, state.changed, state.updated or [], planned, parent.depth + 1 if parent else 0,  # type: ignore[arg-type]
            {}, self._versions, self._seen, False, None, origin.graph, origin.attempt, memory, {}, identity,
            origin.earlier_metadata, origin.migrations, {}, {},
        )  # fmt: skip
        if not self.ns:
            self.thread.hold()
        self.torn = False

    def _sealed_under(
        self, checkpoint: CheckpointRecord, name: str, record: StepRecord, least: int = SMALLEST
    ) -> Changes:
        key, changes = f"{STEP_RECORDS}{checkpoint.id}/{name}", dict[str, bytes | None]()
        if checkpoint.migrations != self.origin.migrations and type(record) is TaskRecord:
            record = attrs.evolve(record, migrations=self.origin.migrations)
        if type(record) is TaskRecord and record.writes:
            base = self.state.values if checkpoint is self.sealed else {}
            # No packs under a format-1 checkpoint: the first release can still prune the thread, and would drop them.
            packs = changes if checkpoint.format > 1 else None
            if (writes := self._stored_writes(record.writes, base, packs)) is not record.writes:
                record = record.copy()
                record.writes = writes
        if type(record) is ResumeRecord or (type(record) is TaskRecord and record.interrupts):
            record = record.with_exchanges(self.items.refer_within)
        changes[key] = frame(self.ns, key, record, least)
        return changes

    def keep(self, name: str, record: StepRecord) -> None:
        """Have a record of the current checkpoint go out with the next save."""
        assert self.record is not None
        (self._outbox if self.record is self.sealed else self._unsealed).update(
            self._sealed_under(self.record, name, record)
        )
        self._names.add(name)

    def enclose(self, changes: Changes) -> None:
        """Have records that belong to no checkpoint go out with the next save."""
        self._outbox.update(changes)

    def takes_result(self, node: str) -> bool:
        """Whether the next checkpoint can carry this node's result: it is all that the current one says is due."""
        record = self.record
        return record is not None and record is self.sealed and record.next == [node] and not self._migrated

    def keep_result(self, place: int, routes: list[Route], folded: list[Any], record: TaskRecord | None = None) -> None:
        """Have it do so. The ``record`` is stored instead if no checkpoint follows; by default, ``folded`` says all."""
        self._result = place, routes, folded, record

    def kept_result(self) -> TaskRecord | None:
        """The record of the result from ``keep_result``, while that waits for its checkpoint."""
        if not (self._result and self.sealed):
            return None
        _, routes, folded, record = self._result
        return record or TaskRecord.of_folded(self.sealed.next[0], routes, folded)

    def forget_result(self) -> None:
        """The result from ``keep_result`` could not be applied."""
        self._result = None

    def put(self, records: Mapping[str, StepRecord], right: Right) -> Steps[None]:
        """Store records of the current checkpoint as soon as that is stored. Any thread may call this."""
        checkpoint, changes = self.record, dict[str, bytes | None]()
        assert checkpoint is not None
        for name, record in records.items():
            changes |= self._sealed_under(checkpoint, name, record, SMALLEST_IN_PARALLEL)
        yield from self.put_sealed(changes, right)

    def put_sealed(self, changes: Changes, right: Right) -> Steps[None]:
        """``put``, for records that are sealed already, such as a remote worker's."""
        names, sharing = self._names, self._sharing
        if self.record is self.sealed:
            stored = yield from self.thread.write(self.ns, changes, right)
        elif stored := right.may_write:
            self._unsealed.update(changes)
        if stored:
            names.update(key.split("/", 2)[2] for key in changes if key.startswith(STEP_RECORDS))
            if sharing:
                sharing.confirm(changes)

    def mark_amended(self) -> None:
        """Have the sealed checkpoint say, from the next save on, that writes are stored beside it."""
        record = self.sealed
        assert record is not None
        record.amended, key, self.framed = True, CHECKPOINTS + record.id, None
        self._outbox[key] = frame(self.ns, key, record if record.depth else self.state.in_full(record))

    def _stored_writes(
        self, writes: list[StoredWrite], base: Mapping[str, bytes], changes: dict[str, bytes | None] | None
    ) -> list[StoredWrite]:
        """A large write refers to the items that are stored. One that is much like ``base`` is a delta from that."""
        for _, data in writes:
            if type(data) is not bytes or len(data) >= SMALL:
                break
        else:
            return writes
        match writes:
            case [[name, Frozen() as value]] if name == RETURN and changes is not None and value.weight >= WORTH_A_PACK:
                return [[RETURN, self.items.refer_result(value, self.sharing, changes)]]
        frozen = [(name, data) for name, data in writes if type(data) is Frozen]
        large = iter(self.items.refer(frozen, changes) if frozen else ())
        stored = []
        for name, data in writes:
            old, new = base.get(name), next(large) if type(data) is Frozen else bytes(data)
            # A write far smaller than the value is an item for a reducer, and comparing them is wasted.
            similar = old and len(old) >= SMALL and len(new) >= max(SMALL, len(old) // 2)
            stored.append([name, deltas.diff(old, new) if old and similar else new])
        return stored

    def seal(self) -> None:
        """Have the current checkpoint go out with the next save, as a record of its own."""
        record, parent = self.record, self.sealed
        assert record is not None
        self.torn = True
        if self._result and not (parent and record.step == parent.step + 1 and record.source == "loop"):
            result, place, self._result = self.kept_result(), self._result[0], None
            assert parent is not None
            assert result is not None
            self._outbox |= self._sealed_under(parent, name := parent.task_id(result.name, place), result)
            if record is parent:
                self._names.add(name)
        if record is not parent:
            key = CHECKPOINTS + record.id
            self._outbox[key] = self._build(key, record)
            if self._unsealed:
                self._outbox |= self._unsealed
                self._unsealed = {}
        self.sealed, self.torn = record, False

    def save(self, *, claim: bool = False, mark: str | None = None, may_wait: bool = False) -> Steps[None]:
        """Store whatever is not stored yet, atomically. ``claim`` moves the token even if that is nothing.

        The outermost graph's last save leaves a ``mark``. So does the save of a checkpoint where nothing is due.
        With ``may_wait``, the records may go out with the thread's next write instead.
        """
        self.seal()
        record, thread = self.sealed, self.thread
        assert record is not None
        self.torn = True
        changes, self._outbox = self._outbox, {}
        waits = may_wait and thread.joins_writes
        if self.ns:
            if self.items.owed and self.outer_sharing:
                packs, self.items.owed = self.items.owed, {}
                if (yield from thread.write(self.ns, changes, self._right, {self.outer_sharing.ns: packs})):
                    self.outer_sharing.confirm(packs)
            elif waits and self._right.may_write:
                thread.put_off(self.ns, changes, thread.latest, thread.task_count, thread.mark)
            elif changes or claim:
                yield from thread.write(self.ns, changes, self._right)
        else:
            thread.holding = False
            if thread.held:
                yield from thread.store_held()
            # Task records are counted into the token only while their checkpoint is the newest.
            newest = record.id >= thread.latest
            latest, count = (record.id, len(self._names)) if newest else (thread.latest, thread.task_count)
            if mark is None or not newest:
                mark = thread.mark if record.next or record.amended or not newest else tokens.FINISHED
            is_news = (
                changes or thread.waiting or (thread.claimed and (count, mark) != (thread.task_count, thread.mark))
            )
            if waits:
                thread.put_off("", changes, latest, count, mark)
            elif is_news or claim:
                yield from thread.advance("", changes, latest, count, mark)
        self.torn = False

    def _with_manifests(self) -> dict[str, bytes | Frozen | None]:
        """The changed values, once the new items of the large ones are in the outbox."""
        values, before = dict(self._values), self.state.lanes
        counts = before | self._lanes
        self.items.tidy()
        for name in sorted(values, key=lambda name: name.startswith("__")):  # input and Sends refer to the state
            if type(value := values[name]) is Frozen:
                values[name] = self.items.store(name, value, counts, self._outbox, self.outer_sharing)
            else:
                self.items.forget(name)
        self._lanes = dict(counts.items() - before.items())
        return values

    def _build(self, key: str, record: CheckpointRecord) -> bytes:
        state, values = self.state, self._values
        if self.items.values or Frozen in map(type, values.values()):
            values = self._with_manifests()
        if self._result:
            record.result, self._result = self._result[2], None
            record.result[0] = self._stored_writes(record.result[0], state.values, self._outbox)
        for name, new in values.items():
            old = state.values.get(name)
            if new is None:
                if old is not None:
                    record.values[name] = None
                    del state.values[name]
            elif new != old:
                assert type(new) is bytes
                record.values[name] = new if old is None or len(new) < SMALL else deltas.diff(old, new)
                state.values[name] = new
        if self._lanes:
            record.lanes, self._lanes = self._lanes, {}
            state.lanes.update(record.lanes)
        if self._migrated:
            state.versions, state.seen, state.kinds = {}, {}, {}
        if self._kinds:
            record.kinds, self._kinds = self._kinds, {}
            state.kinds.update(record.kinds)
        state.versions.update(record.versions)
        state.seen.update(record.seen)
        self._values, self._versions, self._seen = {}, {}, {}
        body = pack(record.fields())
        data = frame_body(self.ns, key, body, _SMALLEST_BESIDE_ITEMS if self.items.values else SMALLEST)
        self.framed = (data, record) if len(body) < _SMALL_RECORD else None
        state.weight = state.weight + len(data) if record.depth else 0
        if state.weight > self._allowance or self._migrated:
            # A full record is due once the deltas far outweigh it. A fixed period would be quadratic.
            self._allowance = _CHAIN_FLOOR + 4 * state.size()
            if state.weight > self._allowance or self._migrated:
                record.depth, state.weight, self._migrated, self.framed = 0, 0, False, None
                return frame(self.ns, key, state.in_full(record))
        return data
