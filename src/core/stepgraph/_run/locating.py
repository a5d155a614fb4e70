"""Which stored checkpoint a run, or a call of a subgraph, goes on from."""

from __future__ import annotations

from typing import Any

from stepgraph._effects import Steps
from stepgraph._program.actions import is_graph
from stepgraph._run.run import Run
from stepgraph._storage.formats.records import CheckpointRecord
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.recent import Recent
from stepgraph._storage.views import open_thread, options


def locate(run: Run) -> Steps[tuple[CheckpointReader, Stored | None, str]]:
    """The run's log, its checkpoint if it has one, and the id of the log's newest."""
    return _locate_nested(run) if run.parent else _locate_root(run)


def need(log: CheckpointReader, checkpoint: str | None, known: Any = None) -> Steps[Stored | None]:
    """Load a checkpoint. One that was asked for by id must exist."""
    stored = yield from log.load(checkpoint, known)
    if checkpoint and stored is None:
        raise ValueError(
            f"Thread {log.thread.id!r} has no checkpoint {checkpoint!r}. It may have been pruned: "
            "get_state_history() lists those that exist."
        )
    return stored


def _locate_root(run: Run) -> Steps[tuple[CheckpointReader, Stored | None, str]]:
    thread = yield from open_thread(run.saver, run.config)
    asked = options(run.config)
    run.pins, run.visited = {}, {}
    if checkpoint := asked.get("checkpoint_id"):
        ns = asked.get("checkpoint_ns") or ""
        inner = (yield from need(CheckpointReader(thread, ns), checkpoint)) if ns else None
        run.pins = {**(asked.get("checkpoint_map") or inner.record.parents if inner else {}), ns: checkpoint}
    log = CheckpointReader(thread, "")
    stored = yield from need(log, run.pins.get(""), Recent.of(run.saver).take(thread.id))
    if stored and stored.record.id != thread.latest:
        run.horizon = stored.record.id
    return log, stored, thread.latest


def _locate_nested(run: Run) -> Steps[tuple[CheckpointReader, Stored | None, str]]:
    parent, root = run.parent, run.root
    assert parent is not None and parent.run.journal is not None
    log = CheckpointReader(parent.run.journal.thread, run.ns)
    persistent, first_visit = run.program.checkpointer is True, run.ns not in root.visited
    if persistent:
        if root.visited.get(run.ns):
            raise already_running(run.ns)
        root.visited[run.ns] = True
    elif not (parent.run.resumed or _repeated(run)):
        return log, None, ""
    latest = yield from log.latest_id()
    promised = parent.earlier.children.get(run.ns, "") if parent.earlier else ""
    if promised or latest:
        yield from log.need(max(promised, latest))
    if not persistent and starts_over(run):
        return log, None, latest
    checkpoint = root.pins.get(run.ns) if first_visit else None
    if persistent and first_visit and not checkpoint:
        checkpoint = yield from _remembered(run, log, latest)
        return log, (yield from need(log, checkpoint)) if checkpoint else None, latest
    return log, (yield from need(log, checkpoint or latest)) if latest else None, latest


def already_running(ns: str) -> RuntimeError:
    """The error for a second, simultaneous call of a persistent subgraph."""
    return RuntimeError(
        f"The subgraph in {ns!r} has checkpointer=True, so it has one state and cannot run twice at once. "
        "Compile it with no checkpointer to give each call its own."
    )


def _remembered(run: Run, log: CheckpointReader, latest: str) -> Steps[str]:
    """Where a persistent subgraph goes on. When its parent goes back in time, its memory goes back too."""
    root, outer = run.root, CheckpointReader(log.thread, "")
    checkpoint = (yield from log.id_before(root.horizon)) if root.horizon else latest
    while checkpoint and _orphaned(run, record := (yield from log.need(checkpoint))):
        checkpoint = record.parent or ""
    link = root.journal.saved if root.journal and root.journal.found else None
    while link and link.parent and "" < checkpoint < link.id:
        if checkpoint > link.parent and (yield from outer.id_before(link.id)) != link.parent:
            checkpoint = yield from log.id_before(link.parent)  # the link starts a branch, and it was on another
        link = yield from outer.need(link.parent, 16)
    return checkpoint


def _orphaned(run: Run, record: CheckpointRecord) -> bool:
    """Whether it belongs to a step of an outer graph that a crash lost, and that will be run again."""
    while run.parent:
        run = run.parent.run
        if run.journal and run.journal.found is not None and record.parents.get(run.ns, "") > run.journal.found:
            return True
    return False


def starts_over(run: Run) -> bool:
    """Whether a node that is being retried calls this subgraph, perhaps with other input than before.

    A subgraph that is itself the node goes on where it failed. So does one that has had an answer,
    which starting over would ask for again.
    """
    parent = run.parent
    assert parent is not None
    return _repeated(run) and not is_graph(parent.node.bound) and not (parent.earlier and parent.earlier.interrupts)


def _repeated(run: Run) -> bool:
    """Whether a task around this run is at its second attempt or later."""
    task = run.parent
    while task and task.attempts == 1:
        task = task.caller
    return task is not None
