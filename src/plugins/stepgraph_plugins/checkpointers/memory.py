"""A checkpointer that lasts as long as the process."""

from __future__ import annotations

import os
import warnings
from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from threading import RLock
from typing import Any, Self

from stepgraph import hookimpl
from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph.errors import StepgraphWarning, ThreadConflictError

_Records = Mapping[str, bytes | None]
_Others = Mapping[str, _Records] | None

# One lock for all savers, which a fork waits for: a child must not inherit it held, or half of a write.
_LOCK = RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


class _Log:
    """Records by key. New keys are put in order only when somebody reads."""

    __slots__ = ("ordered", "records")

    def __init__(self) -> None:
        self.records: dict[str, Any] = {}
        self.ordered: list[str] = []
        """The keys, but for those that were added last."""

    def keys(self) -> list[str]:
        new = len(self.records) - len(self.ordered)
        if new > 32 + len(self.ordered) // 64:
            self.ordered = sorted(self.records)
        elif new:
            for key in reversed([*islice(reversed(self.records), new)]):
                insort(self.ordered, key)
        return self.ordered

    def update(self, records: _Records) -> None:
        self.records.update(records)
        if not all(records.values()):
            self._drop({key for key in records if self.records[key] is None})

    def _drop(self, keys: set[str]) -> None:
        ordered = self.keys()
        for key in keys:
            del self.records[key]
        if len(keys) > 64:
            self.ordered = [key for key in ordered if key not in keys]
        else:  # a run drops a few now and then, which must not cost a pass over the log
            for key in keys:
                del ordered[bisect_left(ordered, key)]


class InMemorySaver(BaseCheckpointSaver):
    """Keeps threads in memory, in the same encoded form as on disk."""

    def __init__(self) -> None:
        self._lock = _LOCK
        self._heads: dict[str, str] = {}
        self._logs: dict[str, dict[str, _Log]] = {}

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        """``memory://``. Each call makes a new, empty saver, so a name or a query only warns."""
        if url.startswith("memory:") and url.removeprefix("memory:").strip("/"):
            message = "What follows memory:// has no effect: each memory saver is new and empty. Leave it out."
            warnings.warn(message, StepgraphWarning, stacklevel=3)
        return cls(**options)

    def head(self, thread: str) -> str | None:
        with self._lock:
            return self._heads.get(thread)

    def read(self, thread: str, ns: str, start: str, stop: str, limit: int | None) -> Sequence[tuple[str, bytes]]:
        with self._lock:
            log = self._logs.get(thread, {}).get(ns)
            if log is None:
                return []
            keys = log.keys()
            low, high = bisect_left(keys, start), bisect_left(keys, stop)
            if limit is not None:
                low = max(low, high - limit)
            return [(key, log.records[key]) for key in reversed(keys[low:high])]

    def write(
        self, thread: str, ns: str, records: _Records, expect: str | None, head: str, others: _Others = None
    ) -> None:
        with self._lock:
            if self._heads.get(thread) != expect:
                raise ThreadConflictError(f"Another run changed thread {thread!r} first. Read its state and try again.")
            logs = self._logs.get(thread) or self._logs.setdefault(thread, {})
            (logs.get(ns) or logs.setdefault(ns, _Log())).update(records)
            if others:
                for other, more in others.items():
                    logs.setdefault(other, _Log()).update(more)
            self._heads[thread] = head

    def logs(self, thread: str | None = None) -> Sequence[tuple[str, str]]:
        with self._lock:
            threads = self._logs if thread is None else [thread]
            return [(name, ns) for name in threads for ns, log in self._logs.get(name, {}).items() if log.records]

    def delete(self, thread: str) -> None:
        with self._lock:
            self._heads.pop(thread, None)
            self._logs.pop(thread, None)

    # Nothing here blocks, so async graphs are spared the trip to a thread.

    async def ahead(self, thread: str) -> str | None:
        """The async twin of ``head``."""
        return self.head(thread)

    async def aread(
        self, thread: str, ns: str, start: str, stop: str, limit: int | None
    ) -> Sequence[tuple[str, bytes]]:
        """The async twin of ``read``."""
        return self.read(thread, ns, start, stop, limit)

    async def awrite(
        self, thread: str, ns: str, records: _Records, expect: str | None, head: str, others: _Others = None
    ) -> None:
        """The async twin of ``write``."""
        write = partial(self.write, others=others) if others else self.write  # a subclass's may take none
        write(thread, ns, records, expect, head)


MemorySaver = InMemorySaver


@hookimpl
def stepgraph_checkpointers() -> dict[str, type]:
    return {"memory": InMemorySaver}
