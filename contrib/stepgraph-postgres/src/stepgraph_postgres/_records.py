"""The five operations of a checkpointer, each written once for sync and async callers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stepgraph.errors import StorageError, ThreadConflictError
from stepgraph_postgres._layout import MARK, add_index, prepare, stored
from stepgraph_postgres._link import IN_DOUBT, Link, Rows, Statement
from stepgraph_postgres._steps import Steps

_LARGEST_WRITE = 1_000_000_000
"""In bytes. The server hangs up on a message of 1 GiB, which would look like an outage."""

_HEAD = "SELECT token FROM {0}.stepgraph_heads WHERE thread = %b"
_READ = (
    "SELECT key, data FROM {0}.stepgraph_records WHERE thread = %b AND ns = %b AND key >= %b AND key < %b"
    " ORDER BY key DESC LIMIT %b"
)
_LOGS = """
    SELECT coalesce(t.id, logs.thread), coalesce(n.id, logs.ns)
    FROM (SELECT DISTINCT thread, ns FROM {0}.stepgraph_records WHERE %b OR thread = %b) AS logs
    LEFT JOIN {0}.stepgraph_long_ids AS t ON (t.thread, t.digest) = (logs.thread, logs.thread)
    LEFT JOIN {0}.stepgraph_long_ids AS n ON (n.thread, n.digest) = (logs.thread, logs.ns)"""
_BY_MARK = f"""
    SELECT coalesce(t.id, heads.thread), token
    FROM (
        SELECT thread, token FROM {{0}}.stepgraph_heads WHERE {MARK} = %b AND token < %b ORDER BY token DESC LIMIT %b
    ) AS heads
    LEFT JOIN {{0}}.stepgraph_long_ids AS t ON (t.thread, t.digest) = (heads.thread, heads.thread)
    ORDER BY token DESC"""
# The last argument of each says whether this is a later attempt at the same change.
_WRITE = "{0}.stepgraph_write(%b, %b, %b, %b, %b, %b, %b, %b, %b)"
_DELETE = "{0}.stepgraph_delete(%b, %b, %b)"
_RECLAIMED = ("stepgraph_heads", "stepgraph_long_ids", "stepgraph_records")
_FILES = "SELECT pg_relation_filenode(name::regclass) FROM unnest(%s::text[]) AS name"


def _subject(thread: str | None) -> str:
    return "its threads" if thread is None else f"thread {thread[:200]!r}"


def _text(data: bytes) -> str:
    """Latin-1 cannot fail, so a damaged key or token reaches the core, which says what is damaged."""
    return data.decode("latin-1")


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


class Records:
    """The tables in one schema, which the first call finds and every later one names."""

    def __init__(self, schema: str | None) -> None:
        self._asked = schema
        self._found: str | None = None

    def setup(self, link: Link) -> Steps[str]:
        """The quoted schema, once its tables are ready."""
        if self._found is None:
            self._found = yield from prepare(link, self._asked)
        return self._found

    def setup_fully(self, link: Link) -> Steps[None]:
        """``setup``, and what holds up writers for a while, and so is done only when asked for."""
        yield from self.setup(link)
        yield from add_index(link, self._asked)

    def _select(self, link: Link, thread: str | None, query: str, *values: Any) -> Steps[Rows]:
        schema = yield from self.setup(link)
        return (yield from link.run(_subject(thread), Statement(query.format(schema), values)))

    def _change(self, link: Link, thread: str, function: str, calls: list[tuple[Any, ...]]) -> Steps[None]:
        """Call a function with each of these arguments in one statement, unless the first call is refused."""
        call = function.format((yield from self.setup(link)))
        query = f"SELECT CASE{f' WHEN NOT {call} THEN %b::boolean' * len(calls)} ELSE true END"
        # A refusal gives NULL on a later attempt, when it does not show that the first attempt failed.
        first, again = (
            Statement(query, tuple(value for values in calls for value in (*values, *ending)), True)
            for ending in ((False, False), (True, None))
        )
        [(applied,)] = yield from link.run(_subject(thread), first, again)
        if applied is None:
            # Not a ThreadConflictError, which promises that nothing changed and so invites a repeat.
            raise StorageError(
                f"The connection to PostgreSQL was lost, and another run has changed {_subject(thread)}. {IN_DOUBT}"
            )
        if not applied:
            raise ThreadConflictError(f"Another run changed {_subject(thread)} first. Read its state and try again.")

    def head(self, link: Link, thread: str) -> Steps[str | None]:
        rows = yield from self._select(link, thread, _HEAD, stored(thread)[0])
        return _text(rows[0][0]) if rows else None

    def read(
        self, link: Link, thread: str, ns: str, start: str, stop: str, limit: int | None
    ) -> Steps[list[tuple[str, bytes]]]:
        values = stored(thread)[0], stored(ns)[0], _bytes(start), _bytes(stop), limit
        return [(_text(key), data) for key, data in (yield from self._select(link, thread, _READ, *values))]

    def write(
        self, link: Link, thread: str, logs: Mapping[str, Mapping[str, bytes | None]], expect: str | None, head: str
    ) -> Steps[None]:
        size = sum(len(key) + len(data or b"") for records in logs.values() for key, data in records.items())
        if size > _LARGEST_WRITE:
            raise StorageError(
                f"A write of {size:,} bytes to {_subject(thread)} is past PostgreSQL's limit of {_LARGEST_WRITE:,}. "
                "Keep large values outside the state, or prune the thread before you copy it."
            )
        (name, long_name), calls = stored(thread), list[tuple[Any, ...]]()
        for ns, records in logs.items():
            (space, long_space), keys, data = stored(ns), [_bytes(key) for key in records], list(records.values())
            # The first call sets the token, and holds its row for the others.
            calls.append(
                (name, space, long_name, long_space, keys, data, _bytes(head if calls else expect), _bytes(head))
            )
        yield from self._change(link, thread, _WRITE, calls)

    def logs(self, link: Link, thread: str | None) -> Steps[list[tuple[str, str]]]:
        rows = yield from self._select(link, thread, _LOGS, thread is None, stored(thread or "")[0])
        return [(name.decode("utf-8", "surrogatepass"), ns.decode("utf-8", "surrogatepass")) for name, ns in rows]

    def tokens_by_mark(self, link: Link, mark: str, before: str, limit: int) -> Steps[list[tuple[str, str]]]:
        rows = yield from self._select(link, None, _BY_MARK, _bytes(mark), _bytes(before), limit)
        return [(name.decode("utf-8", "surrogatepass"), _text(token)) for name, token in rows]

    def delete(self, link: Link, thread: str) -> Steps[None]:
        # A second attempt must not remove a thread that someone has begun anew since the first.
        token = yield from self.head(link, thread)
        yield from self._change(link, thread, _DELETE, [(stored(thread)[0], _bytes(token))])

    def vacuum(self, link: Link) -> Steps[None]:
        schema = (yield from self.setup(link)).replace("%%", "%")
        tables = [f"{schema}.{table}" for table in _RECLAIMED]
        files = Statement(_FILES, (tables,))
        before = yield from link.run("a vacuum", files)
        yield from link.run("a vacuum", Statement(f"VACUUM FULL {', '.join(tables)}", changes=True, bare=True))
        # The server passes over a table that the role may not vacuum, with no error. Any other gets a new file.
        if set(before) & set((yield from link.run("a vacuum", files))):
            raise StorageError("PostgreSQL did not let this role vacuum stepgraph's tables. Connect as their owner.")
