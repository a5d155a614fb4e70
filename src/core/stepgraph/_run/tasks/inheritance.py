"""Hands a task what it had before its thread was imported: its answers, its calls' results and its subgraphs.

Those come numbered in the order that the task asked for them, whichever of its strands asked. So a request
takes the next free number of its kind, and a note binds that number to the request's own place. From then on
the order no longer counts, as in any other task.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Final

from stepgraph._run.tasks.places import Place
from stepgraph._run.tasks.sketches import sketch
from stepgraph._storage.formats.records import NoteRecord
from stepgraph._types.ids import digest

CALLS: Final = "imported."
"""The name of the strand that imported calls stand in."""
_LEFT, _BOUND = "imported ", "bound "
"""These, and a kind of request, are the groups of the two sorts of note."""


def _mark(arguments: Any) -> str:
    return digest(sketch(arguments, 5))[:16]


def bequest(subject: str, kind: str, number: int, identity: str = "", arguments: Iterable[Any] = ()) -> NoteRecord:
    """The note that a task had a request with that number. ``arguments`` holds the request's, if they are known."""
    return NoteRecord("place", subject, _LEFT + kind, number, [identity, *map(_mark, arguments)])


class Inheritance:
    """The imported requests of one kind. ``notes`` are the task's, and new ones are added to them."""

    def __init__(self, subject: str, kind: str, notes: list[NoteRecord]) -> None:
        self._subject, self._kind, self._notes = subject, kind, notes
        left = sorted((note for note in notes if note.group == _LEFT + kind), key=lambda note: note.number)
        self._count = left[-1].number + 1 if left else 0
        self._identities = {note.number: note.marks[0] for note in left if note.marks}
        self._marks = {note.number: note.marks[1] for note in left if len(note.marks) > 1}
        self._bound = {note.marks[0]: note for note in notes if note.group == _BOUND + kind and note.marks}
        self._taken, self._next = {note.number for note in self._bound.values()}, 0
        asked_last = (own for own, note in self._bound.items() if kind == "question" and note.number in self._marks)
        self._caught_up = {own.rstrip("0123456789") for own in asked_last}
        """The strands that have come to the open question. Whatever they ask after that is new."""

    def settle(self, place: Place, arguments: Any, *, alone: bool) -> Place:
        """The place of the imported request that the one at ``place`` stands for, if any is left for it.

        ``alone`` says that the node's own code makes it, and not one of several parts that run side by side.
        """
        own = f"{place.strand}{place.number}"
        if own not in self._bound and (number := self._choose(place.strand, arguments, alone)) is not None:
            self._taken.add(number)
            self._bound[own] = NoteRecord("place", self._subject, _BOUND + self._kind, number, [own])
            self._notes.append(self._bound[own])
        if (note := self._bound.get(own)) is None:
            # Imported subgraphs use the namespaces with no prefix, so a new one that would collide gets "0.".
            crowded = self._kind == "subgraph" and not place.strand and place.number < self._count
            return place._replace(strand="0.") if crowded else place
        notes = [*place.notes, note]
        if self._kind == "question":
            return place._replace(notes=notes, identity=self._identities.get(note.number, ""))
        return Place(CALLS if self._kind == "call" else "", note.number, notes)

    def _choose(self, strand: str, arguments: Any, alone: bool) -> int | None:
        while self._next in self._taken:
            self._next += 1
        if self._next >= self._count or strand in self._caught_up:
            return None
        mark = _mark(arguments) if self._marks else None
        alike = [number for number, known in self._marks.items() if known == mark and number not in self._taken]
        if self._kind != "question":
            return alike[0] if alike else self._next
        # Only the open question, which is the last, has a mark. Its answer must not reach a part that asks another.
        earlier = None if self._next in self._marks else self._next
        first_part = not strand or strand.startswith("0.")  # which may ask one thing again and again
        if alone or (first_part and earlier is not None):
            return self._next
        if alike:
            self._caught_up.add(strand)
        return alike[0] if alike else earlier
