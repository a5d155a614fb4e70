"""Names an attempt's requests, so that a resumed run finds each one's result, subgraph or answer again.

A request is a ``@task`` call, a subgraph call or a question. Requests are numbered in order within a
*strand*: the node's own code, one of its asyncio tasks, or a ``with strand(index)`` block. Strands run
side by side, in an order that differs from run to run, so a strand's number cannot be left to that order.
It is stored in a note, with *marks* by which a later run recognises its owner:

- An asyncio task is known by the task that created it, its coroutine's name, and then its arguments or,
  if those have changed, its place among its namesakes.
- A thread without a ``strand`` block has no such history. Each of its requests is known by its arguments
  or, if those have changed, by order alone. If an asyncio task started it, that counts first.
"""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from threading import RLock
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from stepgraph._effects.callers import running_in
from stepgraph._run.tasks.places import Place
from stepgraph._run.tasks.sketches import sketch, sketch_of_call
from stepgraph._types.commands import Interrupt, stand_behind
from stepgraph._types.ids import digest

if TYPE_CHECKING:
    from stepgraph._run.tasks.inheritance import Inheritance
    from stepgraph._storage.formats.records import NoteRecord


class _Strand(NamedTuple):
    strands: Strands | None
    name: str
    owner: object
    """Its asyncio task or thread, as ``running_in`` gives it."""
    notes: list[NoteRecord]
    prefix: str
    """What the names of the asyncio tasks inside it begin with."""


_CURRENT: ContextVar[_Strand | None] = ContextVar("stepgraph_strand", default=None)
_STARTED_BY: ContextVar[tuple[Strands, list[str]] | None] = ContextVar("stepgraph_started_by", default=None)
"""The marks of an asyncio task, which the threads that it starts inherit."""


def _is_only_waiting(caller: Any) -> bool:
    """Whether it is a task of ``wait_for`` on Python 3.11, which hands its work to another that later versions lack."""
    frame: FrameType | None = getattr(caller().get_coro(), "cr_frame", None) if sys.version_info < (3, 12) else None
    if frame is None:
        return False
    return frame.f_code.co_name == "wait_for" and frame.f_globals.get("__name__") == "asyncio.tasks"


class _Group:
    """Requests of one kind in one strand, or the asyncio tasks in one strand, and the numbers that they had."""

    def __init__(self, first: int) -> None:
        self.next = first
        self.taken: set[int] = set()
        self.by_mark: dict[str, NoteRecord] = {}
        self.of_tasks: set[int] = set()
        """The numbers that belong to asyncio tasks or their threads, which nobody else may take."""

    def add(self, note: NoteRecord) -> None:
        self.by_mark.update(dict.fromkeys(note.marks, note))
        if len(note.marks) > 1:
            self.of_tasks.add(note.number)

    def take_next(self, *, sparing_tasks: bool) -> int:
        while self.next in self.taken or (sparing_tasks and self.next in self.of_tasks):
            self.next += 1
        self.taken.add(self.next)
        return self.next


class Strands:
    """The requests of one attempt. ``notes`` is shared by the task's attempts, and None if nothing is stored."""

    def __init__(self, subject: str, notes: list[NoteRecord] | None, old_names: bool) -> None:
        self._subject, self._notes, self._old_names = subject, notes, old_names
        self._lock = RLock()
        self._groups: dict[str, _Group] = {}
        self._marks: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()
        """Of each coroutine that the attempt has made a task of."""
        self._namesakes: Counter[str] = Counter()
        self._born: set[str] = set()
        """The first marks of those coroutines."""
        self._entered: defaultdict[str, int] = defaultdict(int)
        self._pauses: dict[int, Sequence[Interrupt[Any]]] = {}
        self._answers: dict[str, str] = {}
        self.home: object = None
        """The asyncio task or thread that runs the node's own code."""
        self.imported: dict[str, Inheritance] = {}
        """What the task had before its thread was imported, by kind of request."""
        for note in notes or ():
            if not note.group.startswith(("imported ", "bound ")):
                self._group(note.group).add(note)
            elif (kind := note.group.partition(" ")[2]) not in self.imported:
                from stepgraph._run.tasks.inheritance import Inheritance

                self.imported[kind] = Inheritance(subject, kind, notes or [])

    def move_in(self, home: object) -> None:
        """The node's own code runs there from now on."""
        self.home = home

    def _group(self, name: str) -> _Group:
        if name not in self._groups:
            self._groups[name] = _Group(1 if name.endswith("strand") else 0)
        return self._groups[name]

    def _current(self) -> _Strand:
        strand = _CURRENT.get()
        return strand if strand and strand.strands is self else _Strand(self, "", self.home, [], "")

    def _numbered(self, text: str) -> str:
        self._namesakes[text] += 1
        return digest(f"{text}#{self._namesakes[text]}")[:16]

    def _marks_of(self, caller: Any) -> list[str] | None:
        with suppress(AttributeError, TypeError):  # a thread, or a coroutine that takes no weak reference
            return self._marks.get(caller().get_coro())
        return None

    @contextmanager
    def creating(self, coroutine: Any) -> Iterator[None]:
        """The calling code makes an asyncio task of this coroutine inside."""
        creator, arguments = running_in(), sketch_of_call(coroutine)
        name = f"{self._current().name}{getattr(coroutine, '__qualname__', '')}"
        with self._lock, suppress(TypeError):
            marks = (creator is not self.home and self._marks_of(creator)) or ["", ""]
            if not (marks[0] and _is_only_waiting(creator)):
                marks = [self._numbered(f"{marks[0]} {name} {arguments}"), self._numbered(f"{marks[1]} {name}")]
            self._born.add(marks[0])
            self._marks[coroutine] = marks
        token = _STARTED_BY.set((self, marks))
        try:
            yield
        finally:
            _STARTED_BY.reset(token)

    def _claim(self, name: str, marks: list[str], *, noted: bool) -> tuple[int, list[NoteRecord]]:
        """The number that the owner of these marks had, or else the next free one."""
        group = self._group(name)
        for mark in marks:
            note = group.by_mark.get(mark)
            # A match by order alone does not count against a sibling that matches by its arguments.
            if note and note.number not in group.taken and (mark == marks[0] or note.marks[0] not in self._born):
                group.taken.add(note.number)
                return note.number, [note]
        number = group.take_next(sparing_tasks=bool(self._born))
        if self._notes is None or not (noted and marks):
            return number, []
        from stepgraph._storage.formats.records import NoteRecord

        note = NoteRecord("place", self._subject, name, number, marks)
        self._notes.append(note)
        return number, [note]

    def place(self, kind: str, arguments: Any) -> Place:
        """The place of a request of this kind, which the calling code is making with these arguments."""
        place = self._own_place(kind, arguments)
        if kind not in self.imported:
            return place
        in_a_strand = (strand := _CURRENT.get()) is not None and strand.strands is self
        with self._lock:
            return self.imported[kind].settle(place, arguments, alone=not (in_a_strand or place.notes))

    def _own_place(self, kind: str, arguments: Any) -> Place:
        me = running_in()
        with self._lock:
            strand = self._current()
            foreign = me != strand.owner
            if foreign and not isinstance(me, int) and not isinstance(self.home, int):
                marks = self._marks_of(me) or self._by_arguments(strand.name + kind, arguments)
                number, notes = self._claim(f"{strand.prefix}strand", marks, noted=True)
                name = f"{strand.prefix}{number}."
                _CURRENT.set(own := _Strand(self, name, me, [*strand.notes, *notes], name))
                if kind == "subgraph":  # namespaces are seen by users, and a first call keeps the plain form
                    number, notes = self._claim(strand.name + kind, marks, noted=True)
                    return Place(strand.name, number, [*own.notes, *notes])
                strand, foreign = own, False
            name, marks = strand.name + kind, []
            contested = kind == "subgraph" and bool(self._born)  # its asyncio tasks draw from the same numbers
            # Whether a call is contested can differ from run to run, so the strand's own calls all count.
            own_turn = [self._numbered(name)] if kind == "subgraph" and not foreign else []
            if contested and not foreign:
                marks = own_turn * 2
            elif foreign or self._group(name).by_mark:
                marks = own_turn + self._by_arguments(name, arguments)
                if marks and foreign and (starter := _STARTED_BY.get()) and starter[0] is self:
                    inside = [self._by_arguments(mark + name, arguments)[0] for mark in starter[1]]
                    marks = [*inside, *marks, self._numbered(starter[1][1] + name)]
            number, notes = self._claim(name, marks, noted=foreign or contested)
            return Place(strand.name, number, [*strand.notes, *notes])

    def _by_arguments(self, name: str, arguments: Any) -> list[str]:
        return [] if self._notes is None else [self._numbered(f"{name} {sketch(arguments, 5)}")]

    @contextmanager
    def block(self, index: int) -> Iterator[tuple[str, str]]:
        """Count the requests made inside apart from the rest. Gives the strand's name, and the block's own."""
        with self._lock:
            outer = self._current()
            name = f"{outer.name}{index:d}." if index or outer.name else ""
            self._entered[name] += 1
            block = f"{name}#{self._entered[name]}"
        # The first block has the node's own name, so its asyncio tasks need one that no other block has.
        token = _CURRENT.set(_Strand(self, name, running_in(), outer.notes, name or ("" if self._old_names else "0.")))
        try:
            yield name, block
        finally:
            _CURRENT.reset(token)

    def paused(self, index: int, questions: Sequence[Interrupt[Any]]) -> None:
        """A block has ended on these questions. A bare answer is for the first such block, so mark the others'."""
        with self._lock:
            self._pauses[index] = questions
            for later in sorted(self._pauses)[1:]:
                for question in self._pauses[later]:
                    stand_behind(question)

    def answered(self, strand: str, interrupt_id: str) -> None:
        """A question in that strand has had its answer."""
        self._answers[interrupt_id] = strand

    def answers_in(self, strand: str) -> list[str]:
        """The ids of the questions that have had their answers in that strand, or in one inside it."""
        inside = strand or "0."
        return [key for key, name in list(self._answers.items()) if name == strand or name.startswith(inside)]

    def counts(self, strand: str | None = None) -> dict[str, int]:
        """How far the requests of one strand, or of all, have been numbered."""
        with self._lock:
            return {
                name: max(group.taken - group.of_tasks, default=-1) + 1
                for name, group in self._groups.items()
                if strand is None or (name.startswith(strand) and not name[len(strand)].isdigit())
            }

    def skip_to(self, counts: dict[str, int]) -> None:
        """Go on as if the requests that led to these ``counts`` had been made here."""
        with self._lock:
            for name, count in counts.items():
                group = self._group(name)
                group.taken.update(set(range(count)) - group.of_tasks)
