"""Puts a stored checkpoint back into a state, and checks that the graph can go on from it."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from stepgraph._kernel.channel import MISSING
from stepgraph._kernel.state import GraphState
from stepgraph._names import BRANCH, JOIN
from stepgraph._program.program import Program
from stepgraph._run.input import Planned, amend
from stepgraph._run.persist.encoding import decode_writes
from stepgraph._run.persist.swaps import described, misfit, unreadable
from stepgraph._storage.formats.manifests import Resolved
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.views import label
from stepgraph._types.commands import Send
from stepgraph.constants import TASKS
from stepgraph.errors import GraphChangedError, SerializationError

_MANY_OBJECTS = 2**16
"""In bytes."""


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Decoding makes many objects and no garbage, so the collector's passes over them would be wasted."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def restore(
    program: Program,
    reader: CheckpointReader,
    stored: Stored,
    state: GraphState | None = None,
    amended: Callable[[GraphState, Collection[str]], None] | None = None,
    decode: Callable[[str, bytes, str], Any] | None = None,
) -> GraphState:
    """The state at a checkpoint, with what ``Command`` inputs have written to it since.

    ``amended`` is told which channels those have changed. ``decode(name, data, what)`` stands in for the codec.
    """
    record, encoded, results = stored
    state = state or GraphState(program.topology)
    channels, codec = state.topology.channels, program.codec
    snapshots = {}
    sizes = [data.stored.size if isinstance(data, Resolved) else len(data) for data in encoded.values.values()]
    with _collector_paused() if sum(sizes) > _MANY_OBJECTS and gc.isenabled() else nullcontext():
        for name, data in encoded.values.items():
            if name in channels and name not in state.topology.untracked:
                what = label(name, reader.thread.id, record.id)
                try:
                    snapshots[name] = decode(name, data, what) if decode else codec.for_key(name).decode(data, what)
                except SerializationError as error:
                    if name in program.kinds:
                        error.args = (f"{error} It is a snapshot for the channel {described(channels[name])}.",)
                    raise
    _check_queue(reader, record.id, snapshots.get(TASKS, []))
    try:
        state.restore(snapshots, encoded.versions, encoded.seen)
    except Exception as error:
        name = next((name for name in snapshots if name not in state.channels), "")
        raise unreadable(channels.get(name), label(name, reader.thread.id, record.id), repr(error)) from error
    for name in snapshots.keys() & {*encoded.kinds, *program.kinds} if encoded.kinds or program.kinds else ():
        if problem := misfit(program, state, name, encoded.kinds.get(name, ""), encoded.values[name]):
            raise unreadable(channels[name], label(name, reader.thread.id, record.id), problem)
    changed: dict[str, Any] = {}
    for number, batch in enumerate(results.resume.writes if results.resume else ()):
        writes = decode_writes(program, batch, "a Command")
        try:
            amend(state, writes, record.id, number)
        except Exception as error:
            raise GraphChangedError(
                f"The channel of this graph cannot take what a Command wrote to "
                f"{label(state.blamed or '', reader.thread.id, record.id)}: {error!r}."
            ) from error
        if TASKS in channels and (queue := state.snapshot(TASKS)) is not MISSING:
            _check_queue(reader, record.id, queue)
        changed |= state.changed
    if amended and changed:
        amended(state, changed)
    return state


def _check_queue(reader: CheckpointReader, checkpoint: str, queue: Any) -> None:
    if type(queue) is not list or not all(isinstance(send, Send) and isinstance(send.node, str) for send in queue):
        raise reader.thread.damaged(reader.ns, checkpoint, "is damaged: its queue is not a list of Sends")


def lost_triggers(program: Program, stored: Stored) -> list[str]:
    """The stored edges and joins that the graph no longer has."""
    return [name for name in stored.state.values if name.startswith((BRANCH, JOIN)) and name not in program.channels]


def check_resumable(program: Program, reader: CheckpointReader, stored: Stored, planned: list[Planned]) -> None:
    """Refuse a thread that would look finished, or skip work, because the graph has changed."""
    record, names = stored.record, {task.name for task in planned}
    promised = [
        name
        for task in stored.results.tasks.values()
        for name, _ in task.writes or ()
        if name.startswith((BRANCH, JOIN)) and name not in program.channels
    ]
    lost = [f"node {name!r}" for name in dict.fromkeys((*record.next, *names)) if name not in program.nodes]
    if record.next and not lost:
        lost = [f"channel {name!r}" for name in (*lost_triggers(program, stored), *promised)]
    for name in () if lost else record.next:
        if name not in names:
            if unstored := program.topology.untracked.intersection(program.nodes[name].triggers):
                raise GraphChangedError(
                    f"Thread {reader.thread.id!r} cannot go on to {name!r}: its trigger {min(unstored)!r} is an "
                    "untracked channel, whose value is never stored. Give it new input, or use a tracked channel as "
                    "the trigger."
                )
            lost.append(f"a trigger of node {name!r}")
    if lost:
        remedy = "Check the names in its migrations, or add one" if program.migrations else "Add a Migration"
        raise GraphChangedError(
            f"Thread {reader.thread.id!r} waits on {' and '.join(lost)}, which this graph does not have. "
            f"{remedy} if that was renamed. Or finish it with the earlier graph, "
            "move it on with update_state(..., as_node=...), or give it new input."
        )
