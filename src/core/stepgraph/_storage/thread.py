"""One caller's hold on a stored thread: the token that guards its writes.

A token is ``<latest root checkpoint>.<records under it>.<nonce>``. The nonce makes a writer's
first write fence out every earlier one. The rest lets a reader notice that the newest records
are gone, which no other record could tell it.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from stepgraph._effects import Effect, Steps
from stepgraph._storage.formats.records import AFTER
from stepgraph.errors import StorageError, ThreadConflictError

Rows = list[tuple[str, bytes]]


def effect(saver: Any, method: str, *args: Any) -> Effect:
    """A call of one of a saver's five methods, with its async twin if there is one."""
    return getattr(saver, method), getattr(saver, f"a{method}", None), args


class StoredThread:
    """Shared by a run and all of its subgraphs."""

    def __init__(self, saver: Any, thread_id: object) -> None:
        self.saver = saver
        self.id = str(thread_id)
        self.token: str | None = None
        self.latest = ""
        """The newest root checkpoint, or "" if there is none."""
        self.sealed = 0
        """How many task records that checkpoint is known to have."""
        self.held: dict[str, dict[str, bytes | None]] = {}
        self.holding = False
        """While the root's current checkpoint is not stored, subgraphs' records wait in ``held``."""
        self._nonce = os.urandom(6).hex()
        self._next = ("", "", 0)
        self._write, self._awrite = saver.write, getattr(saver, "awrite", None)

    def open(self) -> Steps[None]:
        """Read the token. This comes before any other read, so a later change cannot go unnoticed."""
        token = yield effect(self.saver, "head", self.id)
        if token is None and (rows := (yield from self.read("", "", AFTER, 1))):
            token = yield effect(self.saver, "head", self.id)
            if token is None and (yield from self.read("", "", AFTER, 1)):
                raise self.damaged("", rows[0][0].split("/")[:2][-1], "is stored, but the thread's head is missing")
        self.token = token
        if token is not None:
            latest, _, rest = str(token).partition(".")
            sealed = rest.partition(".")[0]
            if not (token.isascii() and sealed.isdigit()):
                raise self.damaged("", latest, "cannot be reached: the thread's head is damaged")
            self.latest, self.sealed = latest, int(sealed)

    @property
    def claimed(self) -> bool:
        """Whether this object has written the current token."""
        return self.token is not None and self.token.endswith(self._nonce)

    def read(self, ns: str, start: str, stop: str, limit: int | None) -> Steps[Rows]:
        """The records with ``start <= key < stop``, newest first."""
        rows: Rows = yield effect(self.saver, "read", self.id, ns, start, stop, limit)
        if held := self.held.get(ns):
            merged = {**dict(rows), **{key: data for key, data in list(held.items()) if start <= key < stop}}
            rows = sorted(((key, data) for key, data in merged.items() if data), reverse=True)[:limit]
        return rows

    def write(self, ns: str, records: Mapping[str, bytes | None]) -> Steps[None]:
        """Store records atomically. Once the token is this object's it stays as it is, so writes may overlap."""
        if self.holding:
            self.held.setdefault(ns, {}).update(records)
        else:
            yield self.advance(ns, records, self.latest, self.sealed)
            self.advanced()

    def advance(self, ns: str, records: Mapping[str, bytes | None], latest: str, sealed: int) -> Effect:
        """The effect of storing records and moving the token. Call ``advanced`` once it has succeeded."""
        self._next = token, _, _ = f"{latest}.{sealed}.{self._nonce}", latest, sealed
        return self._write, self._awrite, (self.id, ns, records, self.token, token)

    def advanced(self) -> None:
        """Take up the token that the last write left."""
        self.token, self.latest, self.sealed = self._next

    def release(self) -> Steps[None]:
        """Store the held records, ahead of the root checkpoint that refers to them."""
        held, self.held, self.holding = self.held, {}, False
        for ns, records in held.items():
            yield from self.write(ns, records)

    def damaged(self, ns: str, checkpoint: str, problem: str) -> StorageError:
        """An error that names the thread and the checkpoint."""
        where = f" in namespace {ns!r}" if ns else ""
        return StorageError(f"Checkpoint {checkpoint!r} of thread {self.id!r}{where} {problem}.")

    def missing(self, ns: str, checkpoint: str, problem: str) -> Steps[StorageError]:
        """The error for a record that is not there: damage, unless someone has just pruned it."""
        if (yield effect(self.saver, "head", self.id)) != self.token:
            return ThreadConflictError(
                f"Thread {self.id!r} was changed or pruned while checkpoint {checkpoint!r} was read. Try again."
            )
        return self.damaged(ns, checkpoint, problem)
