"""A run's claim to be the only one on its thread.

Whoever has last moved the thread's token holds the thread, so a lease needs nothing of a saver but its
compare-and-set. The token's mark says that there is a lease, and a record says until when. A renewal rewrites
that record and leaves the token as it is, so it can go on beside the run's own writes.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from time import time, time_ns
from typing import NamedTuple
from weakref import ref

import attrs

from stepgraph._effects import Steps, sync
from stepgraph._effects.alarms import ALARMS
from stepgraph._effects.callers import running_in
from stepgraph._storage.formats.checkpoint_ids import tick_of
from stepgraph._storage.formats.frames import frame
from stepgraph._storage.formats.records import LEASE, LeaseRecord
from stepgraph._storage.formats.tokens import EXPIRING, LEASED, STALLED, UNDER_LEASE, mark_of
from stepgraph._storage.standing import read_lease
from stepgraph._storage.thread import Changes, StoredThread
from stepgraph._types.policies import IfBusy
from stepgraph.errors import ThreadConflictError

_RENEWALS = 3
"""In the length of one lease."""
_LOOK_OUT = 1.0
"""Seconds in which a run that expects to be interrupted notices that another process has done so."""
Key = tuple[int, str]
"""A saver's id, and a thread's."""
HOLDERS: dict[Key, Lease] = {}
"""The leases that this process holds."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=HOLDERS.clear)
_CLAIMED: ContextVar[tuple[ref[Lease], ...]] = ContextVar("stepgraph_claimed", default=())
"""The claims that were made in this context. A thread's id alone would not do: a server pools its threads."""


def key_of(saver: object, thread_id: str) -> Key:
    """What stands for a thread within this process."""
    return id(saver), thread_id


class _Found(NamedTuple):
    """A thread just before it was claimed."""

    latest: str
    task_count: int
    mark: str
    lease: LeaseRecord | None


class Lease:
    """Shared by an outermost run and its subgraphs. ``record`` has the terms of the call."""

    def __init__(self, if_busy: IfBusy, seconds: float, record: LeaseRecord) -> None:
        self.if_busy, self._seconds, self.record = if_busy, seconds, record
        self.thread: StoredThread | None = None
        """Set once it has tried to claim one."""
        self.recovering = False
        """Whether nobody has asked for this run but ``recover``."""
        self.lost = self._dropped = False
        self._claimant: object = None
        self._on_loss: Callable[[], object] | None = None
        self._found = _Found("", 0, "", None)
        self._trouble: Exception | None = None
        """Why its last renewal failed, if it did."""

    def claim(self, thread: StoredThread) -> Steps[None]:
        """Take an open thread, from anyone. Raises ``ThreadConflictError`` if it has changed since it was opened."""
        needed = not self.recovering and thread.mark[:1] in (*UNDER_LEASE, EXPIRING)
        former = (yield from read_lease(thread)) if needed else None
        mark = STALLED if thread.mark == LEASED else thread.mark
        self.thread, self._found = thread, _Found(thread.latest, thread.task_count, mark, former)
        self.record.until = time() + self._seconds
        yield from thread.advance("", self._stored(self.record), thread.latest, thread.task_count, LEASED)
        displace(thread)
        HOLDERS[self._key] = self
        self._claimant = running_in()
        _CLAIMED.set((*(one for one in _CLAIMED.get() if (lease := one()) and not lease._dropped), ref(self)))
        self._look_later()

    def is_callers_own(self) -> bool:
        """Whether the calling code claimed it. Its run is then a stream, which moves only when that code reads it."""
        return self._claimant == running_in() and ref(self) in _CLAIMED.get()

    def take_over(self, thread: StoredThread, earlier: LeaseRecord) -> Steps[None]:
        """``claim``, to go on under the terms of an earlier run."""
        self.recovering, self.record = True, earlier
        return self.claim(thread)

    @property
    def _key(self) -> Key:
        assert self.thread is not None
        return key_of(self.thread.saver, self.thread.id)

    @staticmethod
    def _stored(record: LeaseRecord) -> Changes:
        return {LEASE: frame("", LEASE, record)}

    def note_resume(self, checkpoint: str) -> Changes:
        """The run goes on from this checkpoint, at a breakpoint or not. Store the result along with that."""
        self.record.resumed_at = max(time_ns(), tick_of(checkpoint))
        return self._stored(self.record)

    def was_resumed(self, checkpoint: str) -> bool:
        """Whether this checkpoint, of any namespace, was there when somebody last told the thread to go on."""
        return tick_of(checkpoint) <= self.record.resumed_at

    def on_loss(self, stop: Callable[[], object]) -> None:
        """Have any thread call this, should another run take over."""
        self._on_loss = stop

    def confirm(self) -> Steps[None]:
        """Raise unless the thread is still this run's, and renew the lease if that is due."""
        thread = self.thread
        assert thread is not None
        while not self.lost:
            token = yield from thread.call("head")
            if not thread.wrote(token):
                self._lose()
            elif mark_of(token) != LEASED or self.record.until - time() > self._seconds * (1 - 1 / _RENEWALS):
                return
            else:
                renewed = attrs.evolve(self.record, until=time() + self._seconds)
                with suppress(ThreadConflictError):  # the run itself may have moved the token
                    yield from thread.call("write", "", self._stored(renewed), token, token)
                    self.record.until, self._trouble = renewed.until, None
                    return
        raise self.loss()

    def loss(self) -> ThreadConflictError:
        """The error with which a run that has lost its lease ends."""
        why = "It was interrupted, or held up for longer than" if self._trouble is None else "It could not renew"
        error = ThreadConflictError(
            f"Another run has taken over thread {self._key[1]!r}, so this one has stopped. "
            f"{why} its lease of {self._seconds:g} s."
        )
        error.__cause__ = self._trouble
        return error

    def _lose(self) -> None:
        self.lost = True
        if stop := self._on_loss:
            stop()

    def look_now(self) -> None:
        """Have it find out at once whether it has been lost."""
        ALARMS.set(self._look, 0)

    def _look_later(self) -> None:
        between = self._seconds / _RENEWALS
        due = self.record.until - self._seconds + between - time()
        wait = due if due > 0 else between / 4  # a renewal has failed
        ALARMS.set(self._look, min(wait, _LOOK_OUT) if self.if_busy == "interrupt" else wait)

    def _look(self) -> None:
        try:
            if not self._dropped:
                sync.drive(self.confirm())
        except Exception as error:  # the run meets an outage or a loss by itself, at its next task or write
            self._trouble = self._trouble if self.lost else error
        if not (self._dropped or self.lost):
            self._look_later()

    def release(self, *, began: bool) -> Steps[None]:
        """Give the thread up, where the run's last save has not. One that never ``began`` leaves it as it was."""
        thread = self.thread
        if thread is None or self.lost or (thread.claimed and thread.mark != LEASED):
            return
        token = yield from thread.call("head")  # a write that was cut short may have landed
        if not thread.wrote(token) or mark_of(token) != LEASED:
            return
        thread.stand_at(token)
        found, changes = self._found, dict[str, bytes | None]()
        mark = found.mark
        if not thread.latest:  # there is no thread, so the claim must leave no trace of one
            changes[LEASE] = None
        elif began or (thread.latest, thread.task_count) != (found.latest, found.task_count):
            mark = STALLED
        elif found.lease:
            changes.update(self._stored(found.lease))
        yield from thread.advance("", changes, thread.latest, thread.task_count, mark)

    def drop(self) -> None:
        """Renew it no more."""
        self._dropped, self._on_loss, self._claimant = True, None, None
        ALARMS.cancel(self._look)
        if self.thread and HOLDERS.get(self._key) is self:
            HOLDERS.pop(self._key, None)


def displace(thread: StoredThread) -> None:
    """The thread has just been taken. If that was from a run of this process, stop it now."""
    if lease := HOLDERS.get(key_of(thread.saver, thread.id)):
        lease.look_now()
