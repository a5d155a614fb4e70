"""Checkpoints as a saver shows them, with no graph at hand."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from stepgraph._effects import Steps, T
from stepgraph._names import INTERRUPT, PRIVATE
from stepgraph._storage.formats.records import CheckpointRecord
from stepgraph._storage.reader import CheckpointReader, Stored
from stepgraph._storage.thread import StoredThread, saver_call
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._types.snapshots import CheckpointTuple, Config
from stepgraph.errors import ThreadConflictError

_NOBODY = "00000000-0000-0000-0000-000000000000"


def configurable_of(config: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """A config's ``configurable``, with the keys that may also stand at its top level."""
    given = config or {}
    lifted = {key: given[key] for key in ("thread_id", "checkpoint_ns", "checkpoint_id") if key in given}
    return {**lifted, **(given.get("configurable") or {})}


def named_thread(config: Mapping[str, Any] | None) -> str:
    """The id of the thread that a config must name."""
    thread_id = configurable_of(config).get("thread_id")
    if thread_id is None:
        raise ValueError("A checkpointer needs a thread_id: pass config={'configurable': {'thread_id': '...'}}.")
    return str(thread_id)


def open_thread(saver: Any, config: Mapping[str, Any] | None) -> Steps[StoredThread]:
    """The thread that a config names."""
    thread = StoredThread(saver, named_thread(config))
    yield from thread.open()
    return thread


def address(thread: str, ns: str, checkpoint: str, parents: Mapping[str, str]) -> Config:
    """The config that names a checkpoint."""
    named: dict[str, Any] = {"thread_id": thread, "checkpoint_ns": ns, "checkpoint_id": checkpoint}
    if parents:
        named["checkpoint_map"] = {**parents, ns: checkpoint}
    return {"configurable": named}


def addresses(reader: CheckpointReader, record: CheckpointRecord) -> tuple[Config, Config | None]:
    """The configs of a checkpoint and of its parent."""
    at = partial(address, reader.thread.id, reader.ns, parents=record.parents)
    return at(record.id), at(record.parent) if record.parent else None


def label(name: str, thread: str, checkpoint: str) -> str:
    """How an error refers to a stored value."""
    return f"{name!r} at checkpoint {checkpoint!r} of thread {thread!r}"


def as_tuple(reader: CheckpointReader, stored: Stored, codec: ValueCodec) -> CheckpointTuple:
    """Decode a checkpoint. Private state is left out."""
    record, state, results = stored

    def decode(name: str, data: bytes) -> Any:
        return codec.decode(data, label(name, reader.thread.id, record.id))

    batches = results.resume.writes if results.resume else []
    pending = [(_NOBODY, name, decode(name, data)) for batch in batches for name, data in batch]
    for task in results.tasks.values():
        if task.error is not None:
            pending.append((task.id, "__error__", task.error))
        if task.interrupts and task.writes is None:
            pending.append((task.id, INTERRUPT, decode(INTERRUPT, task.interrupts)))
        pending += [(task.id, name, decode(name, data)) for name, data in task.writes or () if name != PRIVATE]
    config, parent = addresses(reader, record)
    return CheckpointTuple(
        config,
        {
            "v": record.format,
            "id": record.id,
            "ts": record.created_at,
            "channel_values": {name: decode(name, data) for name, data in state.values.items() if name != PRIVATE},
            "channel_versions": {name: version for name, version in state.versions.items() if name != PRIVATE},
            "versions_seen": {node: dict(seen) for node, seen in state.seen.items()},
            "updated_channels": sorted(name for name in record.updated if name != PRIVATE),
        },
        record.described(),  # type: ignore[arg-type]
        parent,
        pending,
    )


def despite_pruning(read: Callable[[], Steps[T]]) -> Steps[T]:
    """Read again, if pruning has rewritten the checkpoint halfway through."""
    for _ in range(2):
        with suppress(ThreadConflictError):
            return (yield from read())
    return (yield from read())


def get_tuple(saver: Any, config: Mapping[str, Any], codec: ValueCodec) -> Steps[CheckpointTuple | None]:
    """The checkpoint that a config names, or the newest of its thread."""
    return despite_pruning(partial(_read_tuple, saver, config, codec))


def _read_tuple(saver: Any, config: Mapping[str, Any], codec: ValueCodec) -> Steps[CheckpointTuple | None]:
    asked = configurable_of(config)
    reader = CheckpointReader((yield from open_thread(saver, config)), asked.get("checkpoint_ns") or "")
    stored = yield from reader.load(asked.get("checkpoint_id"))
    return stored and as_tuple(reader, stored, codec)


def list_tuples(
    saver: Any,
    config: Mapping[str, Any] | None,
    matching: Mapping[str, Any] | None,
    before: Mapping[str, Any] | None,
    limit: int | None,
    codec: ValueCodec,
    found: deque[CheckpointTuple],
) -> Steps[None]:
    """Put the checkpoints of one namespace, one thread or all threads in ``found``."""
    asked = configurable_of(config)
    if asked.get("checkpoint_id"):
        one = yield from get_tuple(saver, config or {}, codec)
        if one and limit != 0 and all(one.metadata.get(key) == value for key, value in (matching or {}).items()):
            found.append(one)
        return
    only = None if asked.get("thread_id") is None else str(asked["thread_id"])
    logs = {*(yield saver_call(saver, "logs", only)), *([] if only is None else [(only, "")])}
    for thread_id, ns in sorted(logs):
        if asked.get("checkpoint_ns") in (None, ns):
            reader = CheckpointReader((yield from open_thread(saver, {"thread_id": thread_id})), ns)
            count = yield from reader.walk(
                lambda stored, reader=reader: found.append(as_tuple(reader, stored, codec)),  # type: ignore[misc]
                before=configurable_of(before).get("checkpoint_id"),
                matching=matching,
                limit=limit,
            )
            limit = None if limit is None else limit - count
