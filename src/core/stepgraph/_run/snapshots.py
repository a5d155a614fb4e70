"""Checkpoints as users see them: ``get_state``, its history, and the ``checkpoints`` stream."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stepgraph._effects import Steps
from stepgraph._kernel.state import GraphState
from stepgraph._names import suggest
from stepgraph._program.program import Program, View
from stepgraph._run import streams
from stepgraph._run.config import merge, users_own
from stepgraph._run.opening import Planned
from stepgraph._run.recording import decode_writes
from stepgraph._run.restoring import check_resumable, restore
from stepgraph._run.run import without_ids
from stepgraph._run.task import CURRENT, Task, task_id, task_path
from stepgraph._storage.formats.records import TaskRecord
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.thread import StoredThread
from stepgraph._storage.views import address, addresses, open_thread, options
from stepgraph._types.snapshots import PregelTask, StateSnapshot

if TYPE_CHECKING:
    from stepgraph._run.run import Run


def saver_of(program: Program) -> Any:
    """The graph's saver or, for a subgraph that is asked from inside a node, the run's."""
    saver = program.checkpointer
    if saver in (None, True) and (task := CURRENT.get()):
        saver = task.run.saver
    if saver is None or isinstance(saver, bool):
        raise ValueError("No checkpointer set, so there is no stored state. Use compile(checkpointer=...).")
    return saver


def owner_of(program: Program, ns: str) -> Program:
    """The graph whose checkpoints are in that namespace."""
    parts = ns.split("|") if ns else []
    while parts:
        name = parts.pop(0).partition(":")[0]
        while parts and ":" in parts[0] and name in program.nodes and _is_call(program, name, parts[0]):
            parts.pop(0)
        count = int(parts.pop(0).rpartition(".")[2]) if parts and parts[0].replace(".", "").isdigit() else 0
        graphs = program.nodes[name].subgraphs if name in program.nodes else []
        if not graphs:
            known = [name for name, node in program.nodes.items() if node.subgraphs]
            raise ValueError(f"No subgraph was found in node {name!r} for namespace {ns!r}. {suggest(name, known)}")
        program = graphs[min(count, len(graphs) - 1)]
    return program


def _is_call(program: Program, node: str, part: str) -> bool:
    """Whether a part of a namespace is a ``@task`` call inside the node, not a node of its subgraph."""
    return not any(part.partition(":")[0] in graph.nodes for graph in program.nodes[node].subgraphs)


def open_log(program: Program, config: Mapping[str, Any]) -> Steps[tuple[Program, CheckpointReader]]:
    """The log that a config names, and the graph that wrote it."""
    config = merge(program.config, config)
    thread = yield from open_thread(saver_of(program), config)
    ns = options(config).get("checkpoint_ns") or ""
    owner = owner_of(program, ns)
    return owner, CheckpointReader(thread, without_ids(ns) if ns and owner.checkpointer is True else ns)


def get_state(program: Program, config: Mapping[str, Any], subgraphs: bool) -> Steps[StateSnapshot]:
    """The checkpoint that the config names, or the thread as it stands."""
    owner, log = yield from open_log(program, config)
    return (yield from _state(owner, log, options(config).get("checkpoint_id"), subgraphs, dict(config)))


def _state(
    program: Program, log: CheckpointReader, checkpoint: str | None, subgraphs: bool, config: Any
) -> Steps[StateSnapshot]:
    stored = yield from log.load(checkpoint)
    if stored is None:
        return StateSnapshot({}, (), config, None, None, None, (), ())
    found = snapshot(program, log, stored, current=not checkpoint)
    if not subgraphs:
        return found
    tasks = []
    for task in found.tasks:
        if isinstance(task.state, dict):
            inner = CheckpointReader(log.thread, task.state["configurable"]["checkpoint_ns"])
            record = stored.results.tasks.get(task.id)
            left_at = record.children.get(inner.ns, "") if record else ""
            if left_at > (yield from inner.latest_id()):
                yield from inner.need(left_at)
            state = yield from _state(program.nodes[task.name].subgraphs[0], inner, None, True, task.state)
            task = task._replace(state=state)
        tasks.append(task)
    return found._replace(tasks=tuple(tasks))


def get_history(
    program: Program,
    config: Mapping[str, Any],
    matching: Mapping[str, Any] | None,
    before: Mapping[str, Any] | None,
    limit: int | None,
    found: deque[StateSnapshot],
) -> Steps[None]:
    """Put snapshots in ``found``, newest first."""
    owner, log = yield from open_log(program, config)
    if checkpoint := options(config).get("checkpoint_id"):
        stored = yield from log.load(checkpoint)
        if stored and limit != 0 and (matching or {}).items() <= stored.record.described().items():
            found.append(snapshot(owner, log, stored, current=False))
        return
    yield from log.walk(
        lambda stored: found.append(snapshot(owner, log, stored, current=False)),
        before=options(before).get("checkpoint_id"),
        matching=matching,
        limit=limit,
    )


def snapshot(program: Program, log: CheckpointReader, stored: Stored, *, current: bool) -> StateSnapshot:
    """``current`` shows the thread as it stands: with the work that its step in flight has finished."""
    record, _, results = stored
    board, view = restore(program, log, stored), program._views[1]
    planned = board.plan(Planned)
    if current:
        check_resumable(program, log, stored, planned)
    planned += [Planned(name, (), -1, None) for name in record.next if name not in {task.name for task in planned}]
    ids = {task[::2]: task_id(record.seed or record.id, task.name, task.place) for task in planned}
    outcomes = {place: results.tasks.get(identity) for place, identity in ids.items()}
    added = {name: index for index, name in enumerate(program.nodes)}
    shown = streams.as_listed(sorted(planned, key=lambda task: added.get(task.name, 0) if task.place < 0 else 0))
    tasks = tuple(
        _describe(program, view, log.thread, log.ns, task, ids[task[::2]], outcomes[task[::2]]) for task in shown
    )
    waiting = shown
    if current:
        done = {place: outcome for place, outcome in outcomes.items() if outcome and outcome.writes is not None}
        waiting = [task for task in shown if task[::2] not in done] or shown
        others = [outcome for place, outcome in outcomes.items() if place not in done]
        if done and others and all(other and other.interrupts and other.error is None for other in others):
            board = _with_finished(program, board, list(done.values())) or restore(program, log, stored)
        tasks = tuple(
            task._replace(interrupts=()) if plan[::2] in done else task for task, plan in zip(tasks, shown, strict=True)
        )
    config, parent = addresses(log, record)
    return StateSnapshot(
        view.of(board.read(view.names)),
        tuple(task.name for task in waiting),
        config,
        record.described(),  # type: ignore[arg-type]
        record.created_at,
        parent,
        tasks,
        tuple(interrupt for task in tasks for interrupt in task.interrupts),
    )


def _with_finished(program: Program, board: GraphState, finished: Sequence[TaskRecord]) -> GraphState | None:
    """None if the writes clash, which must not make the thread unreadable."""
    writes = [write for task in finished for write in decode_writes(program, task.writes or (), f"node {task.name!r}")]
    with suppress(Exception):
        board.commit((), writes)
        return board
    return None


def _describe(
    program: Program,
    view: View,
    thread: StoredThread,
    ns: str,
    task: Planned | Task,
    identity: str,
    record: TaskRecord | None,
) -> PregelTask:
    state = None
    if task.name in program.nodes and (graphs := program.nodes[task.name].subgraphs):
        inner = f"{ns}|{task.name}:{identity}" if ns else f"{task.name}:{identity}"
        inner = without_ids(inner) if graphs[0].checkpointer is True else inner
        state = {"configurable": {"thread_id": thread.id, "checkpoint_ns": inner}}
    described = PregelTask(identity, task.name, task_path(task.name, task.place), state=state)
    if record is None:
        return described
    result = None
    if record.writes is not None and record.error is None:
        result = view.of(streams.result_of(decode_writes(program, record.writes, f"node {task.name!r}"), view))
    asked = program._codec.decode(record.interrupts, f"the interrupt of {task.name!r}") if record.interrupts else ()
    return described._replace(error=record.error, interrupts=tuple(asked), result=result)


def emit_checkpoint(run: Run, tasks: Sequence[Task]) -> None:
    """Stream the checkpoint that a step starts from."""
    assert run.journal is not None and run.journal.record is not None
    record, thread, view = run.journal.record, run.journal.thread, run.program._views[1]
    listed = []
    for task in streams.as_listed(tasks):
        known = _describe(run.program, run.view, thread, run.ns, task, task.id, task.earlier)
        entry: dict[str, Any] = {"id": known.id, "name": known.name}
        if known.error is not None:
            entry["error"] = known.error
        else:
            entry |= {"result": known.result} if known.result else {}
            entry["interrupts"] = tuple(map(streams.interrupt_fields, known.interrupts))
        listed.append({**entry, "state": known.state})

    def config_of(checkpoint: str) -> dict[str, Any]:
        named = address(thread.id, run.ns, checkpoint, record.parents)["configurable"]
        return {"configurable": {**users_own(run.config.get("configurable")), **named}}

    metadata = record.described()
    loaded = run.resumed and record.source != "fork"
    payload = {
        "config": config_of(record.id),
        "parent_config": config_of(record.parent) if record.parent else None,
        "values": view.of(run.board.read(view.names)),
        "metadata": metadata if loaded else {key: metadata[key] for key in ("source", "step", "parents")},
        "next": [task["name"] for task in listed],
        "tasks": listed,
    }
    streams.emit_event(run, "checkpoints", "checkpoint", record.step, payload)
