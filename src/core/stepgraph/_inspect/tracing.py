"""Gathers a whole thread, with its forks and subgraphs, as the plain data that the trace page shows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from stepgraph._effects import Steps
from stepgraph._inspect.changes import Line, difference, shown
from stepgraph._inspect.explaining import last_record
from stepgraph._inspect.explanation import Reason
from stepgraph._inspect.facts import StepFacts
from stepgraph._inspect.reasons import reason_for, steps_named
from stepgraph._inspect.timeline import Moment, Step, Timeline, Turn, open_step, steps_between
from stepgraph._inspect.wiring import Wiring
from stepgraph._kernel.channel import MISSING, describe
from stepgraph._names import BRANCH, JOIN, PRIVATE
from stepgraph._program.compiled import CompiledGraph, program_of
from stepgraph._storage.encoded_state import EncodedState
from stepgraph._storage.formats.records import AFTER, CHECKPOINTS, CheckpointRecord
from stepgraph._storage.reader import CheckpointReader
from stepgraph._threads.owners import open_reader, owner_of
from stepgraph.constants import TASKS

Json = dict[str, Any]

_COMPARED = 65_536
"""A value of more stored bytes is not decoded again at every step, which would take quadratic time."""
_TASKS_SHOWN = 25


def trace(graph: CompiledGraph, config: Mapping[str, Any]) -> Steps[Json]:
    """The thread's root namespace, then those of its subgraphs."""
    program = program_of(graph)
    root = yield from open_reader(program, config)
    yield from last_record(root, None)
    scopes, wirings = [], {}
    for ns in (yield from root.thread.namespaces()):
        reader = CheckpointReader(root.thread, ns)
        try:
            owner = yield from owner_of(program, reader)
        except ValueError:  # a graph that a node made while it ran cannot be asked about its triggers
            continue
        timeline = Timeline(owner, reader, whole=True)
        if owner not in wirings:
            wirings[owner] = Wiring(timeline.program)
        scopes.append((yield from _Scope(timeline, wirings[owner]).read()))
    return {"thread": root.thread.id, "graph": program.name, "scopes": scopes}


@attrs.define
class _Branch:
    """Where the reading of one line of checkpoints stands."""

    facts: StepFacts
    moment: Moment | None = None
    column: int | None = None
    stale: set[str] | None = None
    """The nodes whose reasons may differ from the last ones given; None for all."""

    def fork(self) -> _Branch:
        return attrs.evolve(self, facts=self.facts.fork())


class _Scope:
    """One namespace. A column repeats nothing: an idle node's reason holds until a later column replaces it."""

    def __init__(self, timeline: Timeline, wiring: Wiring) -> None:
        self.timeline, self.wiring, self.program = timeline, wiring, wiring.program
        self.columns: list[Json] = []
        self.reasons: dict[Reason, int] = {}
        self.nodes = dict.fromkeys(self.program.nodes)
        self.channels = dict.fromkeys(self.program.state_view.names)

    def read(self) -> Steps[Json]:
        records = yield from self._records()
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
            parent, branch.moment = (
                branch.moment,
                (yield from self.timeline.moment(record, branch.moment, later[record.id])),
            )
            for step in steps_between(parent, branch.moment):
                self._add(branch, step)
            if record.id not in continued:
                self._add(branch.fork(), open_step(branch.moment))
            if children[record.id]:
                waiting[record.id] = branch
        waking = self.program.topology.waking
        channels = [name for name in self.channels if name != PRIVATE]
        triggers = waking.difference(self.program.state_view.names)
        return {
            "ns": self.timeline.reader.ns,
            "nodes": list(self.nodes),
            "state": [name for name in channels if name not in triggers],
            "triggers": [name for name in channels if name in triggers],
            "reasons": [attrs.asdict(reason) for reason in self.reasons],
            "columns": self.columns,
        }

    def _records(self) -> Steps[list[CheckpointRecord]]:
        reader, records = self.timeline.reader, []
        rows = yield from reader.thread.read(reader.ns, CHECKPOINTS, CHECKPOINTS + AFTER, None)
        for key, _ in rows:
            record = yield from reader.need(key.removeprefix(CHECKPOINTS), len(rows))
            if record.parent:
                yield from reader.need(record.parent)
            records.append(record)
        return records[::-1]

    def _add(self, branch: _Branch, step: Step) -> None:
        facts, record = branch.facts, step.after.record if step.after else None
        earlier = facts.updated
        facts.begin(step)
        ordinary = step.source == "loop" and step.before and step.after and not step.before.commanded
        asked = {*step.turns, *(branch.stale if ordinary and branch.stale is not None else self.program.nodes)}
        reasons = {node: reason_for(facts, node) for node in sorted(asked)}
        self.nodes.update(dict.fromkeys(step.turns))
        self.columns.append(
            {
                "step": step.number,
                "source": step.source,
                "parent": branch.column,
                "checkpoint": record and record.id,
                "time": record and record.created_at,
                "missing": steps_named([step.missing]) if step.missing else None,
                "reasons": [[node, self.reasons.setdefault(why, len(self.reasons))] for node, why in reasons.items()],
                "tasks": [[node, self._tasks(step, turns)] for node, turns in step.turns.items()],
                "changes": self._changes(step),
            }
        )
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

    def _tasks(self, step: Step, turns: Sequence[Turn]) -> Json:
        # What is stored of a task that an update or an input replaced may come from another branch.
        results = [turn.result for turn in turns if turn.result and step.source in ("loop", "open")]
        listed = sorted(results, key=lambda result: result.writes is not None)[:_TASKS_SHOWN]
        decode = self.program.codec.decode
        started = min((result.started for result in results), default=0)
        return {
            "count": len(turns),
            "seconds": max((result.started + result.seconds - started for result in results), default=None),
            "handled": any(result.error and result.writes is not None for result in results),
            "asked": any(turn.result and turn.result.interrupts for turn in turns),
            "results": [
                {
                    "seconds": result.seconds,
                    "error": result.error,
                    "writes": [
                        [name, shown(decode(data, repr(name)))]
                        for name, data in result.writes or ()
                        if name != PRIVATE and not name.startswith((BRANCH, JOIN))
                    ],
                    "subgraphs": list(result.children),
                }
                for result in listed
            ],
        }

    def _changes(self, step: Step) -> list[list[Any]]:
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
                changes.append([name, change | self._values(name, old.values.get(name), new.values.get(name))])
        return changes

    def _values(self, name: str, old: bytes | None, new: bytes | None) -> Json:
        lines: list[Line]
        if name in self.program.topology.untracked:
            return {"available": True, "lines": [("", "This channel is untracked, so its value is never stored.")]}
        if (size := max(len(old or b""), len(new or b""))) > _COMPARED:
            lines = [
                ("", f"At {size // 1024} KiB the value is too large to compare. The writers show what they wrote.")
            ]
            return {"available": new is not None, "lines": lines}
        (before, _), (after, description) = self._read(name, old), self._read(name, new)
        lines = [] if name.startswith((BRANCH, JOIN)) else difference(before, after)
        partial = after is MISSING and new is not None and name != TASKS
        return {"available": after is not MISSING, "partial": partial, "description": description, "lines": lines}

    def _read(self, name: str, data: bytes | None) -> tuple[Any, str | None]:
        """The value that a snapshot stands for, and what its channel says of it."""
        snapshot = MISSING if data is None else self.program.codec.decode(data, repr(name))
        spec = self.program.topology.channels.get(name)
        if spec is None:
            return snapshot, "is not in this version of the graph"
        channel = spec.from_checkpoint(snapshot)
        return channel.get() if channel.is_available() else MISSING, describe(channel)
