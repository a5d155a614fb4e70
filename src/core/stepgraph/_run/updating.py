"""``update_state``: a step in which the caller supplies the nodes' results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from stepgraph._effects import Steps
from stepgraph._names import BRANCH, suggest
from stepgraph._program.program import Program
from stepgraph._run import recording
from stepgraph._run.locating import need
from stepgraph._run.opening import INPUT, Planned, input_writes
from stepgraph._run.perform import perform
from stepgraph._run.restoring import lost_triggers
from stepgraph._run.resuming import adopt
from stepgraph._run.run import Run
from stepgraph._run.snapshots import open_log
from stepgraph._run.streams import as_listed
from stepgraph._run.task import Task, task_id
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.views import address, options
from stepgraph._types.commands import Command
from stepgraph._types.snapshots import Config, StateUpdate
from stepgraph.constants import END, START, TASKS
from stepgraph.errors import GraphInterrupt, InvalidUpdateError

COPY = "__copy__"


def update_state(
    program: Program, config: Mapping[str, Any], supersteps: Sequence[Sequence[Any]], driver: Any
) -> Steps[Config]:
    """Store one checkpoint for each superstep, and return the config of the last."""
    if not supersteps or not all(supersteps):
        raise ValueError("There is nothing to update: give at least one superstep, each with at least one update.")
    owner, log = yield from open_log(program, config)
    checkpoint = options(config).get("checkpoint_id")
    todo = [[StateUpdate(*update) for update in updates] for updates in reversed(supersteps)]
    for update in (update for updates in todo for update in updates):
        if update.as_node and update.as_node not in (END, INPUT, COPY):
            _check_node(owner, update.as_node)  # now, so that a typo in a later superstep stores nothing
    while todo:
        updates = todo.pop()
        stored = yield from need(log, checkpoint)
        run = Run(owner, config, driver, owner._views[1], standalone=True)
        run.ns, run.saver, run.store = log.ns, log.thread.saver, program.store if owner.store is None else owner.store
        run.start(observed=False)
        adopt(run, log, stored, (yield from log.latest_id()))
        assert run.journal is not None
        if stored:
            run.journal.parents, run.journal.caller = stored.record.parents, stored.record.caller
            run.journal.drop(lost_triggers(owner, stored))
        elif log.ns:
            raise ValueError(f"Thread {log.thread.id!r} has no checkpoint in namespace {log.ns!r} to update.")
        if len(updates) > 1 and any(update.as_node in (END, INPUT, COPY) for update in updates):
            raise InvalidUpdateError(f"An update as {END}, {INPUT} or {COPY} must be alone in its superstep.")
        if updates[0].as_node == COPY and updates[0].values:
            todo.append([StateUpdate(*update) for update in updates[0].values])
        yield from _apply(run, log, stored, updates)
        yield from run.journal.save(claim=True)
        assert run.journal.record is not None
        checkpoint, parents = run.journal.record.id, run.journal.parents
    return address(log.thread.id, log.ns, checkpoint or "", parents)


def _apply(run: Run, log: CheckpointReader, stored: Stored | None, updates: list[StateUpdate]) -> Steps[None]:
    """Commit the updates and stage their checkpoint."""
    board, journal, first = run.board, run.journal, updates[0]
    assert journal is not None
    due, step = board.plan(Planned), run.step if stored else 0
    seed = None
    if stored and log.ns and any(task.interrupts and task.writes is None for task in stored.results.tasks.values()):
        seed = run.seed  # the graphs around this one know its questions by ids that derive from the seed
    ran: list[Task] = []
    source = "update"
    if first.as_node == COPY:
        if stored is None:
            raise InvalidUpdateError(f"Thread {log.thread.id!r} has no checkpoint to copy.")
        board.changed = {}
        journal.stage(board, "fork", step, stored.record.ran, [task.name for task in due])
        return
    if first.as_node == INPUT:
        source, step = "input", run.step
        board.commit((), input_writes(run, first.values), step=False)
    elif first.as_node == END and first.values is None:
        results = stored.results.tasks if stored else {}
        finished = [results.get(task_id(run.seed, task.name, task.place)) for task in due]
        writes = [write for task in finished if task for write in task.writes or ()]
        board.commit(due, recording.decode_writes(run.program, writes, "a finished task"))
        for plan in due:
            journal.note_seen(board, plan.name)
    else:
        for update in updates:
            name = update.as_node or _last_node(run, len(updates))
            ran.append((yield from _as_node(run, name, update, len(ran))))
        if stored:
            _keep_gotos(run, stored, ran, updates)
            if stored.record.id == (yield from log.latest_id()):  # the past is never rewritten
                _record_as_results(run, stored, due, ran)
        board.commit(ran)
    updated, board.updated = board.updated, None
    planned = board.plan(Planned)
    board.updated = updated
    recording.stage(run, source, ran, planned, step, seed)


def _last_node(run: Run, count: int) -> str:
    """The node that an update with no ``as_node`` stands for: the one that ran last."""
    if count > 1:
        raise InvalidUpdateError("Give as_node for each update when a superstep has several.")
    if len(run.nodes) == 1:
        return next(iter(run.nodes))
    latest = {node: max(seen.values(), default=0) for node, seen in run.board.seen.items() if node in run.nodes}
    if not latest and START in run.nodes:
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


def _as_node(run: Run, name: str, update: StateUpdate, place: int) -> Steps[Task]:
    """Run a node's writers and routers on the given values, without calling the node."""
    _check_node(run.program, name)
    node = copy(run.nodes[name])
    node.action, node.handler, node.retry_policy = None, None, ()
    task = Task.aside(run, name, node)
    task.input, task._id = update.values, update.task_id or task_id(run.seed, name, -2 - place)
    task.quiet = True
    yield from perform(task)
    if not task.done:
        raise task.error or GraphInterrupt(task.interrupts or ())
    return task


def _keep_gotos(run: Run, stored: Stored, ran: list[Task], updates: list[StateUpdate]) -> None:
    """Edges and routers are worked out again for the node that an update stands for, but a goto cannot be."""
    last = stored.record.tasks()
    standing_in = {task.name: task for task in ran}
    redirected = {t.name for t, u in zip(ran, updates, strict=True) if isinstance(u.values, Command) and u.values.goto}
    explicit = any(update.as_node for update in updates)
    if explicit and standing_in.keys().isdisjoint(task.name for task in last):
        return
    queue, place = run.board.read((TASKS,)).get(TASKS, []), 0
    for earlier in last:
        for router, nodes, sent in earlier.routes:
            if router is None and earlier.name not in redirected:
                kept = [
                    name for name in nodes if name in run.nodes and (name not in standing_in or name == earlier.name)
                ]
                kept += [send for send in queue[place : place + len(sent)] if send.node in run.nodes]
                run.program._go_to(standing_in.get(earlier.name, ran[0]), kept, None)
            place += len(sent)
    if not redirected and stored.results.resume:  # the gotos of Commands that were given as input
        given = [name for batch in stored.results.resume.writes for name, _ in batch]
        chosen = {name.removeprefix(BRANCH): None for name in given if name.startswith(BRANCH)}
        kept = [name for name in chosen if name in run.nodes and not (explicit and name in standing_in)]
        if kept := kept + [send for send in queue[len(queue) - given.count(TASKS) :] if send.node in run.nodes]:
            run.program._go_to(ran[0], kept, None)


def _record_as_results(run: Run, stored: Stored, due: list[Planned], ran: list[Task]) -> None:
    """An update as a node that was due is that task's result, unless the task has one."""
    assert run.journal is not None
    for task in ran:
        ids = [task_id(run.seed, plan.name, plan.place) for plan in as_listed(due) if plan.name == task.name]
        identity = task.id if task.id in ids else next(iter(ids), None)
        task.earlier = stored.results.tasks.get(identity or "")
        if identity and (task.earlier is None or task.earlier.writes is None):
            run.journal.keep(identity, recording.outcome(task))
