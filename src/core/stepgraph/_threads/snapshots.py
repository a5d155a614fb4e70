"""Checkpoints as users see them: ``get_state`` and its history."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from stepgraph._effects import Steps
from stepgraph._kernel.state import GraphState
from stepgraph._program.program import Program
from stepgraph._run.input import Planned
from stepgraph._run.output.streams import as_listed
from stepgraph._run.persist.describing import describe_task
from stepgraph._run.persist.encoding import decode_writes
from stepgraph._run.persist.migrating import migrated, warn_of_lost_keys
from stepgraph._run.persist.restoring import check_resumable, restore
from stepgraph._run.tasks.attempt import CURRENT
from stepgraph._storage.formats.records import TaskRecord
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.views import addresses, configurable_of, despite_pruning
from stepgraph._threads.owners import UnknownSubgraphError, open_reader, owner_of, stand_in
from stepgraph._types.ids import repeatable_ids
from stepgraph._types.namespace import Namespace
from stepgraph._types.snapshots import PregelTask, StateSnapshot


def get_state(program: Program, config: Mapping[str, Any], subgraphs: bool) -> Steps[StateSnapshot]:
    """The checkpoint that the config names, or the thread as it stands."""
    return despite_pruning(partial(_read_state, program, config, subgraphs))


def _read_state(program: Program, config: Mapping[str, Any], subgraphs: bool) -> Steps[StateSnapshot]:
    reader = yield from open_reader(program, config, skips_calls=True)
    checkpoint = configurable_of(config).get("checkpoint_id")
    answered: Collection[str] = ()
    if reader.ns and not checkpoint and reader.thread.latest:  # a subgraph's answers are kept by the outermost graph
        outermost = CheckpointReader(reader.thread, "")
        record = yield from outermost.need(reader.thread.latest)
        if remembered := record.memory.get(reader.ns):
            yield from reader.need(remembered)
        resume = (yield from outermost.results(record)).resume
        answered = resume.answers if resume else ()
    found = yield from _Viewer(program, subgraphs).state(reader, checkpoint, dict(config), answered)
    reader.ask_for_merging()
    return found


class _Viewer:
    """Makes the snapshots for one request."""

    def __init__(self, outermost: Program, subgraphs: bool) -> None:
        self._outermost, self._subgraphs = outermost, subgraphs
        self._called: dict[str, list[str]] | None = None

    def owner(self, reader: CheckpointReader) -> Steps[Program | None]:
        """None where the graph is not at hand, but the namespace has checkpoints or is the calling task's own."""
        try:
            return (yield from owner_of(self._outermost, reader))
        except UnknownSubgraphError:
            is_callers = (attempt := CURRENT.get()) and attempt.ns.text == reader.ns
            if not (is_callers or (yield from reader.latest_id())):
                raise
            return None

    def state(
        self, reader: CheckpointReader, checkpoint: str | None, config: Any, answered: Collection[str]
    ) -> Steps[StateSnapshot]:
        program, stored = (yield from self.owner(reader)), (yield from reader.load(checkpoint))
        if stored is None:
            return StateSnapshot({}, (), config, None, None, None, (), ())
        if program:
            current = not checkpoint
            stored = migrated(
                program, reader.thread.id, stored, (lambda _: True) if current else None, past=not current
            )
            if current:
                warn_of_lost_keys(program, stored)
        if not checkpoint and stored.results.resume:
            answered = {*answered, *stored.results.resume.answers}
        called = (yield from self._calls(reader)) if self._subgraphs and stored.record.next else {}
        if program and not checkpoint:
            found = snapshot(program, reader, stored, current=True, answered=answered, called=called)
        else:
            found = snapshot(
                program or stand_in(self._outermost, stored), reader, stored, answered=answered, called=called
            )
        if not self._subgraphs:
            return found
        tasks = []
        for task in found.tasks:
            tasks.append((yield from self._opened(task, reader, stored.results.tasks.get(task.id), answered)))
        return found._replace(tasks=tuple(tasks))

    def _calls(self, reader: CheckpointReader) -> Steps[dict[str, list[str]]]:
        """The namespaces inside each task, by its id. A task that is still running has no record to name them."""
        if self._called is None:
            self._called = {}
            for ns in (yield from reader.thread.namespaces()):
                for level in Namespace(ns).levels:
                    self._called.setdefault(level.task_id, []).append(ns)
        return self._called

    def _opened(
        self, task: PregelTask, reader: CheckpointReader, record: TaskRecord | None, answered: Collection[str]
    ) -> Steps[PregelTask]:
        if not isinstance(task.state, dict):
            return task
        inner = reader.beside(task.state["configurable"]["checkpoint_ns"])
        left_at = record.children.get(inner.ns, "") if record else ""
        if left_at > (latest := (yield from inner.latest_id())):
            yield from inner.need(left_at)
        if not latest:  # it has not begun, so there is no graph to look for
            return task._replace(state=StateSnapshot({}, (), task.state, None, None, None, (), ()))
        return task._replace(state=(yield from self.state(inner, None, task.state, answered)))


def get_history(
    program: Program,
    config: Mapping[str, Any],
    matching: Mapping[str, Any] | None,
    before: Mapping[str, Any] | None,
    limit: int | None,
    found: deque[StateSnapshot],
) -> Steps[None]:
    """Put snapshots in ``found``, newest first."""
    reader = yield from open_reader(program, config, skips_calls=True)
    owner = yield from _Viewer(program, False).owner(reader)

    def visit(stored: Stored) -> None:
        stored = migrated(owner, reader.thread.id, stored, past=True) if owner else stored
        found.append(snapshot(owner or stand_in(program, stored), reader, stored))

    if checkpoint := configurable_of(config).get("checkpoint_id"):
        stored = yield from reader.load(checkpoint)
        if stored and limit != 0 and (matching or {}).items() <= stored.record.described().items():
            visit(stored)
    else:
        older_than = configurable_of(before).get("checkpoint_id")
        yield from reader.walk(visit, before=older_than, matching=matching, limit=limit)


def snapshot(
    program: Program,
    reader: CheckpointReader,
    stored: Stored,
    *,
    current: bool = False,
    answered: Collection[str] = (),
    called: Mapping[str, list[str]] | None = None,
) -> StateSnapshot:
    """``current`` shows the thread as it stands: with the work that its step in flight has finished."""
    record, _, results = stored
    state, view, ns = restore(program, reader, stored), program.state_view, Namespace(reader.ns)
    planned = state.plan(Planned)
    if current:
        check_resumable(program, reader, stored, planned)
    names = {task.name for task in planned}
    planned += [Planned(name, (), -1, None) for name in record.next if name not in names]
    added = {name: index for index, name in enumerate(program.nodes)} if len(planned) > 1 else {}
    tasks, finished, others = {}, {}, []
    for plan in as_listed(sorted(planned, key=lambda task: added.get(task.name, 0) if task.place < 0 else 0)):
        identity = record.task_id(plan.name, plan.place)
        outcome, inside = results.tasks.get(identity), (called or {}).get(identity, ())
        task = describe_task(program, view, reader.thread.id, ns, plan.name, plan.place, identity, outcome, inside)
        if current and outcome and outcome.writes is not None:
            finished[identity], task = outcome, task._replace(interrupts=())
        else:
            others.append(outcome)
        tasks[identity] = task._replace(interrupts=tuple(one for one in task.interrupts if one.id not in answered))
    if finished and others and all(other and other.interrupts and other.error is None for other in others):
        in_write_order = (record.task_id(plan.name, plan.place) for plan in planned)
        done = [finished[identity] for identity in in_write_order if identity in finished]
        state = _with_finished(program, state, record.id, done) or restore(program, reader, stored)
    waiting = [task.name for task in tasks.values() if task.id not in finished] or [
        task.name for task in tasks.values()
    ]
    config, parent = addresses(reader, record)
    return StateSnapshot(
        view.of(state.read(view.names)),
        tuple(waiting),
        config,
        record.described(),  # type: ignore[arg-type]
        record.created_at,
        parent,
        tuple(tasks.values()),
        tuple(interrupt for task in tasks.values() for interrupt in task.interrupts),
    )


def _with_finished(
    program: Program, state: GraphState, checkpoint: str, finished: Sequence[TaskRecord]
) -> GraphState | None:
    """None if the writes clash, which must not make the thread unreadable."""
    writes = [write for task in finished for write in decode_writes(program, task.writes or (), f"node {task.name!r}")]
    with suppress(Exception), repeatable_ids(checkpoint):
        state.commit((), writes)
        return state
    return None
