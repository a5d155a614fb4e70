"""Opens LangGraph's storage for reading only, and shows each thread as it stood at one moment.

Checkpoints are read by LangGraph's savers. They cannot list threads without decoding them all, so that is done here.
"""

from __future__ import annotations

import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from stepgraph.commands import UsageError
from stepgraph_langgraph.importing._errors import CannotImport

T = TypeVar("T")
_THREADS = "SELECT thread_id, max(checkpoint_id) AS newest FROM checkpoints GROUP BY thread_id ORDER BY thread_id"
_NAMESPACES = "SELECT checkpoint_ns, max(checkpoint_id) AS newest FROM checkpoints WHERE thread_id = {} GROUP BY 1"
_MOST_TRIES = 3


class SourceThread:
    """One thread. ``namespaces`` has the newest checkpoint of each, by name."""

    def __init__(self, saver: Any, thread_id: str, namespaces: Mapping[str, str]) -> None:
        self._saver, self.id, self.namespaces = saver, thread_id, namespaces

    def _config(self, ns: str) -> dict[str, Any]:
        return {"configurable": {"thread_id": self.id, "checkpoint_ns": ns}}

    def latest(self, ns: str) -> Any:
        """LangGraph's ``CheckpointTuple``."""
        return self._saver.get_tuple(self._config(ns))

    def input_of(self, ns: str) -> Any:
        """What the subgraph was last called with, or None if that was not stored."""
        found = list(self._saver.list(self._config(ns), filter={"source": "input"}, limit=1))
        return found[0].checkpoint["channel_values"].get("__start__") if found else None

    def deltas(self, stored: Any, names: list[str]) -> Mapping[str, Any]:
        """For each ``DeltaChannel``, the ``writes`` since its last snapshot, and that as ``seed``."""
        return self._saver.get_delta_channel_history(config=stored.config, channels=names) if names else {}


class Source(ABC):
    """A database of LangGraph's."""

    kind: str
    """The last part of the name of its saver's module."""
    file: Path | None = None

    def __init__(self, url: str) -> None:
        self.url = url

    @abstractmethod
    def threads(self) -> dict[str, str]:
        """The newest checkpoint of each thread, in any namespace. Raises ``UsageError``."""

    @abstractmethod
    def read(self, thread_id: str, make_saver: Callable[[Any], Any], use: Callable[[SourceThread], T]) -> T:
        """Call ``use`` on an unchanging view of the thread. ``make_saver`` takes a connection."""

    def close(self) -> None:
        """Let go of the database."""

    def _unreadable(self, error: Exception) -> UsageError:
        cause = str(error).strip().partition("\n")[0]
        return UsageError(f"{self.url} cannot be read as LangGraph's storage: {cause}")


class _Changed(Exception):
    """The file was written while it was read without locks."""


class SqliteSource(Source):
    kind = "sqlite"
    file: Path

    def __init__(self, url: str, file: Path) -> None:
        super().__init__(url)
        if not file.is_file():
            raise UsageError(f"There is no database {str(file)!r}. Write sqlite:///relative or sqlite:////absolute.")
        self.file = file.resolve()

    def _version(self) -> tuple[int, int]:
        return (stat := self.file.stat()).st_mtime_ns, stat.st_size

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """Even a reader makes files beside a database in WAL mode. One that has none is not in use, and needs none."""
        before = self._version()
        in_use = any(os.path.exists(f"{self.file}-{suffix}") for suffix in ("wal", "journal"))
        uri = f"{self.file.as_uri()}?mode=ro{'' if in_use else '&immutable=1'}"
        try:
            with closing(sqlite3.connect(uri, uri=True, timeout=30)) as connection:
                connection.execute("BEGIN")
                yield connection
        finally:
            if not in_use and self._version() != before:
                raise _Changed

    def _steadily(self, work: Callable[[sqlite3.Connection], T]) -> T:
        for _ in range(_MOST_TRIES):
            try:
                with self._connection() as connection:
                    return work(connection)
            except _Changed:
                continue
        raise CannotImport("the database kept changing while it was read. Stop what writes to it, and try again.")

    def threads(self) -> dict[str, str]:
        try:
            return dict(self._steadily(lambda connection: connection.execute(_THREADS).fetchall()))
        except (sqlite3.Error, CannotImport) as error:
            raise self._unreadable(error) from error

    def read(self, thread_id: str, make_saver: Callable[[Any], Any], use: Callable[[SourceThread], T]) -> T:
        def work(connection: sqlite3.Connection) -> T:
            saver = make_saver(connection)
            # Its own setup would try to alter the database, and end the transaction.
            columns = [row[1] for row in connection.execute("PRAGMA table_info(writes)")]
            saver.is_setup, saver._has_task_path = True, "task_path" in columns
            return use(SourceThread(saver, thread_id, dict(connection.execute(_NAMESPACES.format("?"), [thread_id]))))

        return self._steadily(work)


class PostgresSource(Source):
    kind = "postgres"
    _open: Any = None

    def _transaction(self) -> AbstractContextManager[Any]:
        import psycopg

        if self._open is None or self._open.closed:
            self._open = psycopg.connect(self.url, autocommit=True, prepare_threshold=None)
            self._open.read_only, self._open.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        return self._open.transaction()  # type: ignore[no-any-return]

    def threads(self) -> dict[str, str]:
        import psycopg

        try:
            with self._transaction():
                return dict(self._open.execute(_THREADS).fetchall())
        except psycopg.Error as error:
            raise self._unreadable(error) from None

    def read(self, thread_id: str, make_saver: Callable[[Any], Any], use: Callable[[SourceThread], T]) -> T:
        with self._transaction():
            namespaces = dict(self._open.execute(_NAMESPACES.format("%s"), [thread_id]).fetchall())
            return use(SourceThread(make_saver(self._open), thread_id, namespaces))

    def close(self) -> None:
        if self._open is not None:
            self._open.close()


def sqlite_file(url: str) -> Path | None:
    """The file that a SQLite URL names."""
    scheme, found, rest = url.partition(":///")
    if not (found and scheme in ("sqlite", "aiosqlite", "sqlite+aiosqlite")):
        return None
    return Path(rest if os.path.exists(rest) else rest.partition("?")[0].removeprefix("file:")).expanduser()


def source_at(url: str) -> Source:
    """The source that ``--from`` names. Nothing is opened yet."""
    if url.startswith(("postgres://", "postgresql://")):
        return PostgresSource(url)
    if file := sqlite_file(url) or (Path(url) if os.path.isfile(url) else None):
        return SqliteSource(url, file)
    # The text is not repeated: a connection string may hold a password.
    raise UsageError("--from takes sqlite:///FILE or postgresql://USER@HOST/DATABASE, or a SQLite file that exists.")
