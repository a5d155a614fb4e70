"""Which stored checkpoint a run, or a call of a subgraph, goes on from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from stepgraph._effects import Steps
from stepgraph._program.program import Program
from stepgraph._run.persist.history import AttemptHistory
from stepgraph._run.persist.migrating import Reused, migrated, warn_of_lost_keys
from stepgraph._run.persist.visit import Visit
from stepgraph._storage import memory
from stepgraph._storage.formats.records import CheckpointRecord
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.recent import Known, Recent
from stepgraph._storage.thread import StoredThread
from stepgraph._storage.views import configurable_of
from stepgraph._types.namespace import Namespace


@attrs.frozen(kw_only=True)
class Location:
    """Where a run begins."""

    visit: Visit
    reader: CheckpointReader
    stored: Stored | None = None
    original: Stored | None = None
    """What is really stored, if migrations have made ``stored`` of it."""
    latest: str = ""
    """The namespace's newest checkpoint."""
    lanes: Mapping[str, int] = attrs.Factory(dict)
    """How many items each lane has at that one, where the run does not go on from it."""
    repeated: bool = False
    """Whether this very call of a subgraph has been made before, so that it goes on and ignores its input."""

    def for_program(self, program: Program, reused: Reused | None) -> Location:
        """The same, with the checkpoint as that graph reads it."""
        if self.stored is None:
            return self
        found = self.stored
        if program.migration_counts or program.kinds:  # only these look at a value's bytes
            found = found._replace(state=found.state.joined())
        stored = migrated(program, self.reader.thread.id, found, reused)
        warn_of_lost_keys(program, stored)
        if stored is self.stored:
            return self
        return attrs.evolve(self, stored=stored, original=None if stored is found else found)


def load(reader: CheckpointReader, checkpoint: str | None, known: Known | None = None) -> Steps[Stored | None]:
    """A checkpoint to go on from, by default the newest. One that was asked for by id must exist."""
    stored = yield from reader.load(checkpoint, known)
    if checkpoint and stored is None:
        raise ValueError(
            f"Thread {reader.thread.id!r} has no checkpoint {checkpoint!r}. It may have been pruned: "
            "get_state_history() lists those that exist."
        )
    if stored:
        yield from memory.complete(reader, stored.record, stored.results)
    return stored


def located(
    visit: Visit, reader: CheckpointReader, stored: Stored | None, latest: str, *, repeated: bool = False
) -> Steps[Location]:
    """The location of a run that goes on from ``stored``."""
    lanes = {}
    if latest and not (stored and stored.record.id == latest):
        lanes = (yield from reader.state((yield from reader.need(latest)))).lanes
    return Location(visit=visit, reader=reader, stored=stored, latest=latest, lanes=lanes, repeated=repeated)


def locate_root(thread: StoredThread, config: Mapping[str, Any]) -> Steps[Location]:
    """The checkpoint that the config names or, if that is a subgraph's, the outermost one around it."""
    asked, pins = configurable_of(config), {}
    if checkpoint := asked.get("checkpoint_id"):
        ns = asked.get("checkpoint_ns") or ""
        inner = (yield from load(CheckpointReader(thread, ns, skips_calls=True), checkpoint)) if ns else None
        pins = {**(asked.get("checkpoint_map") or inner.record.parents if inner else {}), ns: checkpoint}
    reader, visit = CheckpointReader(thread, "", skips_calls=True), Visit(thread, pins)
    known, visit.thawers = Recent.of(thread.saver).take(thread.id)
    return (yield from located(visit, reader, (yield from load(reader, pins.get(""), known)), thread.latest))


def locate_call(history: AttemptHistory, task_id: str, ns: Namespace) -> Steps[Location]:
    """Where an attempt's call of a subgraph begins."""
    visit = history.recorder.visit
    if history.first_run and not ns.persistent:
        return Location(visit=visit, reader=CheckpointReader(visit.thread, ns.text))
    reader = history.recorder.writer.sharing.reader.beside(ns.text)
    latest, left_at = (yield from reader.latest_id()), history.earlier.children.get(ns.text, "")
    if left_at > latest:
        yield from reader.need(left_at)  # which reports it as missing
    checkpoint, repeated = "", True
    if ns.text in visit.pins:
        checkpoint = visit.pins[ns.text]
        pinned = yield from reader.find(checkpoint)
        repeated = not ns.persistent or bool(left_at) or (pinned is not None and pinned.caller == task_id)
    elif latest and _is_own((yield from reader.need(latest)), history, task_id, ns):
        checkpoint = latest
    elif left_at:
        checkpoint = (yield from memory.with_updates(reader, left_at, latest))[0]
    elif ns.persistent and (checkpoint := max(history.remembered(ns.text), visit.left_at(ns.text))):
        yield from reader.need(checkpoint)
        checkpoint, repeated = (yield from memory.with_updates(reader, checkpoint, latest))[0], False
    stored = (yield from load(reader, checkpoint)) if checkpoint else None
    return (yield from located(visit, reader, stored, latest, repeated=repeated and bool(stored)))


def _is_own(record: CheckpointRecord, history: AttemptHistory, task_id: str, ns: Namespace) -> bool:
    """Whether the attempt made this checkpoint, or an earlier attempt whose call it goes on with."""
    if ns.persistent and record.caller != task_id:
        return False
    outer = history.recorder
    same_branch = record.format == 1 or record.parents.get(outer.ns.text) == outer.checkpoint.id
    return same_branch and (record.attempt == history.identity or ns.text in history.earlier.children)
