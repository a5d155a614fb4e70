"""What is counted and timed afresh for each attempt at a task."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from threading import Lock
from time import monotonic
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepgraph._run.calls import Calls

STRAND: ContextVar[tuple[Attempt | None, str]] = ContextVar("stepgraph_strand", default=(None, ""))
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

    @property
    def strand(self) -> str:
        """Which of the node's parallel parts the calling code is in, such as "2."; "" for the first."""
        attempt, name = STRAND.get()
        return name if attempt is self else ""

    def next(self, what: str) -> int:
        """0, 1, 2, ... for each kind of request, in each strand."""
        key = self.strand + what
        with COUNTING:
            self.counts[key] = self.counts.get(key, -1) + 1
            return self.counts[key]
