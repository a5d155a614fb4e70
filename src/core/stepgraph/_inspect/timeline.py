"""Turns stored checkpoints back into supersteps. The kernel itself says how each trigger stood."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import attrs

from stepgraph._effects import Steps
from stepgraph._kernel.state import GraphState
from stepgraph._program.program import Program
from stepgraph._run.input import Planned
from stepgraph._run.persist.migrating import migrated
from stepgraph._run.persist.restoring import restore
from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats.records import CheckpointRecord, Route, TaskRecord
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._storage.values.packing import pack
from stepgraph.constants import START
from stepgraph.errors import PluginError, SerializationError

_AHEAD = 64
_PRESENT = pack(True)
"""Stands for a value of which it matters only that there is one."""


class Turn(NamedTuple):
    """One task of a step."""

    name: str
    sent: bool
    """Whether a Send is known to have made it."""
    result: TaskRecord | None
    applied: bool
    """Whether the thread went on from its writes."""
    place: int = -1
    """Its Send's place in the queue, if it has one."""


@attrs.define
class Moment:
    """A checkpoint, with a state that holds only the channels that can wake a node."""

    stored: Stored
    triggers: GraphState
    planned: list[Planned]
    commanded: list[str]
    """The channels that ``Command`` inputs have changed since."""
    original: EncodedState
    """The state before any migration, from which the next record's follows."""

    @property
    def record(self) -> CheckpointRecord:
        """The checkpoint's record."""
        return self.stored.record

    def turns(self, *, applied: bool) -> Iterator[Turn]:
        """The tasks that were planned from here."""
        record, _, results = self.stored
        for task in self.planned:
            result = results.tasks.get(record.task_id(task.name, task.place))
            yield Turn(task.name, task.place >= 0, result, applied, task.place)


@attrs.define
class Step:
    """One superstep, or what took its place. Either of its checkpoints may not be stored."""

    number: int
    before: Moment | None
    after: Moment | None
    turns: dict[str, list[Turn]]
    starts_run: bool = False
    missing: range = range(0)
    """The steps just before it of which nothing is stored."""
    since: EncodedState | None = None
    """With no ``before``, the latest earlier state that is stored."""

    @property
    def source(self) -> str:
        """Its checkpoint's source. Past the last one, "open" if it has turns, or else "end"."""
        if self.after:
            return self.after.record.source
        if not self.turns:
            return "end"
        return "loop" if all(turn.applied for turns in self.turns.values() for turn in turns) else "open"

    def stands_in_for(self, node: str) -> bool:
        """Whether this is an update in that node's name."""
        return self.source == "update" and any(name == node for name, _, _ in self.writers())

    def writers(self) -> Iterator[tuple[str, list[str], list[Route]]]:
        """Each task that the step applied: its node, the channels that it wrote, and its choices."""
        if self.after and self.source != "fork":  # a fork repeats its parent's tasks
            yield from ((task.name, task.wrote, task.routes) for task in self.after.record.tasks())
        elif self.source == "loop":
            for result in (turn.result for turns in self.turns.values() for turn in turns):
                if result:
                    yield result.name, [name for name, _ in result.writes or ()], result.routes


class Forgiving(ValueCodec):
    """Reads a value whose class is gone as its type name and fields, so that old threads can be looked at."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.registry, opaque=True)
        self._exact = program.codec

    def for_key(self, key: str) -> ValueCodec:
        return self

    def decode(self, data: bytes, what: str) -> Any:
        try:
            return self._exact.decode(data, what)
        except (SerializationError, PluginError):
            return super().decode(data, what)


class Timeline:
    """Reads one namespace forwards. ``whole`` keeps the values of the state too."""

    def __init__(self, program: Program, reader: CheckpointReader, *, whole: bool = False) -> None:
        self.program, self.reader, self._whole = program.with_codec(Forgiving(program)), reader, whole
        if program.migration_counts:  # which channels can wake a node is known only by today's names
            self._whole = True

    def moment(
        self, record: CheckpointRecord, parent: Moment | None, later: list[CheckpointRecord] | None
    ) -> Steps[Moment]:
        """The moment at a record, given that at its parent and the records after it, where those are known."""
        waking = self.program.topology.waking
        if parent and record.depth:
            change = record if self._whole else attrs.evolve(record, values=_only(record.values, waking))
            try:
                state = parent.original.after([change])
            except (ValueError, TypeError, IndexError) as error:
                raise self.reader.thread.damaged(self.reader.ns, record.id, f"is damaged: {error}") from error
        else:
            state = yield from self.reader.state(record)
        values = state.values if self._whole else _only(state.values, waking)
        state = yield from self.reader.joined(record, attrs.evolve(state, values=values))
        results = yield from self.reader.results(record, state if self._whole else None, later)
        original = state
        if self.program.migration_counts:
            record, state, results = migrated(
                self.program, self.reader.thread.id, Stored(record, state, results), past=True
            )
            record = attrs.evolve(record, versions=state.versions)  # its own are under the old names
        needed = _only(state.values, waking)
        if START in needed and START in self.program.nodes:  # a subgraph's input can be a whole conversation
            needed[START] = _PRESENT
        lean = Stored(record, attrs.evolve(state, values=needed), results)
        commanded: list[str] = []
        triggers = restore(self.program, self.reader, lean, amended=lambda _, changed: commanded.extend(changed))
        planned = triggers.plan(Planned)
        if not commanded:  # the graph may have changed since, and what was planned then is what counts
            then, now = set(record.next), {task.name for task in planned}
            planned = [task for task in planned if task.name in then]
            planned += [Planned(name, (), -1, None) for name in record.next if name not in now]
        return Moment(Stored(record, state, results), triggers, planned, commanded, original)

    def lineage(self, last: CheckpointRecord, step: int | None) -> Steps[list[CheckpointRecord]]:
        """The ancestors of a record, oldest first, back to the input of the run that has that step."""
        chain = [last]
        while (record := chain[-1]).parent:
            if record.source == "input" and (step is None or record.step < step):
                break
            if record.parent >= record.id:
                raise self.reader.thread.damaged(self.reader.ns, record.id, "is damaged: its parent is not before it")
            chain.append((yield from self.reader.need(record.parent, _AHEAD)))
        return chain[::-1]


def _only(values: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def _grouped(turns: Iterable[Turn]) -> dict[str, list[Turn]]:
    groups: dict[str, list[Turn]] = {}
    for turn in turns:
        groups.setdefault(turn.name, []).append(turn)
    return groups


def open_step(last: Moment) -> Step:
    """The step that a thread has not got past. It has no turns if the run has ended."""
    return Step(last.record.step + 1, last, None, _grouped(last.turns(applied=False)))


def steps_between(parent: Moment | None, child: Moment) -> Iterator[Step]:
    """The steps that are known on the way from one stored checkpoint to the next."""
    record = child.record
    loop, entered = record.source == "loop", record.source == "input"
    if parent and record.step == parent.record.step + 1:
        turns = () if record.source == "fork" else parent.turns(applied=loop)
        yield Step(record.step, parent, child, _grouped(turns), entered)
        return
    first, starts = -1, True
    if parent:
        first, earlier = parent.record.step + 1, parent.stored.state.seen.get(START)
        due = {task.name for task in parent.planned}
        starts = entered or not due or (START not in due and child.stored.state.seen.get(START) != earlier)
        if not starts:
            yield Step(first, parent, None, _grouped(parent.turns(applied=True)))
            first += 1
    elif record.parent or (record.source == "update" and record.step == 0):
        first = record.step  # the reader starts here, or the thread does
    turns = (Turn(task.name, False, None, True) for task in record.tasks() if loop)
    since = parent.stored.state if parent else EncodedState()
    yield Step(record.step, None, child, _grouped(turns), starts, range(first, record.step), since)
