"""A stored task as snapshots and the ``checkpoints`` stream show it."""

from __future__ import annotations

from collections.abc import Collection

from stepgraph._program.compiled import program_of
from stepgraph._program.program import Program, View
from stepgraph._run.config import task_path
from stepgraph._run.output.streams import result_of
from stepgraph._run.persist.encoding import decode_writes
from stepgraph._storage.formats.records import TaskRecord
from stepgraph._types.commands import Deadline, set_deadline
from stepgraph._types.namespace import Namespace
from stepgraph._types.snapshots import PregelTask


def describe_task(
    program: Program,
    view: View,
    thread_id: str,
    ns: Namespace,
    name: str,
    place: int,
    task_id: str,
    record: TaskRecord | None,
    called: Collection[str] = (),
) -> PregelTask:
    """``called`` has the namespaces of subgraphs that the task is known to have run, beside those in its record."""
    inner = _shown_subgraph(program, ns, name, task_id, record, called)
    state = None if inner is None else {"configurable": {"thread_id": thread_id, "checkpoint_ns": inner}}
    described = PregelTask(task_id, name, task_path(name, place), state=state)
    if record is None:
        return described
    result = None
    if record.writes is not None and record.error is None:
        result = view.of(result_of(decode_writes(program, record.writes, f"node {name!r}"), view))
    what = f"the interrupt of {name!r}"
    asked = program.codec.decode_questions(record.interrupts, what) if record.interrupts else ()
    for question in asked:
        if question.id in record.deadlines:
            set_deadline(question, Deadline(record.deadlines[question.id][0]))
    return described._replace(error=record.error, interrupts=tuple(asked), result=result)


def _shown_subgraph(
    program: Program, ns: Namespace, name: str, task_id: str, record: TaskRecord | None, called: Collection[str]
) -> str | None:
    """The first subgraph call of a node whose code names a graph, as in LangGraph; else the one it is paused in."""
    ran = [*((record.paused_at if record.writes is None else {}) | record.children if record else ()), *called]
    graphs, first = program.nodes[name].subgraphs if name in program.nodes else [], ns.inside(name, task_id)
    if graphs and not ran:
        return (first.without_ids() if program_of(graphs[0]).checkpointer is True else first).text
    return next(
        (inner for inner in ran if graphs and inner in (first.text, first.without_ids().text)), ran[0] if ran else None
    )
