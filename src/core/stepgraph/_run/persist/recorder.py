"""Stores one run: a checkpoint for each step, and the outcome of each task."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from time import time_ns
from typing import Any, Protocol

import attrs

from stepgraph._effects import Steps
from stepgraph._kernel.state import GraphState
from stepgraph._program.program import Program
from stepgraph._run.outcome import Done
from stepgraph._run.persist.answers import Answers, AnswerSource
from stepgraph._run.persist.encoding import Encoder
from stepgraph._run.persist.handovers import Handovers
from stepgraph._run.persist.lulls import Lulls
from stepgraph._run.persist.restoring import restore
from stepgraph._run.persist.visit import Visit
from stepgraph._run.scope import Scope
from stepgraph._storage.formats.manifests import Resolved, is_manifest
from stepgraph._storage.formats.records import (
    CheckpointRecord,
    NoteRecord,
    ResumeRecord,
    StepRecord,
    StoredWrite,
    TaskRecord,
)
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.recent import Known, Recent
from stepgraph._storage.standing import OpenStep
from stepgraph._storage.values.freezing import Freezer
from stepgraph._storage.writer import CheckpointWriter, Origin
from stepgraph._types.namespace import Namespace


class Caller(Protocol):
    """The history of the attempt that called a subgraph."""

    def remembered(self, ns: str) -> str:
        """The checkpoint from which a new call of a persistent subgraph goes on, or ""."""

    def reached(self, ns: str, checkpoint: str, memory: Mapping[str, str], *, paused: bool = False) -> None:
        """The subgraph has stored a checkpoint, at which the persistent ones inside it stand as ``memory`` says."""


class Recorder:
    """Made once a run knows the checkpoint that it goes on from, if any."""

    _heard: frozenset[str] = frozenset()
    """The answers that the next save acts on."""
    begun_in_format_1: Collection[str] = ()
    """The ids of the tasks that have calls from then. One that was killed has no record of its own to say so."""

    def __init__(
        self,
        program: Program,
        state: GraphState,
        *,
        visit: Visit,
        ns: Namespace,
        scope: Scope,
        origin: Origin,
        stored: Stored | None,
        latest: str,
        every: int = 1,
        caller: Caller | None = None,
        outer_answers: AnswerSource | None = None,
        outer: Recorder | None = None,
        lanes: Mapping[str, int] = {},
    ) -> None:
        """``every`` is the number of steps between saves, or 0 to save only at the end."""
        self.program, self.visit, self.ns = program, visit, ns
        self._state, self._scope, self._every, self._caller = state, scope, every, caller
        self.freezer: Freezer = outer.freezer if outer else Freezer()
        self.freezer.lull = None  # a subgraph that failed in one may be tried again
        self.lulls: Lulls | None = None
        self.encoder = Encoder(program, self.freezer, {} if outer else visit.thawers)
        items = outer.writer.items if outer else None
        while items and items.outer and ns.persistent and visit.thread.holding:
            items = items.outer  # the records of the graphs in between may never be stored
        self.writer: CheckpointWriter = CheckpointWriter(
            visit.thread,
            ns.text,
            encode=self.encoder.value,
            origin=origin,
            right=scope,
            stored=stored,
            latest=latest,
            lanes=lanes,
            outer=items,
            outer_sharing=outer.writer.sharing_for_a_subgraph() if outer and not ns.persistent else None,
        )
        self.encoder.items = self.writer.items
        self.handovers: Handovers = Handovers(program, outer.handovers if outer else None, saves_each_step=every == 1)
        if program.kinds:
            self.writer.chain.declare(program.kinds)
        self.answers = Answers(self.writer, program.codec, outer_answers)
        self.resumed = False
        """Whether the current step was first planned by an earlier run."""
        self.aliases = stored.record.aliases if stored else {}
        """For the current step's nodes that have been renamed since then, the names that they had."""
        self.results: Mapping[str, TaskRecord] = {}
        """What an earlier run stored about the step's tasks and their calls."""
        self.places: dict[str, list[NoteRecord]] = {}
        """The numbers that the step's tasks have given to their coroutines and threads, by task id."""
        self._noted: set[str] = set()
        self._memory = stored.record.memory if stored else {}
        """For each persistent subgraph, the checkpoint from which its next call goes on."""
        self._new_memory: dict[str, str] = {}

    @property
    def checkpoint(self) -> CheckpointRecord:
        """The checkpoint that the current step started from, whether or not it is stored."""
        assert self.writer.record is not None
        return self.writer.record

    def resume(self, results: Mapping[str, TaskRecord], notes: Sequence[NoteRecord], *, resumed: bool = True) -> None:
        """Go on with a step that an earlier run began."""
        self.resumed, self.results = resumed, results
        self.begun_in_format_1 = {key.partition("/")[0] for key, record in results.items() if record.old_names}
        self.learn_places([note for note in notes if note.kind == "place"])
        self._noted.update(note.name for note in notes)

    def prefetch_calls(self) -> Steps[None]:
        """Put the results of earlier runs' calls in their records, so that none has to be read as it comes up."""
        for write in self._results_of_calls(""):
            write[1] = yield from self._with_items(write[1])

    def _with_items(self, stored: bytes) -> Steps[bytes]:
        if isinstance(stored, Resolved) or not is_manifest(stored):
            return stored
        return (yield from self.writer.sharing.resolved(stored))

    def result_of_call(self, stored: bytes) -> Steps[bytes]:
        """The encoded result of a call that an earlier run has stored, given what its record holds."""
        stored = yield from self._with_items(stored)
        if not isinstance(stored, Resolved):
            return stored
        yield from self.writer.sharing.learn(stored.stored)
        return stored.stored.plain()

    def inline_calls(self, task_id: str) -> Steps[None]:
        """Put those of one task in their records as plain bytes, for a worker that cannot reach the thread."""
        for write in self._results_of_calls(task_id):
            write[1] = yield from self.result_of_call(write[1])

    def _results_of_calls(self, prefix: str) -> list[StoredWrite]:
        calls = [record for key, record in self.results.items() if "/" in key and key.startswith(prefix)]
        return [record.writes[0] for record in sorted(calls, key=lambda record: record.started) if record.writes]

    def follow_lulls(self, outer: Recorder | None) -> None:
        """The run will tell ``lulls`` of each step. A subgraph has some only if the run around it hands one down."""
        if outer is None:
            self.lulls = Lulls(self.freezer, {})
        elif outer.lulls and (lull := outer.lulls.hand_down()) is not None:
            self.lulls = Lulls(self.freezer, lull)

    def restore(self, reader: CheckpointReader, stored: Stored, *, migrated: bool) -> None:
        """Put the state that the run goes on from into its channels."""
        decode = None if migrated else self.encoder.snapshot
        restore(self.program, reader, stored, self._state, self.writer.note, decode)
        if migrated:
            self.writer.migrate(stored.state, self._state)
        self.aliases = stored.record.aliases
        if stored.state.kinds or migrated:
            known = (name for name in stored.state.kinds if name in self.program.channels)
            self.writer.chain.declare(dict.fromkeys(known, "") | self.program.kinds)

    def learn_places(self, notes: Iterable[NoteRecord]) -> None:
        """Add to ``places``."""
        for note in notes:
            self.places.setdefault(note.subject, []).append(note)

    def start_over(self) -> None:
        """This is a new call of a subgraph, so the graph around it knows where the persistent ones stand."""
        self._memory = {}

    def remember(self, memory: Mapping[str, str] | None) -> None:
        """Have the next checkpoint go on from where a task left these persistent subgraphs."""
        for ns, checkpoint in (memory or {}).items():
            self._new_memory[ns] = max(checkpoint, self._new_memory.get(ns, ""))

    def remembered(self, ns: str) -> str:
        """The checkpoint from which a new call of a persistent subgraph goes on, or ""."""
        found = self._new_memory.get(ns) or self._memory.get(ns)
        return found or (self._caller.remembered(ns) if self._caller else "")

    def acts_on(self, heard: frozenset[str]) -> None:
        """What the next save stores depends on these answers."""
        if heard:
            self._heard |= heard

    def stage(
        self, source: str, step: int, ran: list[list[Any]], planned: Iterable[Any], seed: str | None = None
    ) -> None:
        """Make the state, as ``step`` left it, the current checkpoint."""
        if self._new_memory:
            self._memory, self._new_memory = self._memory | self._new_memory, {}
        names = []  # a plain loop, as each comprehension is a call before Python 3.12
        for task in planned:
            names.append(task.name)
        self.writer.stage(self._state, source, step, ran, names, self._memory, seed)
        if self.aliases:
            self.aliases = self.checkpoint.aliases = self.aliases if seed else {}

    def stage_copy(self, step: int, ran: list[list[Any]], planned: Iterable[Any], seed: str | None = None) -> None:
        """Make a checkpoint that changes nothing, from which a new branch grows."""
        self._state.stand_still()
        self.stage("fork", step, ran, planned, seed)

    def record_step(self, step: int, ran: Sequence[Any], planned: Sequence[Any]) -> bool:
        """Stage the step that was just committed, and say whether a save is due."""
        summary = []
        for task in ran:
            summary.append(summarize(task.id if self.aliases else task.place, task.name, task.outcome))
        self.stage("loop", step, summary, planned)
        if self.resumed:
            self.resumed, self.results = False, {}
            self.answers.load(ResumeRecord())
        if self.places:
            self.places, self._noted = {}, set()
        return self._every == 1 or (self._every > 1 and step % self._every == 0)

    def save(self, *, claim: bool = False, mark: str | None = None, may_wait: bool = False) -> Steps[None]:
        """Store the current checkpoint, and whatever is to go out with it. It ``may_wait`` for the next write."""
        save = self.writer.save(claim=claim, mark=mark, may_wait=may_wait)
        return self._around(save) if self._heard or self._caller else save

    def _around(self, save: Steps[None]) -> Steps[None]:
        if self._heard:
            heard, self._heard = self._heard, frozenset()
            yield from self.answers.mark_used(heard, self._scope)
        yield from save
        if self._caller:
            self._caller.reached(self.ns.text, self.checkpoint.id, self._memory)

    def put(
        self, records: Mapping[str, StepRecord], notes: Iterable[NoteRecord], heard: frozenset[str], right: Scope
    ) -> Steps[None]:
        """Store records of the current step now, with the notes and the answers that they depend on."""
        if heard:
            yield from self.answers.mark_used(heard, right)
        new = {note.name: note for note in notes if note.name not in self._noted}
        if records or new:
            yield from self.writer.put({**records, **new}, right)
        if new and right.may_write:
            self._noted.update(new)

    def unapplied_result(self) -> TaskRecord | None:
        """The record of the current step's only task, if that was left for a checkpoint which has not been made."""
        return self.writer.kept_result() if self.writer.record is self.writer.sealed else None

    def refuse(self, task_id: str, record: TaskRecord, error: BaseException) -> TaskRecord:
        """A task's result cannot be applied. It would fail the same way on every resume, so the task must run again."""
        self._heard = frozenset()
        self.writer.forget_result()
        log = [*record.log[:-1], *([started, seconds, repr(error), None] for started, seconds, *_ in record.log[-1:])]
        self.writer.keep(task_id, record := attrs.evolve(record, writes=None, error=repr(error), log=log))
        return record

    def note_ending(self, cause: str, detail: str) -> None:
        """Have the last save say why the run stops between two steps, which no task's record would."""
        note = NoteRecord("ended", detail, cause, time_ns())
        self.writer.keep(note.name, note)

    def close(
        self, records: Mapping[str, TaskRecord], *, rejected: str | None, paused: bool, mark: str | None
    ) -> Steps[None]:
        """The last save of a run, however it ended, given the ``records`` of its last step's tasks.

        ``rejected`` is an answer that its question refused. Without a ``mark``, the records say how the thread stands.
        """
        writer, thread = self.writer, self.visit.thread
        yield from thread.outwait_stale_writes()
        if writer.record is None or writer.torn or thread.torn:
            return
        self.answers.close(rejected)
        writer.mark_lanes()
        if mark is None and self._caller is None and (records or writer.record.next or writer.record.amended):
            mark = OpenStep(writer.record, {**self.results, **records}, self.answers.record).mark
        yield from self.save(mark=mark)
        if self._caller is None:
            self.leave_state()
            return
        if writer.outer_sharing:
            for value in writer.items.values.values():
                yield from writer.outer_sharing.learn(value)
        for record in records.values():
            if record.writes is None:
                self.remember(record.memory)
        self._caller.reached(self.ns.text, writer.record.id, self._new_memory, paused=paused)

    def leave_state(self) -> None:
        """The outermost graph has made its last save. Whoever goes on from there need not read the state."""
        chain, thread = self.writer.chain, self.visit.thread
        known = Known(self.checkpoint.id, chain.state, chain.framed, self._every > 0)
        Recent.of(thread.saver).put(thread.id, known, chain.items.values, self.visit.thawers)


def summarize(which: int | str, name: str, done: Done) -> list[Any]:
    """A task as the checkpoint after its step lists it."""
    wrote = []
    for write in done.writes:
        wrote.append(write[0])
    return [which, name, wrote, done.routes]
