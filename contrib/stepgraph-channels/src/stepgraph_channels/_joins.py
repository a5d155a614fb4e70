"""Joins, for ``add_edge([...], target, join=...)``. Each source writes its own name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from typing import Any, Self

from stepgraph.channels import MISSING, BaseChannel
from stepgraph.errors import EmptyChannelError, InvalidUpdateError
from stepgraph_channels._counts import checked, counted


class _Join(BaseChannel[list[str], str, Any]):
    """Once open, its value is the sorted list of the sources that arrived."""

    def __init__(self, typ: Any, names: Iterable[str]) -> None:
        super().__init__(typ)
        self.names = frozenset(names)
        if not self.names:
            raise ValueError(f"{type(self).__name__} needs at least one source.")
        self._arrived: frozenset[str] = frozenset()

    def _sources(self, values: Sequence[str]) -> frozenset[str]:
        """A source that runs as several tasks of one step arrives once."""
        for value in values:
            if not (isinstance(value, str) and value in self.names):
                raise InvalidUpdateError(
                    f"{value!r:.80} is not a source of {self.key or 'this join'}, which takes {sorted(self.names)}."
                )
        return frozenset(values)

    def is_available(self) -> bool:
        return self._arrived == self.names

    def get(self) -> list[str]:
        if not self.is_available():
            raise EmptyChannelError(self.key)
        return sorted(self._arrived)

    def waiting_for(self) -> Collection[str]:
        return self.names - self._arrived if self._arrived and not self.is_available() else ()


class Quorum(_Join):
    """Opens once a round, when ``k`` sources have arrived.

    Each of the others is then a straggler, whose next arrival is passed over even if a loop has
    begun another round. Stragglers are forgotten when nothing is left to run.
    """

    needs_tick = False

    def __init__(self, typ: Any, names: Iterable[str], k: int) -> None:
        super().__init__(typ, names)
        self.k = checked("Quorum's k", k)
        if k > len(self.names):
            raise ValueError(f"Quorum's k is {k}, but it has only {counted(len(self.names), 'source')}. Lower k.")
        self._behind: Counter[str] = Counter()
        """How many rounds have fired without each source. Replaced, never edited."""

    def update(self, values: Sequence[str]) -> bool:
        sources = self._sources(values)
        late = sources.intersection(self._behind)
        new = sources - late - self._arrived
        self._behind = self._behind - Counter(late)
        self._arrived |= new
        return bool(late or new)

    def is_available(self) -> bool:
        return len(self._arrived) >= self.k

    def consume(self) -> bool:
        if not self.is_available():
            return False
        self._behind = self._behind + Counter(self.names - self._arrived)
        self._arrived = frozenset()
        return True

    def finish(self) -> bool:
        skipped, self._behind = self._behind, Counter()
        return bool(skipped)

    def checkpoint(self) -> Any:
        if not (self._arrived or self._behind):
            return MISSING
        return {"arrived": sorted(self._arrived), "behind": dict(sorted(self._behind.items()))}

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin, saved = copy(self), {} if checkpoint is MISSING else checkpoint
        twin._arrived, twin._behind = frozenset(saved.get("arrived", ())), Counter(saved.get("behind", ()))
        return twin

    def describe(self) -> str:
        late = f", and will pass over the late arrival of {', '.join(sorted(self._behind))}" if self._behind else ""
        return f"has {counted(len(self._arrived), 'source')}, with {self.k} of {len(self.names)} needed{late}"


class Arrived(_Join):
    """Opens when all sources have arrived or, if only some have, when nothing else is left to run."""

    needs_tick = False
    _released = False

    def update(self, values: Sequence[str]) -> bool:
        new = self._sources(values) - self._arrived
        self._arrived |= new
        return bool(new)

    def is_available(self) -> bool:
        return self._released or super().is_available()

    def finish(self) -> bool:
        if not self.waiting_for():
            return False
        self._released = True
        return True

    def consume(self) -> bool:
        if not self.is_available():
            return False
        self._arrived, self._released = frozenset(), False
        return True

    def checkpoint(self) -> Any:
        return {"arrived": sorted(self._arrived), "released": self._released} if self._arrived else MISSING

    def from_checkpoint(self, checkpoint: Any) -> Self:
        twin, saved = copy(self), {} if checkpoint is MISSING else checkpoint
        twin._arrived, twin._released = frozenset(saved.get("arrived", ())), saved.get("released", False)
        return twin

    def describe(self) -> str:
        held = ", and waits for the rest until nothing else is left to run" if self.waiting_for() else ""
        return f"has {len(self._arrived)} of {counted(len(self.names), 'source')}{held}"
