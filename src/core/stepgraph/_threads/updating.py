"""``update_state``: a step in which the caller supplies the nodes' results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import attrs

from stepgraph._complaints import suggest
from stepgraph._effects import Steps
from stepgraph._names import BRANCH
from stepgraph._program.program import Program
from stepgraph._run.config import merge
from stepgraph._run.entering import attach, calling_lease, origin_of
from stepgraph._run.execution.perform import write_result
from stepgraph._run.input import INPUT, Planned, input_writes
from stepgraph._run.outcome import Done
from stepgraph._run.output.streams import as_listed
from stepgraph._run.persist.encoding import decode_writes
from stepgraph._run.persist.lease import displace
from stepgraph._run.persist.locating import Location, load, located
from stepgraph._run.persist.recorder import Recorder, summarize
from stepgraph._run.persist.restoring import lost_triggers
from stepgraph._run.persist.turns import in_turn
from stepgraph._run.persist.visit import Visit
from stepgraph._run.run import Options, Run
from stepgraph._run.tasks.attempt import Attempt
from stepgraph._run.tasks.task import Task
from stepgraph._storage.formats import tokens
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.recent import Recent
from stepgraph._storage.thread import StoredThread
from stepgraph._storage.views import address, configurable_of, named_thread
from stepgraph._storage.writer import Origin
from stepgraph._threads.owners import open_reader, owner_of, saver_of
from stepgraph._types.commands import Command
from stepgraph._types.ids import repeatable_ids
from stepgraph._types.namespace import Namespace
from stepgraph._types.snapshots import Config, StateUpdate
from stepgraph.constants import END, START, TASKS
from stepgraph.errors import InvalidUpdateError

COPY = "__copy__"


def update_state(
    program: Program, config: Mapping[str, Any], supersteps: Sequence[Sequence[Any]], *, asynchronous: bool
) -> Steps[Config]:
    """Store one checkpoint for each superstep, and return the config of the last."""
    if not supersteps or not all(supersteps):
        raise ValueError("There is nothing to update: give at least one superstep, each with at least one update.")
    update = partial(_update, program, config, supersteps, asynchronous)
    if program.if_busy is None:
        return (yield from update(None))
    saver, name = saver_of(program), named_thread(merge(program.config, config))
    return (yield from in_turn(saver, name, program.if_busy, update, inside=calling_lease()))


def _update(
    program: Program,
    config: Mapping[str, Any],
    supersteps: Sequence[Sequence[Any]],
    asynchronous: bool,
    thread: StoredThread | None,
) -> Steps[Config]:
    reader = yield from open_reader(program, config, thread, skips_calls=True)
    if reader.thread.mark in tokens.UNDER_LEASE:  # the update ends it
        reader.thread.mark_as(tokens.UNMARKED)
    owner, checkpoint = (yield from owner_of(program, reader)), configurable_of(config).get("checkpoint_id")
    todo = [[StateUpdate(*update) for update in updates] for updates in reversed(supersteps)]
    for update in (update for updates in todo for update in updates):
        if update.as_node and update.as_node not in (END, INPUT, COPY):
            _check_node(owner, update.as_node)  # now, so that a typo in a later superstep stores nothing
    while todo:
        updates = todo.pop()
        if len(updates) > 1 and any(update.as_node in (END, INPUT, COPY) for update in updates):
            raise InvalidUpdateError(f"An update as {END}, {INPUT} or {COPY} must be alone in its superstep.")
        if updates[0].as_node == COPY and updates[0].values:
            todo.append([StateUpdate(*update) for update in updates[0].values])
        visit, known = Visit(reader.thread, {}), None
        if not reader.ns:
            known, visit.thawers = Recent.of(reader.thread.saver).take(reader.thread.id)
        stored, latest = (yield from load(reader, checkpoint, known)), (yield from reader.latest_id())
        if reader.ns and stored is None:
            raise ValueError(f"Thread {reader.thread.id!r} has no checkpoint in namespace {reader.ns!r} to update.")
        run = _standing_run(program, owner, config, reader, asynchronous)
        where = yield from located(visit, reader, stored, latest)
        applies_results = updates[0].as_node == END and updates[0].values is None
        where = where.for_program(owner, (lambda _: True) if applies_results else None)
        recorder = attach(run, where, _origin(run, stored))
        yield from _apply(run, recorder, where, updates)
        yield from recorder.save(claim=True, mark=tokens.UNFINISHED if recorder.checkpoint.next else tokens.FINISHED)
        displace(reader.thread)
        if not reader.ns:
            recorder.leave_state()
        checkpoint, parents = recorder.checkpoint.id, recorder.checkpoint.parents
    return address(reader.thread.id, reader.ns, checkpoint or "", parents)


def _standing_run(
    outermost: Program, program: Program, config: Mapping[str, Any], reader: CheckpointReader, asynchronous: bool
) -> Run:
    """A run that takes no step of its own, in which routers can be asked."""
    store = outermost.store if program.store is None else program.store
    given = Options(executor=program.executor or program.default_executor, saver=reader.thread.saver, store=store)
    config, ns = merge(program.config, config), Namespace(reader.ns)
    run = Run(program, None, config, given, asynchronous=asynchronous, view=program.state_view, ns=ns)
    run.start(observed=False)
    return run


def _origin(run: Run, stored: Stored | None) -> Origin:
    """An update inside a subgraph belongs to the call that it edits."""
    origin = origin_of(run, None if run.ns else stored)
    if stored is None or not run.ns:
        return origin
    record = stored.record
    return attrs.evolve(
        origin, parents=record.parents, caller=record.caller, graph=record.graph, attempt=record.attempt
    )


def _apply(run: Run, recorder: Recorder, where: Location, updates: list[StateUpdate]) -> Steps[None]:
    """Commit the updates and stage their checkpoint."""
    state, stored, first = run.state, where.stored, updates[0]
    due, step, source, ran = state.plan(Planned), run.step if stored else 0, "update", []
    earlier = stored.results.tasks if stored else {}
    records = {plan[::2]: earlier.get(run.task_id(plan.name, plan.place)) for plan in due}
    # The graphs around a paused subgraph know its questions by ids that derive from the seed.
    seed = run.seed if run.ns and any(task.interrupts and task.writes is None for task in earlier.values()) else None
    if stored:
        recorder.writer.drop(lost_triggers(run.program, stored))
    if first.as_node == COPY:
        if stored is None:
            raise InvalidUpdateError(f"Thread {where.reader.thread.id!r} has no checkpoint to copy.")
        recorder.stage_copy(step, stored.record.ran, due)
        return
    if first.as_node == INPUT:
        source, step = "input", run.step
        state.commit((), input_writes(run.program, state, first.values, thread_id=where.reader.thread.id), step=False)
    elif first.as_node == END and first.values is None:
        writes = [write for record in records.values() if record for write in record.writes or ()]
        with repeatable_ids(run.checkpoint_id):
            state.commit(due, decode_writes(run.program, writes, "a finished task"))
        for plan in due:
            recorder.writer.note_seen(state, plan.name)
    else:
        ran = yield from _as_nodes(run, recorder, where, updates, due)
        state.commit(ran)
    planned = state.plan(Planned, afresh=True)
    again = {plan[::2] for plan in planned}
    for place, record in records.items():
        if record and place not in again:  # a task that will run again calls its persistent subgraphs again
            recorder.remember(record.memory)
    summary = [summarize(task.id, task.name, Done(task.writes, task.routes)) for task in ran]
    recorder.stage(source, step, summary, planned, seed)
    if seed and stored:
        _carry_over(recorder, stored)


def _carry_over(recorder: Recorder, stored: Stored) -> None:
    """Tasks that keep their ids go on with their subgraphs, which know the checkpoint before as their parent."""
    for key, record in stored.results.tasks.items():
        if record.writes is None and record.children and "/" not in key:
            recorder.writer.keep(key, record)


class _StandIn(Attempt):
    """Holds the writes of one update."""

    @property
    def id(self) -> str:
        return self.task.id

    @property
    def triggers(self) -> tuple[str, ...]:
        return ()


def _as_nodes(
    run: Run, recorder: Recorder, where: Location, updates: list[StateUpdate], due: list[Planned]
) -> Steps[list[_StandIn]]:
    """Run each node's writers and routers on the given values, without calling the node."""
    ran: list[_StandIn] = []
    for update in updates:
        name = update.as_node or _last_node(run, len(updates))
        _check_node(run.program, name)
        task = Task(run, name, (), -1, None)
        task.identify(update.task_id or run.task_id(name, -2 - len(ran)))
        task.start()
        ran.append(attempt := _StandIn(task))
        attempt.begin()
        yield from write_result(attempt, update.values)
    if where.stored:
        _keep_gotos(run, where.stored, ran, updates)
        if where.stored.record.id == where.latest:  # the past is never rewritten
            _record_as_results(run, recorder, where.stored, due, ran)
    return ran


def _last_node(run: Run, count: int) -> str:
    """The node that an update with no ``as_node`` stands for: the one that ran last."""
    if count > 1:
        raise InvalidUpdateError("Give as_node for each update when a superstep has several.")
    if len(run.program.nodes) == 1:
        return next(iter(run.program.nodes))
    latest = {node: max(seen.values(), default=0) for node, seen in run.state.seen.items() if node in run.program.nodes}
    if not latest and START in run.program.nodes:
        return START
    newest = max(latest.values(), default=0)
    last = sorted(node for node, version in latest.items() if version == newest)
    if len(last) != 1:
        ran = f"{' and '.join(map(repr, last))} ran at the same time" if last else "no node has run"
        raise InvalidUpdateError(f"Ambiguous update: {ran}. Say which node it stands for with as_node.")
    return last[0]


def _check_node(program: Program, name: str) -> None:
    if name not in program.nodes:
        raise InvalidUpdateError(
            f"Node {name!r} does not exist, so nothing can be updated as it. {suggest(name, program.nodes)}"
        )


def _keep_gotos(run: Run, stored: Stored, ran: list[_StandIn], updates: list[StateUpdate]) -> None:
    """Edges and routers are worked out again for the node that an update stands for, but a goto cannot be."""
    last = stored.record.tasks()
    standing_in = {task.name: task for task in ran}
    redirected = {t.name for t, u in zip(ran, updates, strict=True) if isinstance(u.values, Command) and u.values.goto}
    explicit = any(update.as_node for update in updates)
    if explicit and standing_in.keys().isdisjoint(task.name for task in last):
        return
    queue, place = run.state.read((TASKS,)).get(TASKS, []), 0
    for earlier in last:
        for router, nodes, sent in earlier.routes:
            if router is None and earlier.name not in redirected:
                kept = [
                    name
                    for name in nodes
                    if name in run.program.nodes and (name not in standing_in or name == earlier.name)
                ]
                kept += [send for send in queue[place : place + len(sent)] if send.node in run.program.nodes]
                run.program.dialect.go_to(standing_in.get(earlier.name, ran[0]), kept)
            place += len(sent)
    if not redirected and stored.results.resume:  # the gotos of Commands that were given as input
        given = [name for batch in stored.results.resume.writes for name, _ in batch]
        chosen = {name.removeprefix(BRANCH): None for name in given if name.startswith(BRANCH)}
        kept = [name for name in chosen if name in run.program.nodes and not (explicit and name in standing_in)]
        if kept := kept + [send for send in queue[len(queue) - given.count(TASKS) :] if send.node in run.program.nodes]:
            run.program.dialect.go_to(ran[0], kept)


def _record_as_results(run: Run, recorder: Recorder, stored: Stored, due: list[Planned], ran: list[_StandIn]) -> None:
    """An update as a node that was due is that task's result, unless the task has one."""
    for update in ran:
        ids = [run.task_id(plan.name, plan.place) for plan in as_listed(due) if plan.name == update.name]
        identity = update.id if update.id in ids else next(iter(ids), None)
        earlier = stored.results.tasks.get(identity or "")
        if identity and (earlier is None or earlier.writes is None):
            record = recorder.encoder.record(update.task, Done(update.writes, update.routes), earlier)
            recorder.writer.keep(identity, record)
