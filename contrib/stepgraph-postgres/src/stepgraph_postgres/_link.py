"""Runs statements, each as a transaction of its own, and outlasts lost connections."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

import psycopg
from psycopg.errors import DeadlockDetected, InsufficientPrivilege, ReadOnlySqlTransaction, SerializationFailure
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from psycopg_pool import PoolClosed, PoolTimeout, TooManyRequests

from stepgraph.errors import StorageError
from stepgraph_postgres._sources import Source
from stepgraph_postgres._steps import Steps

Rows = list[tuple[Any, ...]]

_PAUSE = 0.1
"""Seconds between attempts to reach the server."""
IN_DOUBT = "The change may or may not have been stored: read the thread's state before you repeat it."
_RIGHTS = (
    "The role needs USAGE on the schema, SELECT, INSERT, UPDATE and DELETE on stepgraph's tables, and EXECUTE on "
    "its functions. To make them, run setup() once as a role that may CREATE there."
)


class Statement(NamedTuple):
    """SQL and its values. With no values it may hold several commands, and gives no rows."""

    query: str
    values: Sequence[Any] | Mapping[str, Any] | None = None
    changes: bool = False
    bare: bool = False
    """Whether the server refuses it between BEGIN and COMMIT."""


class _Failure(NamedTuple):
    """Why an attempt failed. Connecting leaves no exception here, since its frames hold the password."""

    text: str
    sent: bool
    passing: bool
    """Whether another connection might do better."""
    cause: psycopg.Error | None = None


class Link:
    """The way to the server for one flavour of caller."""

    def __init__(self, source: Source, patience: float) -> None:
        self.source, self._patience = source, patience
        self._has_written = False

    def run(
        self, subject: str, statement: Statement, again: Statement | None = None, *, known: bool = True
    ) -> Steps[Rows]:
        """The statement's rows, or a ``StorageError`` about ``subject``.

        ``again`` takes the statement's place once it may have been applied. Only a ``known`` server,
        one that has answered before, is waited for: a wrong address should fail at once. Likewise, a server
        that is read-only is taken for a failover in progress only if a write has succeeded before.
        """
        deadline, doubt, refusals = None, False, 0
        while isinstance(outcome := (yield from self._attempt(statement)), _Failure):
            if isinstance(outcome.cause, SerializationFailure | DeadlockDetected):
                continue  # rolled back in favour of another transaction, which has made progress
            if outcome.sent and outcome.passing and again:
                statement, doubt = again, True
            deadline = deadline or monotonic() + self._patience
            worth_it = outcome.passing and (known or outcome.sent)
            if isinstance(outcome.cause, ReadOnlySqlTransaction):
                if (refusals := refusals + 1) <= self.source.kept:
                    continue  # a kept connection may lead to a server that has since been demoted
                worth_it = self._has_written
            if not (worth_it and self.source.reconnects and monotonic() < deadline):
                raise StorageError(self._explain(subject, outcome, doubt)) from outcome.cause
            yield self.source.sleep(_PAUSE)
        self._has_written = self._has_written or statement.changes
        return outcome

    def _explain(self, subject: str, failure: _Failure, doubt: bool) -> str:
        sentences = [f"Cannot use PostgreSQL for {subject}: {' '.join(failure.text.split()).rstrip('.')}."]
        if doubt:
            sentences.append(IN_DOUBT)
        if isinstance(failure.cause, InsufficientPrivilege):
            sentences.append(_RIGHTS)
        if isinstance(failure.cause, ReadOnlySqlTransaction):
            sentences.append("Connect to the primary. Among several hosts, target_session_attrs=read-write finds it.")
        if failure.passing and not self.source.reconnects:
            sentences.append("Given a URL or a pool, stepgraph reconnects by itself.")
        return " ".join(sentences)

    def _attempt(self, statement: Statement) -> Steps[Rows | _Failure]:
        try:
            conn = yield from self.source.take()
        except psycopg.Error as error:
            final = isinstance(error, PoolClosed | PoolTimeout | TooManyRequests)
            return _Failure(str(error), sent=False, passing=isinstance(error, psycopg.OperationalError) and not final)
        was_open = not conn.closed
        try:
            return (yield from self._transact(conn, statement))
        except psycopg.Error as error:
            failure = _Failure(error.diag.message_primary or str(error), was_open, conn.closed, error)
            if isinstance(error, ReadOnlySqlTransaction):
                self.source.discard(conn)
            return failure
        finally:
            yield self.source.give(conn)

    def _transact(self, conn: Any, statement: Statement) -> Steps[Rows]:
        if conn.pgconn.pipeline_status:
            raise StorageError(
                "The PostgreSQL connection is in pipeline mode, which would hold commits back. "
                "Leave the pipeline: each write is a single statement already."
            )
        if statement.changes and conn.pgconn.transaction_status in (
            TransactionStatus.INTRANS,
            TransactionStatus.ACTIVE,
        ):
            yield conn.commit()  # its owner left a transaction open, and the write must not wait on that
        ours = not conn.autocommit and conn.pgconn.transaction_status == TransactionStatus.IDLE
        if not (ours and (statement.bare or (self.source.exclusive and not conn.read_only))):
            return (yield from self._execute(conn, statement, ours))
        yield conn.set_autocommit(True)  # saves the round trips of BEGIN and COMMIT
        try:
            return (yield from self._execute(conn, statement, False))
        finally:
            with suppress(psycopg.Error):  # a connection that is broken or busy is not used again
                yield conn.set_autocommit(False)

    def _execute(self, conn: Any, statement: Statement, ours: bool) -> Steps[Rows]:
        """``ours`` says that the statement begins a transaction, which must be ended here."""
        # Built directly, so that the connection's own row and cursor factories play no part.
        cursor = self.source.cursor(conn, row_factory=tuple_row)
        try:
            yield cursor.execute(statement.query, statement.values, prepare=False, binary=statement.values is not None)
            rows: Rows = [] if statement.values is None else (yield cursor.fetchall())
            if ours:
                yield conn.commit()
        except BaseException:
            if ours:
                with suppress(psycopg.Error):
                    yield conn.rollback()
            raise
        return rows
