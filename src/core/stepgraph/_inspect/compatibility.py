"""Finds the stored threads that a graph could not go on with, or could not show in full. It only reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from stepgraph._effects import Steps
from stepgraph._inspect.checking import Finding
from stepgraph._inspect.words import series
from stepgraph._names import BRANCH, JOIN
from stepgraph._program.compiled import CompiledGraph, program_of
from stepgraph._program.program import Program
from stepgraph._run.input import Planned
from stepgraph._run.persist.encoding import decode_writes
from stepgraph._run.persist.migrating import migrated
from stepgraph._run.persist.restoring import check_resumable, restore
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.thread import saver_call
from stepgraph._storage.views import open_thread
from stepgraph._threads.owners import owner_of
from stepgraph._types.namespace import Namespace
from stepgraph.errors import GraphChangedError


def check_threads(graph: CompiledGraph, saver: Any) -> Steps[tuple[int, list[Finding]]]:
    """How many threads the saver holds, and the findings for them."""
    namespaces: dict[str, list[str]] = {}
    for thread_id, ns in sorted((yield saver_call(saver, "logs", None))):
        namespaces.setdefault(thread_id, []).append(ns)
    findings: list[Finding] = []
    for thread_id, names in namespaces.items():
        try:
            yield from _check_thread(program_of(graph), saver, thread_id, names, findings)
        except GraphChangedError as error:
            findings.append(Finding("cannot-resume", thread_id, str(error)))
        except Exception as error:  # a stored value is handed to users' channels and reducers, which may raise anything
            findings.append(Finding("cannot-resume", thread_id, f"Thread {thread_id!r} cannot be loaded: {error}"))
    return len(namespaces), findings


def _check_thread(
    program: Program, saver: Any, thread_id: str, names: list[str], findings: list[Finding]
) -> Steps[None]:
    thread = yield from open_thread(saver, {"thread_id": thread_id})
    unfinished: set[str] = set()
    for ns in names:  # sorted, so a caller comes before its subgraphs
        callers = [level.task_id for level in Namespace(ns).levels if level.task_id]
        if callers and callers[-1] not in unfinished:
            continue  # that call is over, and nothing will load it again
        reader = CheckpointReader(thread, ns)
        stored = yield from reader.load()
        if stored is None:
            continue
        where = f"Thread {thread_id!r}" + (f", in {ns}," if ns else "")
        try:
            owner = yield from owner_of(program, reader)
        except ValueError:
            if not callers:
                findings.append(Finding("hidden-keys", thread_id, f"{where} has the state of a subgraph that is gone."))
            continue
        stored = migrated(owner, thread_id, stored, lambda _: True)
        if hidden := sorted(set(_hidden(owner, stored))):
            keys = series(map(repr, hidden))
            findings.append(
                Finding("hidden-keys", thread_id, f"{where} holds {keys}, which this graph would not show.")
            )
        unfinished.update(_take_up(owner, reader, stored))


def _hidden(program: Program, stored: Stored) -> Iterator[str]:
    topology, pending = program.topology, stored.results.tasks
    written = [name for key, task in pending.items() if "/" not in key for name, _ in task.writes or ()]
    for name in (*stored.state.values, *written):
        if not name.startswith((BRANCH, JOIN)) and (name not in topology.channels or name in topology.untracked):
            yield name


def _take_up(program: Program, reader: CheckpointReader, stored: Stored) -> set[str]:
    """Do what a resume does first, and return the ids of the tasks that it would run."""
    record, _, results = stored
    planned = restore(program, reader, stored).plan(Planned)
    check_resumable(program, reader, stored, planned)
    ids = {record.task_id(task.name, task.place) for task in planned}
    for task in results.tasks.values():
        decode_writes(program, task.writes or (), f"node {task.name!r}")
        if task.interrupts:
            program.codec.decode_questions(task.interrupts, f"the interrupt of {task.name!r}")
        if task.writes is None:
            ids.add(task.id)
        else:
            ids.discard(task.id)
    return ids
