"""One caller's hold on a stored thread: the token that guards its writes. ``formats/tokens.py`` describes that."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import MethodType
from typing import Any, Protocol

from stepgraph._effects import Effect, Steps
from stepgraph._effects.shield import in_a_task, in_place
from stepgraph._effects.wakeup import Wakeup
from stepgraph._signatures import signature
from stepgraph._storage.formats.records import AFTER
from stepgraph._storage.formats.tokens import is_only_pruned, is_pruners, mark_of, pruners_nonce
from stepgraph._types.namespace import Namespace
from stepgraph.errors import StorageError, ThreadConflictError

Rows = list[tuple[str, bytes]]
Changes = Mapping[str, bytes | None]
Logs = Mapping[str, Changes]
"""By namespace."""


class Right(Protocol):
    """The right to write, which its holder can lose at any moment and never gets back."""

    @property
    def may_write(self) -> bool: ...


def saver_call(saver: Any, method: str, *args: Any) -> Effect:
    """A call of one of a saver's five methods, with its async twin if there is one."""
    return getattr(saver, method), _twin(saver, method), args


def _twin(saver: Any, method: str) -> Callable[..., Any] | None:
    twin = getattr(saver, f"a{method}", None)
    if twin is None or (getattr(twin, "__self__", saver) is not saver and hasattr(type(saver), method)):
        return None  # a proxy's own method must not be bypassed by a twin that it only forwards
    return partial(in_place if type(twin) is MethodType and _waits_to_be_woken(twin.__func__) else in_a_task, twin)


@lru_cache(maxsize=64)
def _waits_to_be_woken(function: Callable[..., Any]) -> bool:
    """Whether it is a built-in twin that says that it waits in the way that ``in_place`` needs."""
    return not hasattr(function, "__wrapped__") and getattr(function, "_stepgraph_waits_to_be_woken", False)


def joins_writes(saver: Any) -> bool:
    """Whether the saver's ``write``, and its twin, name the optional parameter ``others``.

    So a subclass, a proxy or a patch that knows nothing of it still sees every record.
    """
    methods = filter(None, (saver.write, getattr(saver, "awrite", None)))
    return all(type(method) is MethodType and _takes_others(method.__func__) for method in methods)


@lru_cache(maxsize=64)
def _takes_others(function: Callable[..., Any]) -> bool:
    return not hasattr(function, "__wrapped__") and "others" in signature(function).parameters


class StoredThread:
    """Shared by a run and all of its subgraphs."""

    def __init__(self, saver: Any, thread_id: object) -> None:
        self.saver = saver
        self.id = str(thread_id)
        self.token: str | None = None
        self.latest = ""
        """The newest root checkpoint, or "" if there is none."""
        self.task_count = 0
        """How many task records that checkpoint is known to have."""
        self.mark = ""
        """How the thread stands, as its token says or its next write will."""
        self.failures: list[BaseException] = []
        """What the saver has raised. These end a run, and are never a node's to retry or handle."""
        self.held: dict[str, dict[str, bytes | None]] = {}
        self.holding = False
        """Whether writes go to ``held``."""
        self.waiting: dict[str, dict[str, bytes | None]] = {}
        """The records that go out with the next write, by namespace."""
        self.torn = False
        """Whether a write that took those along was cut short. Nothing more may be saved."""
        self.outlives_pruning = False
        """Whether its writes need only what pruning keeps, and so may follow a pruner's."""
        self._was_pruned = False
        self._nonce = os.urandom(5).hex()
        self._write, self._awrite = saver.write, _twin(saver, "write")
        self._under_way: list[Right] = []
        self._wakeups: list[Wakeup] = []

    def call(self, method: str, *args: Any) -> Steps[Any]:
        """Call one of the saver's methods for this thread."""
        try:
            return (yield saver_call(self.saver, method, self.id, *args))
        except Exception as error:
            self.failures.append(error)
            raise

    def open(self) -> Steps[None]:
        """Read the token. This comes before any other read, so a later change cannot go unnoticed."""
        token = yield from self.call("head")
        if token is None and (rows := (yield from self.read("", "", AFTER, 1))):
            token = yield from self.call("head")
            if token is None and (yield from self.read("", "", AFTER, 1)):
                raise self.damaged("", rows[0][0].split("/")[:2][-1], "is stored, but the thread's head is missing")
        self.stand_at(token)

    def stand_at(self, token: str | None) -> None:
        """Take a token that has just been read from the saver."""
        self.token, self.latest, self.task_count, self.mark, self.waiting = token, "", 0, "", {}
        if token is not None:
            latest, _, rest = str(token).partition(".")
            task_count = rest.partition(".")[0]
            if not (token.isascii() and task_count.isdigit() and len(task_count) <= 18):
                raise self.damaged("", latest, "cannot be reached: the thread's head is damaged")
            self.latest, self.task_count, self.mark = latest, int(task_count), mark_of(token)

    def mark_as(self, mark: str) -> None:
        """Have its writes from now on leave this mark."""
        self.mark = mark

    def allow_pruning(self, allowed: bool) -> None:
        """Say whether a write may be made again after pruning has moved the token."""
        self.outlives_pruning = allowed

    def prune(self, ns: str, changes: Changes) -> Steps[None]:
        """Store changes and move the token, so that whoever misses a record knows why. A run can take it back."""
        self._nonce = pruners_nonce(self.token or "")
        yield from self.advance(ns, changes, self.latest, self.task_count)

    def wrote(self, token: str | None) -> bool:
        """Whether this object has written that token."""
        return token is not None and token.partition("!")[0].endswith(self._nonce)

    @property
    def claimed(self) -> bool:
        """Whether this object has written the current token."""
        return self.wrote(self.token)

    @cached_property
    def joins_writes(self) -> bool:
        """Whether one write can hold records of several namespaces."""
        return joins_writes(self.saver)

    def namespaces(self) -> Steps[list[str]]:
        """Those that have records, each before the ones inside it."""
        return sorted({*(ns for _, ns in (yield from self.call("logs"))), *self.held, *self.waiting})

    def read(self, ns: str, start: str, stop: str, limit: int | None) -> Steps[Rows]:
        """The records with ``start <= key < stop``, newest first."""
        rows: Rows = yield from self.call("read", ns, start, stop, limit)
        if held := self.held.get(ns) or self.waiting.get(ns):
            merged = {**dict(rows), **{key: data for key, data in list(held.items()) if start <= key < stop}}
            rows = sorted(((key, data) for key, data in merged.items() if data), reverse=True)[:limit]
        return rows

    def write(self, ns: str, records: Changes, right: Right, first: Logs | None = None) -> Steps[bool]:
        """Store records atomically, or nothing if the right is lost, and say which. Such writes may overlap.

        ``first`` has records of other namespaces, which are stored with them or else before them.
        """
        if first and (self.holding or not self.joins_writes):
            for other, needed in first.items():
                yield from self.write(other, needed, right)
            first = None
        self._under_way.append(right)  # before the check, so that whoever takes the right away sees this write
        try:
            if not right.may_write:
                return False
            if self.holding:
                self.held.setdefault(ns, {}).update(records)
            else:
                yield from self.advance(ns, records, self.latest, self.task_count, None, first)
            return True
        finally:
            self._under_way.remove(right)
            for wakeup in self._wakeups[:]:
                wakeup.set()

    def put_off(self, ns: str, records: Changes, latest: str, task_count: int, mark: str) -> None:
        """``advance``, as a part of the next write. That must come soon, with no other beside it."""
        self.waiting.setdefault(ns, {}).update(records)
        self.latest, self.task_count, self.mark = latest, task_count, mark

    def is_behind(self, task_count: int, mark: str) -> bool:
        """Whether a write is due even with no records of its own: some are waiting, or its token is out of date."""
        return bool(self.waiting) or (self.claimed and (task_count, mark) != (self.task_count, self.mark))

    def advance(
        self, ns: str, records: Changes, latest: str, task_count: int, mark: str | None = None, also: Logs | None = None
    ) -> Steps[None]:
        """Store records and move the token. Nothing else may be writing, unless the token stays as it is."""
        if mark is None:
            mark = self.mark
        token = f"{latest}.{task_count}.{self._nonce}!{mark}" if mark else f"{latest}.{task_count}.{self._nonce}"
        if self.waiting or also:
            write = self._joint_write(ns, records, also or {}, token)
        else:
            write = self._write, self._awrite, (self.id, ns, records, self.token, token)
        try:
            try:
                yield write
            except ThreadConflictError:
                if not (self.outlives_pruning and (yield from self._write_after_pruning(write, token))):
                    raise
        except Exception as error:
            self.failures.append(error)
            raise
        self.token, self.latest = token, latest
        self.task_count, self.mark = task_count, mark
        if self.waiting:
            self.waiting, self.torn = {}, False

    def _joint_write(self, ns: str, records: Changes, also: Logs, token: str) -> Effect:
        """One that takes along the records that are waiting, and those in ``also``."""
        others, self.torn = dict(self.waiting), self.torn or bool(self.waiting)
        for other, more in also.items():
            others[other] = {**others.get(other, {}), **more}
        arguments = self.id, ns, {**others.pop(ns, {}), **records}, self.token, token
        return partial(self._write, others=others), self._awrite and partial(self._awrite, others=others), arguments

    def rewrite(self, records: Changes) -> Steps[None]:
        """Store what has been read of the outermost graph in another form, unless pruning may have dropped some."""
        if records and not is_pruners(self.token):
            outlives, self.outlives_pruning = self.outlives_pruning, False
            with suppress(ThreadConflictError):  # if it matters, the next write meets it too
                yield from self.advance("", records, self.latest, self.task_count)
            self.outlives_pruning = outlives

    def _write_after_pruning(self, refused: Effect, token: str) -> Steps[bool]:
        """Take the thread back from a pruner, whose own next write then fails. False if somebody else has it.

        The pruner may be quicker at each try, but it has only so much to drop.
        """
        (write, awrite, arguments), tried = refused, None
        while (found := (yield saver_call(self.saver, "head", self.id))) != tried:
            tried = found
            if is_only_pruned(found, self.token):
                self._was_pruned = True
            elif not (self._was_pruned and self.wrote(found)):  # a parallel task may have taken it back already
                break
            with suppress(ThreadConflictError):
                yield write, awrite, (*arguments[:3], found, token)
                return True
        return False

    def outwait_stale_writes(self) -> Steps[None]:
        """Wait for writes that began just before their right was lost, so that none lands after a later one."""
        if self._under_way:
            self._wakeups.append(wakeup := Wakeup())
            try:
                while not all(right.may_write for right in self._under_way[:]):
                    block, _, arguments = wakeup.wait()
                    yield block, partial(in_a_task, wakeup.listen), arguments  # a cancel waits, as for any write
            finally:
                self._wakeups.remove(wakeup)

    def hold(self) -> None:
        """The root has moved to a checkpoint that is not stored yet, so subgraphs' records must wait in ``held``.

        Those of the step before are dropped if they were held, since nothing will refer to them. A
        persistent subgraph's are its memory, and stay.
        """
        self.holding = True
        if self.held:
            self.held = {ns: records for ns, records in self.held.items() if not Namespace(ns).levels[0].task_id}

    def store_held(self) -> Steps[None]:
        """Store the held records, ahead of the root checkpoint that refers to them."""
        held, self.held = self.held, {}
        for ns in sorted(held):
            yield from self.advance(ns, held[ns], self.latest, self.task_count)

    def damaged(self, ns: str, checkpoint: str, problem: str) -> StorageError:
        """An error that names the thread and the checkpoint."""
        where = f" in namespace {ns!r}" if ns else ""
        return StorageError(f"Checkpoint {checkpoint!r} of thread {self.id!r}{where} {problem}.")

    def missing(self, ns: str, checkpoint: str, problem: str) -> Steps[StorageError]:
        """The error for a record that is not there: damage, unless someone has just pruned it."""
        if (yield from self.call("head")) != self.token:
            return ThreadConflictError(
                f"Thread {self.id!r} was changed or pruned while checkpoint {checkpoint!r} was read. Try again."
            )
        return self.damaged(ns, checkpoint, problem)
