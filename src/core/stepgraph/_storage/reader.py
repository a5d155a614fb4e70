"""Reads the checkpoints of one namespace of a thread, and verifies them as it goes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import attrs

from stepgraph._effects import FLUSH, Steps, T
from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats import deltas
from stepgraph._storage.formats.checkpoint_ids import id_start, tick_of
from stepgraph._storage.formats.frames import BadRecord, unframe
from stepgraph._storage.formats.manifests import Itemized, is_manifest, stored_form
from stepgraph._storage.formats.records import (
    AFTER,
    CHECKPOINTS,
    NOTES,
    RESUME,
    STEP_RECORDS,
    CheckpointRecord,
    NoteRecord,
    Record,
    ResumeRecord,
    StoredWrite,
    TaskRecord,
)
from stepgraph._storage.item_reader import ItemReader, MissingItems
from stepgraph._storage.recent import Known, Recent
from stepgraph._storage.thread import StoredThread

_Exchanging = TypeVar("_Exchanging", TaskRecord, ResumeRecord)
_USUAL_STEP = 10**8
"""In nanoseconds."""
_PROBE = 8
_MOST_PROBES = 128
"""Each halves a span of 64 bits, unless a key is not an id."""


@attrs.define
class Results:
    """What has happened at a checkpoint since it was made."""

    tasks: dict[str, TaskRecord] = attrs.Factory(dict)
    """By task id, or by ``task id/call id`` for a call of a ``@task`` function."""
    resume: ResumeRecord | None = None
    notes: dict[str, NoteRecord] = attrs.Factory(dict)
    manifests: list[bytes] = attrs.Factory(list)
    """Those that were stored for its questions, answers and ``Command`` writes, which are whole values by now."""

    def keys(self) -> set[str]:
        """The last part of each record's key."""
        return {*self.tasks, *self.notes, *([RESUME] if self.resume else [])}


class Stored(NamedTuple):
    """Everything that is stored about one checkpoint."""

    record: CheckpointRecord
    state: EncodedState
    results: Results


class CheckpointReader:
    """It remembers the records that it has passed, so a walk reads each one once.

    One that ``skips_calls`` leaves the results of ``@task`` calls as they are stored, for ``resolve`` to read later.
    """

    def __init__(
        self, thread: StoredThread, ns: str, items: ItemReader | None = None, *, skips_calls: bool = False
    ) -> None:
        self.thread, self.ns = thread, ns
        self._latest, self._items, self._skips_calls = "", items or ItemReader(thread), skips_calls
        self._raw: dict[str, bytes] = {}
        self._records: dict[str, CheckpointRecord] = {}
        self._states: dict[str, EncodedState] = {}
        self._framed: tuple[bytes, CheckpointRecord] | None = None

    def beside(self, ns: str) -> CheckpointReader:
        """A reader of another namespace. The two share the items that they read, as a subgraph uses its parent's."""
        return CheckpointReader(self.thread, ns, self._items, skips_calls=self._skips_calls)

    def merged_packs(self) -> dict[str, bytes | None]:
        """Changes to the outermost graph's records, after which the next reader needs fewer of them."""
        return self._items.small_packs.merged()

    def ask_for_merging(self) -> None:
        """For a caller that cannot write: if it has met many small packs, have the next run read and merge them."""
        if self._items.small_packs.are_many:
            Recent.of(self.thread.saver).ask_for_merging(self.thread.id)

    def _unseal(self, checkpoint: str, key: str, data: bytes, kind: type[Record]) -> Record:
        try:
            return unframe(self.ns, key, data, kind)
        except BadRecord as problem:
            whose = "" if kind is CheckpointRecord else "has a task record that "
            raise self.thread.damaged(self.ns, checkpoint, f"{whose}{problem}") from None

    def _page(self, stop: str, limit: int) -> Steps[list[str]]:
        rows = yield from self.thread.read(self.ns, CHECKPOINTS, CHECKPOINTS + stop, limit)
        page = {key[len(CHECKPOINTS) :]: data for key, data in rows}
        self._raw.update(page)
        return list(page)

    def find(self, checkpoint: str, ahead: int = 1) -> Steps[CheckpointRecord | None]:
        """The record with that id, if there is one. ``ahead`` is how many to fetch while at it."""
        if checkpoint not in self._records:
            if checkpoint not in self._raw and checkpoint.isascii() and checkpoint.isprintable():
                yield from self._page(checkpoint + "!", ahead)
            if checkpoint not in self._raw:
                return None
            if "/" in checkpoint or not checkpoint:
                raise self.thread.damaged(self.ns, checkpoint, "is damaged: its key is not that of a checkpoint")
            data = self._raw[checkpoint]
            if (framed := self._framed) and framed[1].id == checkpoint and framed[0] == data:
                self._records[checkpoint] = framed[1]
            else:
                self._records[checkpoint] = self._unseal(checkpoint, CHECKPOINTS + checkpoint, data, CheckpointRecord)
        return self._records[checkpoint]

    def need(self, checkpoint: str, ahead: int = 1) -> Steps[CheckpointRecord]:
        """A record that another one names, so that it must exist."""
        record = yield from self.find(checkpoint, ahead)
        if record is None:
            raise (yield from self.thread.missing(self.ns, checkpoint, "is missing"))
        return record

    def latest_id(self) -> Steps[str]:
        """The newest checkpoint's id, or ""."""
        if not self.ns:
            return self.thread.latest
        # A task record's key names its checkpoint. Counting that too shows when the newest checkpoint is missing.
        newest = yield from self.thread.read(self.ns, STEP_RECORDS, STEP_RECORDS + AFTER, 1)
        named = [key.split("/")[1] for key, _ in newest]
        self._latest = max([*named, *(yield from self._page(AFTER, 1))], default="")
        return self._latest

    def id_before(self, checkpoint: str) -> Steps[str]:
        """The id of the newest checkpoint that is older than this one, if there is one."""
        return next(iter((yield from self._page(checkpoint, 1))), "")

    def load(self, checkpoint: str | None = None, known: Known | None = None) -> Steps[Stored | None]:
        """One checkpoint, by default the newest. What is ``known`` is read all the same, but not worked out again."""
        self._framed = known.framed if known else None
        if checkpoint:
            record = yield from self.find(checkpoint)
        else:
            checkpoint = yield from self.latest_id()
            record = (yield from self.need(checkpoint)) if checkpoint else None
        if record is None:
            return None
        state = known.state if known and record.id == known.checkpoint else (yield from self.state(record))
        state = yield from self.joined(record, state)
        # A run of this process has finished there, and the token says that nothing has been added since.
        is_bare = self._framed and record is self._framed[1] and not (record.next or self.thread.task_count)
        is_bare = is_bare and record.id == self.thread.latest
        return Stored(record, state, Results() if is_bare else (yield from self.results(record, state)))

    def state(self, record: CheckpointRecord, *, walking: bool = False) -> Steps[EncodedState]:
        """The whole state at a record, with manifests for its large values.

        A walk goes on to its ancestors, so it keeps the states halfway along the chain, halfway
        along the rest, and so on: few are held, and no stretch is replayed often.
        """
        chain, link = [], record
        while link.id not in self._states:
            chain.append(link)
            if not link.depth:
                break
            if link.parent is None or link.parent >= link.id:
                raise self.thread.damaged(self.ns, link.id, "is damaged: its parent is not before it")
            link = self._records.get(link.parent) or (yield from self.need(link.parent, max(1, min(link.depth, 1024))))
        state = self._states.get(link.id) or EncodedState()
        chain.reverse()
        while chain:
            cut = max(1, len(chain) // 2) if walking else len(chain)
            part, chain = chain[:cut], chain[cut:]
            try:
                state = state.after(part)
            except (ValueError, TypeError, LookupError) as error:
                raise self.thread.damaged(self.ns, record.id, f"is damaged: {error}") from error
            state.weight += sum(len(self._raw[link.id]) for link in part if link.depth)
            if walking:
                self._states[part[-1].id] = state
        return state

    def joined(self, record: CheckpointRecord, state: EncodedState) -> Steps[EncodedState]:
        """The state with each manifest replaced by the value that it stands for, unless it is ``Resolved`` already."""
        values = dict(state.values)
        for name, data in state.values.items():
            if type(data) is bytes and is_manifest(data):
                values[name] = yield from self._join(record.id, data)
        return state.with_values(values)

    def _join(self, checkpoint: str, manifest: bytes) -> Steps[bytes]:
        return (yield from self.resolve(checkpoint, manifest)).joined()

    def resolve(self, checkpoint: str, manifest: bytes) -> Steps[Itemized]:
        """The value for a manifest that is stored at a checkpoint."""
        return self._of_items(checkpoint, self._items.resolve(manifest, self.ns, partial(self._confirm, checkpoint)))

    def _confirm(self, checkpoint: str) -> Steps[None]:
        """A thread that is deleted and begun again has other items under the same numbers, but not this checkpoint."""
        thread, key = self.thread, CHECKPOINTS + checkpoint
        is_unchanged = thread.claimed or (yield from thread.call("head")) == thread.token
        if not (is_unchanged or (yield from thread.read(self.ns, key, key + "!", 1))):
            raise MissingItems

    def marked_end(self, checkpoint: str, lane: str) -> Steps[int | None]:
        """Where a lane of that checkpoint's step ends, if the last run to add to it has marked that."""
        return self._of_items(checkpoint, self._items.marked_end(self.ns, lane))

    def _of_items(self, checkpoint: str, reading: Steps[T]) -> Steps[T]:
        try:
            return (yield from reading)
        except MissingItems:
            raise (yield from self.thread.missing(self.ns, checkpoint, "is missing some of its items")) from None
        except ValueError as error:
            raise self.thread.damaged(self.ns, checkpoint, f"is damaged: {error}") from error

    def results(
        self, record: CheckpointRecord, state: EncodedState | None = None, later: list[CheckpointRecord] | None = None
    ) -> Steps[Results]:
        """What happened at a checkpoint. Without its state, writes may be left as deltas or manifests.

        ``later`` are the checkpoints whose parent it is, if the caller has them.
        """
        checkpoint = record.id
        prefix, results = f"{STEP_RECORDS}{checkpoint}/", Results()
        rows = yield from self.thread.read(self.ns, prefix, prefix + AFTER, None)
        if not self.ns and checkpoint == self.thread.latest and len(rows) < self.thread.task_count:
            raise (yield from self.thread.missing(self.ns, checkpoint, "is missing a task record"))
        for key, data in reversed(rows):
            name = key[len(prefix) :]
            if name == RESUME:
                results.resume = self._unseal(checkpoint, key, data, ResumeRecord)
            elif name.startswith(NOTES):
                results.notes[name] = self._unseal(checkpoint, key, data, NoteRecord)
            else:
                results.tasks[name] = self._unseal(checkpoint, key, data, TaskRecord)
        if results.resume is None and record.amended:
            raise (yield from self.thread.missing(self.ns, checkpoint, "is missing the writes of a Command"))
        if later is None:
            later = (yield from self._successor(checkpoint)) if len(record.next) == 1 else []
        for child in later:
            carries_one = child.result is not None and child.parent == checkpoint
            if carries_one and (task := TaskRecord.unfolded(record, child, results.tasks)):
                results.tasks[task.id] = task
        for name, task in results.tasks.items():
            if "/" in name and task.writes is not None and not (task.writes and type(task.writes[0][1]) is bytes):
                raise self.thread.damaged(self.ns, checkpoint, "is damaged: a finished call has no result")
            if not all(_is_deeper(inner, self.ns) for inner in (*task.children, *task.paused_at)):
                raise self.thread.damaged(self.ns, checkpoint, "is damaged: a task's subgraph is not inside it")
        if results.resume:
            results.resume = yield from self._with_whole_exchanges(checkpoint, results.resume, results)
        for name, task in results.tasks.items():
            if task.interrupts:
                results.tasks[name] = yield from self._with_whole_exchanges(checkpoint, task, results)
        wanted = (task for name, task in results.tasks.items() if not (self._skips_calls and "/" in name))
        for write in (write for task in wanted for write in task.writes or ()) if state else ():
            write[1] = self.expanded(checkpoint, state, write)
            if is_manifest(write[1]):
                write[1] = yield from self._join(checkpoint, write[1])
        return results

    def _with_whole_exchanges(self, checkpoint: str, record: _Exchanging, results: Results) -> Steps[_Exchanging]:
        """The record, with values for the manifests among its questions, answers and ``Command`` writes."""
        whole: dict[bytes, bytes] = {}
        for data in record.exchanges():
            if is_manifest(data) and data not in whole:
                whole[data] = bytes((yield from self._join(checkpoint, data)))
        results.manifests += whole
        return record.with_exchanges(lambda data: whole.get(data, data)) if whole else record

    def expanded(self, checkpoint: str, state: EncodedState | None, write: StoredWrite) -> bytes:
        """A task's write, which may be stored as a delta from its channel's value at the checkpoint."""
        name, data = write
        try:
            return deltas.apply(stored_form(state.values[name]), [data]) if state and isinstance(data, list) else data
        except (ValueError, TypeError, LookupError) as error:
            raise self.thread.damaged(self.ns, checkpoint, f"has a task record that is damaged: {error}") from error

    def _successor(self, checkpoint: str) -> Steps[list[CheckpointRecord]]:
        """The checkpoint that was stored next, if any. A saver reads only backwards, so this bisects on time."""
        newest = self._latest or (yield from self.latest_id())
        if newest <= checkpoint:
            return []
        low, found = tick_of(checkpoint), newest
        high = min(low + _USUAL_STEP, tick_of(found))
        for _ in range(_MOST_PROBES):
            stop = min(found, id_start(high + 1))
            rows = yield from self.thread.read(self.ns, f"{CHECKPOINTS}{checkpoint}!", CHECKPOINTS + stop, _PROBE)
            if rows:
                found = rows[-1][0][len(CHECKPOINTS) :]
                self._raw[found] = rows[-1][1]
            if len(rows) < _PROBE and (rows or stop == found):
                return [(yield from self.need(found))]
            low = low if rows else high
            high = (low + tick_of(found) + 1) // 2
        raise self.thread.damaged(self.ns, found, "is damaged: its id does not start with a time")

    def walk(
        self,
        visit: Callable[[Stored], Steps[None] | None],
        *,
        before: str | None = None,
        matching: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> Steps[int]:
        """Visit checkpoints, newest first, yielding FLUSH after each. Returns how many there were."""
        if before and not (before.isascii() and before.isprintable()):
            return 0  # no id looks like that, and a store's keys are ASCII
        stop = before or ((yield from self.latest_id()) + "!")
        if not before and stop != "!":
            yield from self.need(stop[:-1])
        children: dict[str, list[CheckpointRecord]] = {}
        count, size = 0, 4
        while (limit is None or count < limit) and (page := (yield from self._page(stop, size))):
            for checkpoint in page:
                record = yield from self.need(checkpoint)
                later = children.pop(checkpoint, [])
                if record.parent:
                    children.setdefault(record.parent, []).append(record)
                described = record.described()
                if all(described.get(key) == value for key, value in (matching or {}).items()):
                    state = yield from self.joined(record, (yield from self.state(record, walking=True)))
                    results = yield from self.results(record, state, later or (None if before else []))
                    if any(_lacks(record, results, child) for child in later):
                        raise (yield from self.thread.missing(self.ns, checkpoint, "is missing a task record"))
                    yield from visit(Stored(record, state, results)) or ()
                    yield FLUSH
                    count += 1
                    if count == limit:
                        return count
                for kept in (self._raw, self._records, self._states):
                    kept.pop(checkpoint, None)
            stop, size = page[-1], min(size * 2, 64)
        if children:
            raise (yield from self.thread.missing(self.ns, max(children), "is missing"))
        return count


def _is_deeper(inner: str, outer: str) -> bool:
    """Whoever follows tasks into their subgraphs must come to an end."""
    return inner.count("|") > outer.count("|") if outer else bool(inner)


def _lacks(record: CheckpointRecord, results: Results, child: CheckpointRecord) -> bool:
    """Whether the step from a record to its child ran a task that has left no result."""
    follows = child.source == "loop" and child.step == record.step + 1
    return follows and any(record.task_id(task.name, task.which) not in results.tasks for task in child.tasks())
