"""The checkpointer classes."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self

from stepgraph.checkpoint.base import BaseCheckpointSaver
from stepgraph_postgres._connected import Conn, Connected, warn_of_pipeline
from stepgraph_postgres._records import Records
from stepgraph_postgres._steps import drive

_Records = Mapping[str, bytes | None]
_Others = Mapping[str, _Records] | None


class PostgresSaver(Connected, BaseCheckpointSaver):
    """Keeps threads in PostgreSQL. Every write is committed before it returns.

    ``conn`` is a connection string, or a psycopg connection or pool, which stays yours to close.
    ``schema`` says where the tables are; by default the ``search_path`` does. ``max_connections``
    limits those that the saver opens for sync callers, and for each event loop.
    ``reconnect_timeout`` is how many seconds a call keeps trying once the server has gone away.
    """

    def __init__(
        self, conn: Conn, *, schema: str | None = None, max_connections: int = 10, reconnect_timeout: float = 30.0
    ) -> None:
        super().__init__(conn, schema=schema, max_connections=max_connections, reconnect_timeout=reconnect_timeout)
        self._store = Records(self._schema)

    @classmethod
    @contextmanager
    def from_conn_string(cls, conn_string: str, *, pipeline: bool = False, **options: Any) -> Iterator[Self]:
        """A saver for the length of a ``with`` block. ``pipeline`` only warns: a write is one statement."""
        warn_of_pipeline(pipeline)
        with cls(conn_string, **options) as saver:
            yield saver

    def setup(self) -> Any:
        drive(self._store.setup_fully(self._sync))

    def vacuum(self) -> None:
        """Give the space that pruning and deleting have freed back to the disk. Readers and writers wait meanwhile."""
        drive(self._store.vacuum(self._sync))

    async def avacuum(self) -> None:
        """Async ``vacuum``."""
        await self._await(self._store.vacuum)

    def head(self, thread: str) -> str | None:
        return drive(self._store.head(self._sync, thread))

    def read(self, thread: str, ns: str, start: str, stop: str, limit: int | None) -> Sequence[tuple[str, bytes]]:
        return drive(self._store.read(self._sync, thread, ns, start, stop, limit))

    def write(
        self, thread: str, ns: str, records: _Records, expect: str | None, head: str, others: _Others = None
    ) -> None:
        drive(self._store.write(self._sync, thread, {**(others or {}), ns: records}, expect, head))

    def logs(self, thread: str | None = None) -> Sequence[tuple[str, str]]:
        return drive(self._store.logs(self._sync, thread))

    def delete(self, thread: str) -> None:
        drive(self._store.delete(self._sync, thread))

    def tokens_by_mark(self, mark: str, before: str, limit: int) -> Sequence[tuple[str, str]]:
        return drive(self._store.tokens_by_mark(self._sync, mark, before, limit))

    async def atokens_by_mark(self, mark: str, before: str, limit: int) -> Sequence[tuple[str, str]]:
        """The async twin of ``tokens_by_mark``."""
        return await self._await(self._store.tokens_by_mark, mark, before, limit)

    async def ahead(self, thread: str) -> str | None:
        """The async twin of ``head``."""
        return await self._await(self._store.head, thread)

    async def aread(
        self, thread: str, ns: str, start: str, stop: str, limit: int | None
    ) -> Sequence[tuple[str, bytes]]:
        """The async twin of ``read``."""
        return await self._await(self._store.read, thread, ns, start, stop, limit)

    async def awrite(
        self, thread: str, ns: str, records: _Records, expect: str | None, head: str, others: _Others = None
    ) -> None:
        """The async twin of ``write``."""
        await self._await(self._store.write, thread, {**(others or {}), ns: records}, expect, head)

    async def alogs(self, thread: str | None = None) -> Sequence[tuple[str, str]]:
        """The async twin of ``logs``."""
        return await self._await(self._store.logs, thread)

    async def adelete(self, thread: str) -> None:
        """The async twin of ``delete``."""
        await self._await(self._store.delete, thread)


class AsyncPostgresSaver(PostgresSaver):
    """``PostgresSaver`` as async programs build it. Either class serves sync and async graphs."""

    @classmethod
    @asynccontextmanager
    async def from_conn_string(  # type: ignore[override]
        cls, conn_string: str, *, pipeline: bool = False, **options: Any
    ) -> AsyncIterator[Self]:
        """A saver for the length of an ``async with`` block."""
        warn_of_pipeline(pipeline)
        async with cls(conn_string, **options) as saver:
            yield saver

    async def setup(self) -> None:
        await self._await(self._store.setup_fully)
