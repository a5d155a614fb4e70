"""What one attempt has stored, and what of earlier attempts it may reuse.

An attempt has an identity, which goes into the records of its calls and the checkpoints of its subgraphs.
A run that resumes the task goes on under the same identity, and so finds them. A retry takes a new one,
and so finds none, except for what a pause has made final: a person may have answered because of that.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import attrs

from stepgraph._kernel.channel import MISSING
from stepgraph._run.outcome import Failed, Outcome, Paused
from stepgraph._run.persist.recorder import Recorder
from stepgraph._run.scope import Scope
from stepgraph._storage.formats.records import TaskRecord
from stepgraph._types.commands import deadline_of, set_deadline, stands_behind
from stepgraph.errors import SerializationError

_PART = "the result of a strand"


def new_identity() -> str:
    """One that no earlier attempt has had."""
    return os.urandom(6).hex()


@attrs.define
class Progress:
    """What an attempt has added to its task's record so far. A remote worker sends this back."""

    calls: dict[str, None] = attrs.Factory(dict)
    """The ids of the calls whose records it has stored or reused."""
    children: dict[str, str] = attrs.Factory(dict)
    paused_in: dict[str, str] = attrs.Factory(dict)
    """Those of the children that have paused."""
    memory: dict[str, str] = attrs.Factory(dict)
    parts: dict[str, bytes] = attrs.Factory(dict)
    """These are stored only if the attempt does not finish."""
    acted_on: set[str] = attrs.Factory(set)
    """The ids of the answers that those parts have acted on."""

    def update(self, other: Progress) -> None:
        """Add the other's."""
        for field in attrs.fields(Progress):
            getattr(self, field.name).update(getattr(other, field.name))


class AttemptHistory:
    """``earlier`` is the task's record as the attempt begins, and ``owner`` the id of the node's task around it."""

    def __init__(
        self, recorder: Recorder, scope: Scope, owner: str, earlier: TaskRecord, outer: AttemptHistory | None
    ) -> None:
        self.recorder, self.owner, self.earlier, self._outer = recorder, owner, earlier, outer
        self._scope = scope
        self.identity = earlier.attempt
        self.progress = Progress()
        kept = earlier.kept
        if kept is None:
            kept = [record.id for key, record in recorder.results.items() if key.startswith(f"{owner}/")]
        self._kept = dict.fromkeys(kept)

    @property
    def first_run(self) -> bool:
        """Whether nothing can have been stored under its subgraphs' namespaces yet."""
        return not (self.recorder.resumed or self.identity)

    def call_record(self, call_id: str, name: str) -> TaskRecord:
        """The stored record of a call if this attempt may use it, or else a blank one."""
        record = self.recorder.results.get(f"{self.owner}/{call_id}")
        if record and (record.made_by == self.identity or call_id in self._kept):
            self.called(call_id, record)
            return attrs.evolve(record, made_by=self.identity)
        return TaskRecord(name, attempt=self.identity, made_by=self.identity, old_names=self.earlier.old_names)

    def called(self, call_id: str, record: TaskRecord) -> None:
        """That record of one of its calls is stored."""
        self.progress.calls[call_id] = None
        self.progress.memory.update(record.memory or {})

    def reached(self, ns: str, checkpoint: str, memory: Mapping[str, str], *, paused: bool = False) -> None:
        """One of its subgraphs has stored a checkpoint, unless the attempt has died and the write was dropped."""
        if not self._scope.may_write:
            return
        progress = self.progress
        progress.children[ns] = checkpoint
        progress.memory.update(memory if ":" in ns else {**memory, ns: checkpoint})
        if paused:
            progress.paused_in[ns] = checkpoint

    def remembered(self, ns: str) -> str:
        """The checkpoint from which a new call of a persistent subgraph goes on, or ""."""
        return self.progress.memory.get(ns) or (self._outer or self.recorder).remembered(ns)

    def part(self, name: str) -> Any:
        """What a strand kept before the task paused or failed, or MISSING."""
        data = self.earlier.parts.get(name)
        return MISSING if data is None else self.recorder.program.codec.decode(data, _PART)

    def keep_part(self, name: str, value: Any, answers: Iterable[str]) -> None:
        """Have ``part`` give the value as it is now, should the task pause or fail. It depends on these answers."""
        with suppress(SerializationError):  # then that part runs again
            self.progress.parts[name] = self.recorder.program.codec.encode(value, _PART)
        self.progress.acted_on.update(answers)

    def record(self, outcome: Outcome | None) -> TaskRecord:
        """The task's record with this attempt's progress. A pause makes all of that final."""
        earlier, progress, codec = self.earlier, self.progress, self.recorder.program.codec
        record = earlier.copy()
        record.children, record.memory = earlier.children | progress.children, (earlier.memory or {}) | progress.memory
        record.kept = list(self._kept | progress.calls if isinstance(outcome, Paused) else self._kept)
        record.parts = earlier.parts | (progress.parts if isinstance(outcome, (Paused, Failed)) else {})
        if isinstance(outcome, Paused):
            # A snapshot shows the first, which must not depend on which subgraph was quicker.
            paused_in = dict(sorted(progress.paused_in.items(), key=lambda item: (len(item[0]), item[0])))
            record = attrs.evolve(
                record,
                interrupts=codec.encode(list(outcome.questions), f"the interrupt of {record.name!r}"),
                behind=[question.id for question in outcome.questions if stands_behind(question)],
                paused_at=paused_in | record.children,
                deadlines=self._deadlines(outcome),
            )
        return record

    def _deadlines(self, pause: Paused) -> dict[str, list[Any]]:
        """A question that is asked again, because a sibling was answered, keeps the time that it first had."""
        found, codec = {}, self.recorder.program.codec
        for question in pause.questions:
            if deadline := deadline_of(question):
                when = self.earlier.deadlines.get(question.id, deadline)[0]
                set_deadline(question, deadline._replace(when=when))
                found[question.id] = [when, codec.encode(deadline.default, "the default of an interrupt")]
        return found

    def after_failure(self, *, subgraph_goes_on: bool) -> TaskRecord:
        """The record that the next attempt begins with. A subgraph that is itself the node goes on where it failed."""
        record = self.record(None)
        children = {ns: at for ns, at in record.children.items() if subgraph_goes_on or ns in record.paused_at}
        return attrs.evolve(record, writes=None, error=None, attempt=new_identity(), children=children, memory={})
