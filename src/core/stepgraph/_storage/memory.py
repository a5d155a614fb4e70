"""Where each persistent subgraph goes on from.

Such a subgraph's namespace holds every call, also those of dead attempts and abandoned branches. So its
memory is not its newest checkpoint, but the one that the graph around it names in ``CheckpointRecord.memory``.
Format 1 names none, and they are worked out here from what it does store.
"""

from __future__ import annotations

from stepgraph._effects import Steps
from stepgraph._storage.formats.records import AFTER, CheckpointRecord
from stepgraph._storage.reader import CheckpointReader, Results
from stepgraph._types.namespace import Namespace


def with_updates(reader: CheckpointReader, checkpoint: str, latest: str) -> Steps[list[str]]:
    """A checkpoint, after the edits that ``update_state`` has since made on top of it, newest first."""
    chain, link = [], latest
    while link > checkpoint:
        record = yield from reader.need(link)
        if record.source not in ("update", "fork"):
            break
        chain.append(link)
        link = min(record.parent or "", link[:-1])
    edited = link == checkpoint and chain and (yield from reader.need(latest)).source == "update"
    return [*chain, checkpoint] if edited else [checkpoint]


def complete(reader: CheckpointReader, record: CheckpointRecord, results: Results) -> Steps[None]:
    """Fill in the memory of a checkpoint and of its tasks, where format 1 stored them."""
    unknown = {key: task for key, task in results.tasks.items() if task.memory is None}
    if record.format > 1 and not unknown:
        return
    home = Namespace(reader.ns).without_ids()
    for task in unknown.values():
        task.memory = {}
    for ns in (yield from reader.thread.namespaces()):
        if not (Namespace(ns).persistent and home.encloses(ns) and ns != home.text):
            continue
        inner = CheckpointReader(reader.thread, ns)
        checkpoint = yield from inner.id_before(AFTER)
        while checkpoint:
            found = yield from inner.need(checkpoint, 16)
            called_at = found.parents.get(reader.ns)
            if called_at == record.id:
                callers = {found.caller, *(level.task_id for one in found.parents for level in Namespace(one).levels)}
                # A persistent namespace has no task id. If one lies between, its caller has been found already.
                callers |= {task.id for task in unknown.values() if found.parents.keys() & (task.memory or {})}
                owners = {part for key in unknown if unknown[key].id in callers for part in (key, key.split("/")[0])}
                for key in owners & unknown.keys():
                    unknown[key].memory = {ns: checkpoint, **(unknown[key].memory or {})}
            elif called_at is None and checkpoint < record.id:
                break  # an earlier call of the graph around it, which the graph around that one knows of
            elif called_at and called_at < record.id and (yield from _led_to(reader, called_at, record)):
                if record.format == 1:
                    record.memory[ns] = checkpoint
                break
            checkpoint = yield from inner.id_before(checkpoint)


def _led_to(reader: CheckpointReader, called_at: str, record: CheckpointRecord) -> Steps[bool]:
    """Whether the step that started from ``called_at``, which may not be stored, lies on the record's branch."""
    while record.parent and called_at < record.parent < record.id:
        record = yield from reader.need(record.parent, 16)
    return not record.parent or (yield from reader.id_before(record.id)) == record.parent
