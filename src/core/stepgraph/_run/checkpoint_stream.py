"""The ``checkpoints`` stream mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepgraph._run.config import users_own
from stepgraph._run.output.streams import as_listed, interrupt_fields
from stepgraph._run.persist.describing import describe_task
from stepgraph._run.run import Run
from stepgraph._run.tasks.task import Task
from stepgraph._storage.views import address


def emit_checkpoint(run: Run, tasks: Sequence[Task]) -> None:
    """Stream the checkpoint that a step starts from."""
    assert run.recorder is not None and run.streams is not None
    record, thread_id, view = run.recorder.checkpoint, run.recorder.visit.thread.id, run.program.state_view
    listed = []
    for task in as_listed(tasks):
        known = describe_task(
            run.program, run.result.view, thread_id, run.ns, task.name, task.place, task.id, task.record
        )
        entry: dict[str, Any] = {"id": known.id, "name": known.name}
        if known.error is not None:
            entry["error"] = known.error
        else:
            entry |= {"result": known.result} if known.result else {}
            entry["interrupts"] = tuple(map(interrupt_fields, known.interrupts))
        listed.append({**entry, "state": known.state})

    def config_of(checkpoint: str) -> dict[str, Any]:
        named = address(thread_id, run.ns.text, checkpoint, record.parents)["configurable"]
        return {"configurable": {**users_own(run.config.get("configurable")), **named}}

    metadata = record.described()
    loaded = run.recorder.resumed and record.source != "fork"
    payload = {
        "config": config_of(record.id),
        "parent_config": config_of(record.parent) if record.parent else None,
        "values": view.of(run.state.read(view.names)),
        "metadata": metadata if loaded else {key: metadata[key] for key in ("source", "step", "parents")},
        "next": [task["name"] for task in listed],
        "tasks": listed,
    }
    run.streams.emit_event("checkpoints", "checkpoint", record.step, payload)
