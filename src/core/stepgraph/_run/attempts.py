"""What is counted and timed afresh for each attempt at a task."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from time import monotonic
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepgraph._run.calls import Calls

STRAND: ContextVar[tuple[Attempt | None, str, object]] = ContextVar("stepgraph_strand", default=(None, "", None))
"""The attempt that the calling code is part of, the name of its strand, and the asyncio task that has that name."""
COUNTING = Lock()
"""A node's own threads may ask at the same moment."""


class Pulse:
    """When an attempt with a timeout began, and when it last showed progress."""

    __slots__ = ("automatic", "began", "last", "wake")

    def __init__(self, automatic: bool) -> None:
        self.automatic, self.last = automatic, monotonic()
        self.began: float | None = self.last
        """None while the attempt waits for a remote worker."""
        self.wake: Callable[[], object] | None = None

    def start(self) -> None:
        """A remote worker has taken the attempt up."""
        self.began = self.last = monotonic()
        if self.wake:
            self.wake()

    def beat(self) -> None:
        """Note progress."""
        self.last = monotonic()


class Attempt:
    """Counts what one attempt has asked for, so that a repeat finds the same answers and subgraphs."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.inner_keys: set[str] = set()
        """The channels of the subgraphs that it has called, which its result may mention."""
        self.calls: Calls | None = None

    def _next(self, what: str) -> int:
        with COUNTING:
            self.counts[what] = self.counts.get(what, -1) + 1
            return self.counts[what]

    def _current(self, home: object) -> tuple[str, object]:
        attempt, name, owner = STRAND.get()
        return (name, owner) if attempt is self else ("", home)

    def place(self, what: str, home: object) -> tuple[str, int]:
        """A request's strand, such as "2.", and its number among that strand's requests of the kind.

        ``home`` is the asyncio task that the node runs in, if any. Each other one is a strand of its
        own, since coroutines interleave differently when a resumed run has their results at hand.
        """
        name, owner = self._current(home)
        if home is not None and (me := _asyncio_task()) not in (None, owner):
            own = f"{name}{self._next(f'{name}strand') + 1}."
            STRAND.set((self, own, me))
            if what != "subgraph":  # namespaces are seen by users, and a first call keeps the plain form
                name = own
        return name, self._next(name + what)

    @contextmanager
    def strand(self, index: int) -> Iterator[None]:
        """Count the requests made inside apart from the rest."""
        name, _ = self._current(None)
        token = STRAND.set((self, f"{name}{index:d}." if index or name else "", _asyncio_task()))
        try:
            yield
        finally:
            STRAND.reset(token)


def _asyncio_task() -> object:
    try:
        return sys.modules["asyncio"].current_task()
    except (KeyError, RuntimeError):
        return None
