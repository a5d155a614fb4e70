"""Writes the checkpoints of one namespace of a thread, in three moves.

``stage`` encodes what a step changed, at once, so nothing that happens later can alter it. ``seal`` turns
the latest staged checkpoint into a record, with the unsealed steps before it folded in. ``save`` seals,
and stores all that is sealed in one write.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from threading import RLock
from typing import Any

import attrs

from stepgraph._effects import Steps
from stepgraph._kernel.channel import MISSING
from stepgraph._kernel.state import GraphState
from stepgraph._names import RETURN
from stepgraph._storage.chain import Chain
from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats import deltas, tokens
from stepgraph._storage.formats.checkpoint_ids import CheckpointIds
from stepgraph._storage.formats.compression import SMALLEST, SMALLEST_IN_PARALLEL
from stepgraph._storage.formats.deltas import SMALL
from stepgraph._storage.formats.frames import frame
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
from stepgraph._storage.values.packing import NONE
from stepgraph._storage.values.remembered import Frozen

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
        self.chain = Chain(ns, stored.state if stored else None, lanes, outer)
        self.items = self.chain.items
        self.outer_sharing = outer_sharing
        self._sharing: Sharing | None = None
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

    def migrate(self, migrated: EncodedState, state: GraphState) -> None:
        """Have the next checkpoint hold all of ``state``, which was made of the stored one as ``migrated``."""
        self._values = dict.fromkeys(self.chain.state.values)
        for name in (*migrated.values, *state.channels):
            if name not in state.channels:  # the graph has lost it
                self._values[name] = bytes(migrated.values[name])
            elif name not in state.topology.untracked and (snapshot := state.snapshot(name)) is not MISSING:
                self._values[name] = self._encode(name, snapshot)
        self._versions, self._seen = dict(state.versions), {node: dict(seen) for node, seen in state.seen.items()}
        self.chain.start_anew(migrated.kinds)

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
            base = self.chain.state.values if checkpoint is self.sealed else {}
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

    def discard(self, names: Collection[str]) -> None:
        """Have the next save delete these records of the sealed checkpoint."""
        assert self.sealed is not None
        self._outbox |= {f"{STEP_RECORDS}{self.sealed.id}/{name}": None for name in names}
        self._names.difference_update(names)

    def enclose(self, changes: Changes) -> None:
        """Have records that belong to no checkpoint go out with the next save."""
        self._outbox.update(changes)

    def takes_result(self, node: str) -> bool:
        """Whether the next checkpoint can carry this node's result: it is all that the current one says is due."""
        record = self.record
        return record is not None and record is self.sealed and record.next == [node] and not self.chain.starts_anew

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
        assert self.sealed is not None
        key = CHECKPOINTS + self.sealed.id
        self._outbox[key] = self.chain.amend(key, self.sealed)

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

    def seal(self) -> CheckpointRecord:
        """Have the current checkpoint go out with the next save, as a record of its own. Returns that."""
        record, parent, result = self.record, self.sealed, self._result
        assert record is not None
        self.torn = True
        if result and not (parent and record.step == parent.step + 1 and record.source == "loop"):
            self._keep_result_apart()
            result = None
        if record is not parent:
            values, chain, outbox = self._values, self.chain, self._outbox
            if self.items.values or Frozen in map(type, values.values()):
                chain.itemize(values, outbox, self.outer_sharing)
            if result:
                record.result = folded = result[2]
                folded[0] = self._stored_writes(folded[0], chain.state.values, outbox)
            key = CHECKPOINTS + record.id
            outbox[key] = chain.add(key, record, values)
            if self._unsealed:
                outbox |= self._unsealed
                self._unsealed = {}
            self._values, self._versions, self._seen = {}, {}, {}
            self.sealed, self._result = record, None
        self.torn = False
        return record

    def _keep_result_apart(self) -> None:
        """No checkpoint can carry the result from ``keep_result``, so it gets a record of its own."""
        result, parent = self.kept_result(), self.sealed
        assert result and parent and self._result
        name, self._result = parent.task_id(result.name, self._result[0]), None
        self._outbox |= self._sealed_under(parent, name, result)
        if self.record is parent:
            self._names.add(name)

    def save(self, *, claim: bool = False, mark: str | None = None, may_wait: bool = False) -> Steps[None]:
        """Store whatever is not stored yet, atomically. ``claim`` moves the token even if that is nothing.

        The outermost graph's last save leaves a ``mark``. So does the save of a checkpoint where nothing is due.
        With ``may_wait``, the records may go out with the thread's next write instead.
        """
        record, thread = self.seal(), self.thread
        self.torn = True
        changes, self._outbox = self._outbox, {}
        if self.ns:
            yield from self._save_inner(changes, claim, may_wait)
        else:
            thread.holding = False
            if thread.held:
                yield from thread.store_held()
            if record.id < thread.latest:  # task records are counted into the token only under the newest
                latest, count, mark = thread.latest, thread.task_count, thread.mark
            else:
                latest, count = record.id, len(self._names)
                if mark is None:
                    mark = thread.mark if record.next or record.amended else tokens.FINISHED
            if may_wait and thread.joins_writes:
                thread.put_off("", changes, latest, count, mark)
            elif changes or claim or thread.is_behind(count, mark):
                yield from thread.advance("", changes, latest, count, mark)
        self.torn = False

    def _save_inner(self, changes: Changes, claim: bool, may_wait: bool) -> Steps[None]:
        """A subgraph's records leave the token as it is."""
        thread = self.thread
        if self.items.owed and self.outer_sharing:
            packs, self.items.owed = self.items.owed, {}
            if (yield from thread.write(self.ns, changes, self._right, {self.outer_sharing.ns: packs})):
                self.outer_sharing.confirm(packs)
        elif may_wait and thread.joins_writes and self._right.may_write:
            thread.put_off(self.ns, changes, thread.latest, thread.task_count, thread.mark)
        elif changes or claim:
            yield from thread.write(self.ns, changes, self._right)
