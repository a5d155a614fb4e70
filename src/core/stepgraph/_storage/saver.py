"""The contract of a checkpointer plugin, and what the core builds on it."""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self

from stepgraph._effects import Steps, T, sync
from stepgraph._storage import listing, upkeep, views
from stepgraph._storage.values.codec import ValueCodec
from stepgraph._types.snapshots import Checkpoint, CheckpointTuple, ThreadInfo

Config = Mapping[str, Any]


async def _adrive(steps: Steps[T], *threads: object) -> T:
    """A stream of these threads whose reader has just left saves first, or it could bring a deleted one back."""
    from stepgraph._effects import abandoned, aio

    return await aio.drive(abandoned.after_left_streams(steps, *threads))


def _threads_in(config: Config | None) -> list[object]:
    return [thread] if (thread := views.configurable_of(config).get("thread_id")) is not None else []


class BaseCheckpointSaver(ABC):
    """Stores opaque bytes under ordered keys. The core does everything else.

    A plugin defines the five abstract methods, which any thread may call at any time. Each may
    have a native async twin (``ahead``, ``aread``, ``awrite``, ``alogs``, ``adelete``); without
    one, async graphs call it in a thread. Thread ids and namespaces are any text at all.
    """

    @abstractmethod
    def head(self, thread: str) -> str | None:
        """The thread's token, or None if it has none."""

    @abstractmethod
    def read(self, thread: str, ns: str, start: str, stop: str, limit: int | None) -> Sequence[tuple[str, bytes]]:
        """Up to ``limit`` records with ``start <= key < stop``, in descending order of their ASCII keys."""

    @abstractmethod
    def write(self, thread: str, ns: str, records: Mapping[str, bytes | None], expect: str | None, head: str) -> None:
        """Store the records and set the token to ``head``, all or nothing. None deletes a key.

        Raise ``ThreadConflictError``, changing nothing, unless the token is ``expect``.
        Return only once the write would survive a crash.

        An override may add the parameter ``others=None``: more records for the same write, as ``{ns: records}``.
        It is then called less often around subgraphs.
        """

    @abstractmethod
    def logs(self, thread: str | None = None) -> Sequence[tuple[str, str]]:
        """Each ``(thread, ns)`` that has records, for one thread or for all."""

    @abstractmethod
    def delete(self, thread: str) -> None:
        """Remove the thread's token and all of its records, all or nothing."""

    def tokens_by_mark(self, mark: str, before: str, limit: int) -> Sequence[tuple[str, str]] | None:
        """Optional: an index, with which ``threads`` need not look at every thread. None says that there is none.

        Return up to ``limit`` of the ``(thread, token)`` with that mark and ``token < before``, in descending
        order of their ASCII tokens. A token's mark is the one character after its ``!``, or "" if it has no ``!``.
        """
        return None

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        """Make a saver for ``stepgraph.checkpointer(url, **options)``. This default ignores the URL."""
        return cls(**options)

    def setup(self) -> Any:
        """Create whatever the store needs, now rather than on first use."""

    def close(self) -> None:
        """Release the connections that this saver opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        from stepgraph._effects import abandoned

        try:
            await _adrive(abandoned.outwait_all_abandoned_streams())
        finally:
            await self._aclose()

    async def _aclose(self) -> None:
        self.close()

    def get_tuple(self, config: Config) -> CheckpointTuple | None:
        """The checkpoint that ``config`` names, or the newest of its thread."""
        return sync.drive(views.get_tuple(self, config, ValueCodec()))

    async def aget_tuple(self, config: Config) -> CheckpointTuple | None:
        """Async ``get_tuple``."""
        return await _adrive(views.get_tuple(self, config, ValueCodec()), *_threads_in(config))

    def get(self, config: Config) -> Checkpoint | None:
        """The ``checkpoint`` of ``get_tuple``."""
        found = self.get_tuple(config)
        return found.checkpoint if found else None

    async def aget(self, config: Config) -> Checkpoint | None:
        """Async ``get``."""
        found = await self.aget_tuple(config)
        return found.checkpoint if found else None

    def list(
        self,
        config: Config | None,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints whose metadata matches ``filter``, lazily, newest first within each namespace."""
        found: deque[CheckpointTuple] = deque()
        return sync.iterate(views.list_tuples(self, config, filter, before, limit, ValueCodec(), found), found)

    def alist(
        self,
        config: Config | None,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """Async ``list``."""
        from stepgraph._effects import abandoned, aio

        found: deque[CheckpointTuple] = deque()
        steps = views.list_tuples(self, config, filter, before, limit, ValueCodec(), found)
        return aio.iterate(abandoned.after_left_streams(steps, *_threads_in(config)), found)

    def threads(
        self,
        *,
        graph: str | None = None,
        status: str | None = None,
        node: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        before: datetime | str | None = None,
        limit: int | None = None,
    ) -> builtins.list[ThreadInfo]:
        """The threads that pass every filter given, newest first. No state is decoded.

        ``graph`` is a graph's name, ``node`` one of those that are due, and ``metadata`` a part of the thread's.
        ``before`` keeps those updated earlier, so the last ``updated_at`` of one page gives the next.
        """
        return sync.drive(
            listing.list_threads(
                self, graph=graph, status=status, node=node, metadata=metadata, before=before, limit=limit
            )
        )

    async def athreads(
        self,
        *,
        graph: str | None = None,
        status: str | None = None,
        node: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        before: datetime | str | None = None,
        limit: int | None = None,
    ) -> builtins.list[ThreadInfo]:
        """Async ``threads``."""
        return await _adrive(
            listing.list_threads(
                self, graph=graph, status=status, node=node, metadata=metadata, before=before, limit=limit
            )
        )

    def delete_thread(self, thread_id: str) -> None:
        """Remove a thread and all of its history."""
        sync.drive(upkeep.delete_thread(self, thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        """Async ``delete_thread``."""
        await _adrive(upkeep.delete_thread(self, thread_id), thread_id)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread's whole history to an unused id."""
        sync.drive(upkeep.copy_thread(self, source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Async ``copy_thread``."""
        await _adrive(upkeep.copy_thread(self, source_thread_id, target_thread_id), source_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest", keep: int = 1) -> None:
        """Keep the ``keep`` newest checkpoints of each namespace or, with ``strategy="delete"``, nothing."""
        sync.drive(upkeep.prune(self, thread_ids, strategy, keep))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest", keep: int = 1) -> None:
        """Async ``prune``."""
        named = thread_ids if isinstance(thread_ids, Collection) else ()  # an iterator can be read only once
        await _adrive(upkeep.prune(self, thread_ids, strategy, keep), *named)

    def __class_getitem__(cls, _: object) -> builtins.type[Self]:
        return cls  # ported annotations say BaseCheckpointSaver[str]
