"""Gathers a whole thread, with its forks and subgraphs, as the plain data that the trace page shows.

Each namespace is a *scope*, and each of its steps a *column*. Values and reasons are listed once, and go by number.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import attrs

from stepgraph._effects import Steps
from stepgraph._inspect.attempts import endings_in
from stepgraph._inspect.changes import difference
from stepgraph._inspect.explaining import last_record
from stepgraph._inspect.explanation import Reason
from stepgraph._inspect.facts import StepFacts
from stepgraph._inspect.messages import message_at
from stepgraph._inspect.reasons import reason_for, steps_named
from stepgraph._inspect.timeline import Forgiving, Moment, Step, Timeline, open_step, steps_between
from stepgraph._inspect.traced_tasks import Json, StepTasks, filled
from stepgraph._inspect.values import Values
from stepgraph._inspect.wiring import Wiring
from stepgraph._kernel.channel import MISSING, describe, overrides, snapshot_is_value
from stepgraph._names import BRANCH, JOIN, PRIVATE
from stepgraph._program.program import Program
from stepgraph._run.config import merge
from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats.records import AFTER, CHECKPOINTS, CheckpointRecord
from stepgraph._storage.reader import CheckpointReader
from stepgraph._storage.standing import standing_of
from stepgraph._storage.views import configurable_of
from stepgraph._threads.owners import UnknownSubgraphError, open_reader, owner_of, stand_in
from stepgraph._types.namespace import Namespace
from stepgraph.constants import START, TASKS
from stepgraph.errors import SerializationError


def trace(program: Program, config: Mapping[str, Any]) -> Steps[Json]:
    """The thread's root namespace, then those of its subgraphs. The config says where the page opens."""
    asked = yield from open_reader(program, config)
    checkpoint = configurable_of(merge(program.config, config)).get("checkpoint_id")
    last = yield from last_record(asked, checkpoint)
    shared, wirings = _Shared(Values(Forgiving(program))), dict[Program, Wiring]()
    for ns in (yield from asked.thread.namespaces()):
        reader = asked.beside(ns)
        if records := (yield from _records(reader)):
            owner = yield from _owner(program, reader)
            timeline = Timeline(owner, reader, whole=True)
            if owner not in wirings:
                wirings[owner] = Wiring(timeline.program)
            shared.scopes.append((yield from _Scope(timeline, wirings[owner], shared).read(records)))
    values, standing = shared.values, (yield from standing_of(asked.thread))
    messages = ((number, message_at(values, number)) for number in range(len(values.entries)))
    return {
        "thread": asked.thread.id,
        "graph": _given_name(program),
        "status": standing.status,
        "problem": standing.problem,
        "opens": [asked.ns, last.id] if checkpoint or asked.ns else None,
        "scopes": shared.scopes,
        "reasons": [attrs.asdict(reason) for reason in shared.reasons],
        "messages": {number: message for number, message in messages if message},
        "values": values.entries,
    }


def _given_name(program: Program) -> str:
    return "" if program.name == "LangGraph" else program.name  # the default, which ported programs expect


def _owner(program: Program, reader: CheckpointReader) -> Steps[Program]:
    try:
        return (yield from owner_of(program, reader))
    except UnknownSubgraphError:  # a node made that graph while it ran, so only what is stored can be shown
        stored = yield from reader.load()
        assert stored is not None
        return stand_in(program, stored)


def _records(reader: CheckpointReader) -> Steps[list[CheckpointRecord]]:
    """All of a namespace's, oldest first."""
    records = []
    rows = yield from reader.thread.read(reader.ns, CHECKPOINTS, CHECKPOINTS + AFTER, None)
    for key, _ in rows:
        record = yield from reader.need(key.removeprefix(CHECKPOINTS), len(rows))
        if record.parent:
            yield from reader.need(record.parent)
        records.append(record)
    return records[::-1]


class _Caller(NamedTuple):
    """A task, as the subgraphs that it called see it."""

    address: tuple[int, int, int]
    """The numbers of its scope, its column, and its place among that column's tasks."""
    checkpoint: str
    answers: Mapping[str, bytes]


@attrs.define
class _Shared:
    """What all scopes add to."""

    values: Values
    scopes: list[Json] = attrs.Factory(list)
    reasons: dict[Reason, int] = attrs.Factory(dict)
    callers: dict[str, list[_Caller]] = attrs.Factory(dict)
    """By task id. A fork may repeat a task under the same id."""
    bare: set[type] = attrs.Factory(set)
    """The kinds of channel whose snapshot has proved to be their value, which spares decoding it."""


@attrs.define
class _Branch:
    """Where the reading of one line of checkpoints stands."""

    facts: StepFacts
    moment: Moment | None = None
    column: int | None = None
    stale: set[str] | None = None
    """The nodes whose reasons may differ from the last ones given; None for all."""
    held: dict[str, int | None] = attrs.Factory(dict)
    """Each channel's value."""

    def fork(self) -> _Branch:
        return attrs.evolve(self, facts=self.facts.fork(), held=dict(self.held))


class _Scope:
    """One namespace. A column repeats nothing: an idle node's reason holds until a later column replaces it."""

    def __init__(self, timeline: Timeline, wiring: Wiring, shared: _Shared) -> None:
        self.timeline, self.wiring, self.program = timeline, wiring, wiring.program
        self.shared, self.values = shared, shared.values
        self.ns = Namespace(timeline.reader.ns)
        self.columns: list[Json] = []
        self.left: set[str] = set()
        """The checkpoints that those columns started from."""
        self.nodes = dict.fromkeys(self.program.nodes)
        self.channels = dict.fromkeys(self.program.state_view.names)

    def read(self, records: list[CheckpointRecord]) -> Steps[Json]:
        children = Counter(record.parent for record in records)
        continued = {record.parent for record in records if record.source != "fork"}
        later: defaultdict[str | None, list[CheckpointRecord]] = defaultdict(list)
        for record in records:
            later[record.parent].append(record)
        waiting: dict[str | None, _Branch] = {}
        for record in records:
            children[record.parent] -= 1
            if record.parent not in waiting:
                branch = _Branch(StepFacts(self.wiring))
            else:
                branch = waiting[record.parent].fork() if children[record.parent] else waiting.pop(record.parent)
            parent = branch.moment
            branch.moment = yield from self.timeline.moment(record, parent, later[record.id])
            for step in steps_between(parent, branch.moment):
                self._add(branch, step)
            if record.id not in continued:
                self._add(branch.fork(), open_step(branch.moment))
            if children[record.id]:
                waiting[record.id] = branch
        channels = [name for name in self.channels if name != PRIVATE]
        triggers = self.program.topology.waking.difference(self.program.state_view.names)
        triggers |= {name for name in channels if name == START or name.startswith((BRANCH, JOIN))}
        return {
            "ns": self.ns.text,
            "name": _given_name(self.program),
            "path": [level.name for level in self.ns.levels],
            "nodes": list(self.nodes),
            "state": [name for name in channels if name not in triggers],
            "triggers": [name for name in channels if name in triggers],
            "columns": self.columns,
        }

    def _add(self, branch: _Branch, step: Step) -> None:
        facts, record, known = branch.facts, step.after.record if step.after else None, self.shared.reasons
        earlier = facts.updated
        facts.begin(step)
        ordinary = step.source == "loop" and step.before and step.after and not step.before.commanded
        asked = {*step.turns, *(branch.stale if ordinary and branch.stale is not None else self.program.nodes)}
        reasons = {node: reason_for(facts, node) for node in sorted(asked)}
        self.nodes.update(dict.fromkeys(step.turns))
        caller, first = self._caller(step), self._is_first(step)
        endings = endings_in(step.before.stored.results) if step.before and (first or not step.after) else []
        column = {
            "step": step.number,
            "source": step.source,
            "parent": branch.column,
            "caller": caller and caller.address,
            "checkpoint": record and record.id,
            "time": record and round(record.time / 1e9, 5),
            "missing": steps_named([step.missing]) if step.missing else None,
            "reasons": [[node, known.setdefault(why, len(known))] for node, why in reasons.items()],
            "tasks": self._tasks(step, caller, first),
            "endings": [ending._asdict() for ending in endings],
            "changes": self._changes(step, branch.held),
        }
        self.columns.append(filled(column))
        facts.end()
        branch.column = len(self.columns) - 1
        branch.stale = self._stale(step, earlier, reasons) if ordinary else None

    def _stale(self, step: Step, updated: frozenset[str], reasons: Mapping[str, Reason]) -> set[str]:
        """The nodes whose triggers or sources this step touched."""
        assert step.after is not None
        index, out_of = self.program.topology.trigger_to_nodes, self.wiring.out_of
        return {
            *(node for node in step.turns if node in self.program.nodes),
            *(link.target for node in step.turns for link in out_of.get(node, ()) if link.target in self.program.nodes),
            *(node for name in (*updated, *step.after.record.changed) for node in index.get(name, ())),
            *(node for node, reason in reasons.items() if reason.kind in ("held", "waiting")),
            *(self.wiring.orphans if any(routes for _, _, routes in step.writers()) else ()),
        }

    def _is_first(self, step: Step) -> bool:
        """Whether no earlier column started from the same checkpoint."""
        origin = step.before.record.id if step.before else ""
        first = origin not in self.left
        self.left.add(origin)
        return first

    def _caller(self, step: Step) -> _Caller | None:
        """The task that a subgraph took this step for."""
        moment = step.after or step.before
        assert moment is not None
        for identity in (moment.record.caller or "", *(level.task_id for level in reversed(self.ns.levels))):
            if found := self.shared.callers.get(identity):
                return next((one for one in found if one.checkpoint in moment.record.parents.values()), found[0])
        return None

    def _tasks(self, step: Step, caller: _Caller | None, first: bool) -> list[Json]:
        answers = caller.answers if caller else {}
        if step.before and (resume := step.before.stored.results.resume):
            answers = {**answers, **resume.answers}
        origin, tasks = step.before.record.id if step.before else "", list[Json]()
        for identity, task in StepTasks(self.values, step, answers, first=first):
            if origin and task["status"] != "dropped":
                address = len(self.shared.scopes), len(self.columns), len(tasks)
                self.shared.callers.setdefault(identity, []).append(_Caller(address, origin, answers))
            tasks.append(task)
        return tasks

    def _changes(self, step: Step, held: dict[str, int | None]) -> list[list[Any]]:
        if step.after is None:
            return []
        old = step.before.stored.state if step.before else step.since or EncodedState()
        new, causes = step.after.stored.state, step.after.record.changed
        writers: dict[str, dict[str, None]] = {}
        for name, wrote, _ in step.writers():
            for channel in wrote:
                writers.setdefault(channel, {})[name] = None
        changes = []
        for name in step.after.record.versions if step.before else new.versions:
            if name != PRIVATE and new.versions[name] != old.versions.get(name):
                self.channels[name] = None
                change = {
                    "version": new.versions[name],
                    "previous": old.versions.get(name, 0),
                    "cause": causes.get(name, "earlier"),
                    "writers": list(writers.get(name, ())),
                }
                changes.append([name, filled(change | self._contents(name, new.values.get(name), held))])
        return changes

    def _contents(self, name: str, data: bytes | None, held: dict[str, int | None]) -> Json:
        if name in self.program.topology.untracked:
            remark = "This channel is untracked, so its value is never stored."
            return {"available": True, "edits": [("remark", "", remark)]}
        value, description = self._read(name, data)
        fields = {
            "available": value is not None,
            "partial": value is None and data is not None and name != TASKS,
            "description": None if description in ("holds a value", "is empty") else description,
        }
        if name.startswith((BRANCH, JOIN)):
            return fields
        edits, held[name] = list(difference(self.values, held.get(name), value)), value
        return fields | {"value": value, "edits": edits}

    def _read(self, name: str, data: bytes | None) -> tuple[int | None, str | None]:
        """The value that a snapshot stands for, and what its channel says of it."""
        spec, codec = self.program.topology.channels.get(name), self.program.codec
        if spec is None:
            return None if data is None else self.values.add(data), "is not in this version of the graph"
        speaks = hasattr(spec, "describe") and overrides(spec, "describe")
        if (
            data is not None
            and not speaks
            and (name == START or type(spec) in self.shared.bare or snapshot_is_value(spec))
        ):
            return self.values.add(data), None
        snapshot = MISSING if data is None else codec.decode(data, repr(name))
        channel = spec.from_checkpoint(snapshot)
        if not channel.is_available():
            return None, describe(channel)
        if channel.get() is snapshot:
            self.shared.bare.add(type(spec))
        elif name != TASKS:
            with suppress(SerializationError):  # then the snapshot is shown in its place
                data = codec.encode(channel.get(), repr(name))
        return None if data is None else self.values.add(data), describe(channel)
