"""Finds the answers that pruning can drop.

The answers for a subgraph are stored beside the outermost graph's checkpoint, which lasts for as long as the subgraph
runs. That may be a whole conversation. An answer is *spent* once the subgraph's step that asked for it is dropped.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress

from stepgraph._effects import Steps
from stepgraph._storage.formats.frames import frame, unframe
from stepgraph._storage.formats.records import RESUME, STEP_RECORDS, CheckpointRecord, ResumeRecord
from stepgraph._storage.reader import CheckpointReader, Results
from stepgraph._storage.thread import StoredThread
from stepgraph._storage.values.codec import ValueCodec
from stepgraph.errors import StorageError

_CODEC = ValueCodec(opaque=True)


class SpentAnswers:
    """Is told of a thread's checkpoints, those of the outermost graph first."""

    def __init__(self, thread: StoredThread) -> None:
        self._thread = thread
        self._answers: dict[str, Collection[str]] = {}
        """The ids of those that the outermost graph's survivors have, by checkpoint."""
        self._seeds: set[str] = set()
        self._shown: list[bytes] = []
        """The survivors' last questions. A subgraph may be past one, which would look open without its answer."""
        self._spent: set[str] = set()

    def survives(self, ns: str, record: CheckpointRecord, results: Results) -> None:
        """This checkpoint stays."""
        if not ns and results.resume and results.resume.answers:
            self._answers[record.id] = results.resume.answers.keys()
        self._seeds.add(record.seed or record.id)
        self._shown += [task.interrupts for task in results.tasks.values() if task.interrupts]

    def dropped(self, reader: CheckpointReader, checkpoints: Iterable[str]) -> Steps[None]:
        """These checkpoints go, with their tasks' records. One whose tasks a survivor has taken over spends nothing."""
        for checkpoint in checkpoints if self._answers and reader.ns else ():
            with suppress(StorageError):  # damage to what is being dropped is no reason to keep it
                record = yield from reader.need(checkpoint)
                if (record.seed or record.id) not in self._seeds:
                    results = yield from reader.results(record, later=[])
                    self._spent |= _ids(asked for task in results.tasks.values() for asked in task.exchanges())

    def changes(self) -> Steps[dict[str, bytes | None]]:
        """The outermost graph's resume records that have spent answers, without those."""
        changes: dict[str, bytes | None] = {}
        spent = self._spent and self._spent - _ids(self._shown)
        for checkpoint in (one for one, ids in self._answers.items() if not spent.isdisjoint(ids)):
            key = f"{STEP_RECORDS}{checkpoint}/{RESUME}"
            for _, data in (yield from self._thread.read("", key, key + "!", 1)):  # anew, to keep its manifests
                record = unframe("", key, data, ResumeRecord)
                record.answers = {one: answer for one, answer in record.answers.items() if one not in spent}
                changes[key] = frame("", key, record)
        return changes


def _ids(batches: Iterable[bytes]) -> set[str]:
    return {question.id for batch in batches for question in _CODEC.decode_questions(batch, "an interrupt")}
