"""The answers that a run was given for its current step, and which of them stored work has acted on."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol

from stepgraph._effects import Steps
from stepgraph._kernel.channel import MISSING
from stepgraph._storage.formats.records import RESUME, NoteRecord, ResumeRecord, StoredWrite
from stepgraph._storage.thread import Right
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._storage.writer import CheckpointWriter

ANSWER = "the answer to an interrupt"


class AnswerSource(Protocol):
    """The answers of the runs around a subgraph, here or behind a remote call. See ``Answers``."""

    def find(self, interrupt_id: str, *, spare: bool) -> Any: ...
    def everything(self) -> dict[str, Any]: ...
    def mark_used(self, ids: Collection[str], right: Right) -> Steps[None]: ...


class Answers:
    """Answers are kept by the run that was given them. A subgraph finds those of the runs around it."""

    _spare: list[Any] = []
    """An answer that was given before any question was asked."""

    def __init__(self, writer: CheckpointWriter, codec: ValueCodec, outer: AnswerSource | None) -> None:
        self._writer, self._codec, self._outer = writer, codec, outer
        self._values: dict[str, Any] = {}

    @cached_property
    def record(self) -> ResumeRecord:
        """As it is stored. Most runs never need one."""
        return ResumeRecord()

    @cached_property
    def _used(self) -> set[str]:
        return set()

    def load(self, record: ResumeRecord, used: Collection[str] = ()) -> None:
        """Take up what is stored, in place of what it has."""
        self.record, self._used, self._spare = record, set(used), []
        self._values = {key: self._codec.decode(data, ANSWER) for key, data in record.answers.items()}

    def give(self, answers: Mapping[str, Any], spare: list[Any]) -> None:
        """Add or replace answers by interrupt id. A ``spare`` one goes to the first question that is asked."""
        self._codec.encode(spare, ANSWER)
        self.record.answers.update({key: self._codec.encode(value, ANSWER) for key, value in answers.items()})
        self._values |= answers
        self._spare = spare

    def branch_off(self, salt: str) -> None:
        """The step goes on in a fork, which has taken in the writes and has acted on no answer yet."""
        self.record = ResumeRecord(self.record.answers, [], salt)

    def add_writes(self, writes: list[StoredWrite]) -> None:
        """The writes of a ``Command`` are stored beside its answers."""
        self.record.writes.append(writes)
        if self._writer.record and self._writer.record.migrations != (counts := self._writer.origin.migrations):
            self.record.migrations.append(counts)

    def find(self, interrupt_id: str, *, spare: bool) -> Any:
        """The answer to an interrupt, or MISSING. With ``spare``, one given in advance will do."""
        if interrupt_id in self._values:
            return self._values[interrupt_id]
        if spare and self._spare:
            with suppress(IndexError):  # a sibling was quicker
                return self._values.setdefault(interrupt_id, self._spare.pop())
        return self._outer.find(interrupt_id, spare=spare) if self._outer else MISSING

    def everything(self) -> dict[str, Any]:
        """All that ``find`` knows by id."""
        return {**(self._outer.everything() if self._outer else {}), **self._values}

    def mark_used(self, ids: Collection[str], right: Right) -> Steps[None]:
        """Store that these answers can no longer be replaced. This goes ahead of the work that depends on them."""
        if not right.may_write:
            return
        if notes := [NoteRecord("used", key) for key in ids if key in self._values and key not in self._used]:
            yield from self._writer.put({note.name: note for note in notes}, right)
            if right.may_write:
                self._used.update(note.subject for note in notes)
        if self._outer:
            yield from self._outer.mark_used(ids, right)

    def make_final(self, ids: Collection[str]) -> None:
        """Have the next save store that these answers can never be replaced."""
        for note in (NoteRecord("used", key) for key in ids):
            self._writer.keep(note.name, note)
        self._used.update(ids)

    def keep(self) -> None:
        """Have the record go out with the next save, unless it is empty."""
        if self.record.answers or self.record.writes or self.record.salt:
            self._writer.keep(RESUME, self.record)

    def close(self, rejected: str | None) -> None:
        """Keep the spare answer if a question took it, and forget one that its question's schema has refused."""
        taken = {key: value for key, value in self._values.items() if key not in self.record.answers}
        if taken or rejected in self._values:
            self.give(taken, [])
            self.record.answers.pop(rejected or "", None)
            self._writer.keep(RESUME, self.record)
