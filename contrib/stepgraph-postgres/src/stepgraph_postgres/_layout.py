"""The checkpointer's tables.

Every column is ``bytea``, so no encoding or collation can alter or reorder anything. Changes go
through two functions: that is one round trip, the server keeps their plans though nothing is
prepared, and each of their commands sees what was committed while the first one waited for its lock.
"""

from __future__ import annotations

from collections.abc import Iterator
from hashlib import sha256

from psycopg import errors, sql

from stepgraph.errors import StorageError
from stepgraph_postgres._finding import SOMEONE_ELSE_WAS_FIRST, Finder, for_query, quoted
from stepgraph_postgres._link import Link, Statement
from stepgraph_postgres._steps import Steps

VERSION = 1
_LONGEST_ID = 512
"""In bytes. An index entry holds about 2,700."""

_TABLES = {
    "stepgraph_layout": "version integer NOT NULL",
    "stepgraph_heads": "thread bytea PRIMARY KEY, token bytea NOT NULL",
    "stepgraph_records": "thread bytea, ns bytea, key bytea, data bytea NOT NULL, PRIMARY KEY (thread, ns, key)",
    "stepgraph_long_ids": "thread bytea, digest bytea, id bytea NOT NULL, PRIMARY KEY (thread, digest)",
}
MARK = "substring(token from position('!' in token || '!') + 1 for 1)"
_INDEX = "stepgraph_marks"
_ADD_INDEX = f"CREATE INDEX IF NOT EXISTS {_INDEX} ON {{0}}.stepgraph_heads (({MARK}), token)"
DURABLY = """
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;"""

# _again is true when this very write may have been applied already. Its records are then stored once
# more over themselves, which changes nothing, provided that nobody else has moved the token since.
_WRITE = """
    IF _expect IS NULL THEN
        INSERT INTO {schema}.stepgraph_heads AS h VALUES (_thread, _head)
            ON CONFLICT (thread) DO UPDATE SET token = _head WHERE _again AND h.token = _head;
    ELSE
        UPDATE {schema}.stepgraph_heads SET token = _head
            WHERE thread = _thread AND (token = _expect OR _again AND token = _head);
    END IF;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    FOR i IN 1..cardinality(_keys) LOOP
        IF _data[i] IS NULL THEN
            DELETE FROM {schema}.stepgraph_records WHERE thread = _thread AND ns = _ns AND key = _keys[i];
        ELSE
            INSERT INTO {schema}.stepgraph_records VALUES (_thread, _ns, _keys[i], _data[i])
                ON CONFLICT (thread, ns, key) DO UPDATE SET data = excluded.data;
        END IF;
    END LOOP;
    IF _long_thread IS NOT NULL THEN
        INSERT INTO {schema}.stepgraph_long_ids VALUES (_thread, _thread, _long_thread) ON CONFLICT DO NOTHING;
    END IF;
    IF _long_ns IS NOT NULL THEN
        INSERT INTO {schema}.stepgraph_long_ids VALUES (_thread, _ns, _long_ns) ON CONFLICT DO NOTHING;
    END IF;"""

# The insert locks the head even if there is none yet, so that a first write cannot slip in halfway.
_DELETE = """
    INSERT INTO {schema}.stepgraph_heads AS h VALUES (_thread, '')
        ON CONFLICT (thread) DO UPDATE SET token = '' WHERE NOT _again OR h.token = _expect;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM {schema}.stepgraph_records WHERE thread = _thread;
    DELETE FROM {schema}.stepgraph_long_ids WHERE thread = _thread;
    DELETE FROM {schema}.stepgraph_heads WHERE thread = _thread;"""

_FUNCTIONS = {
    "stepgraph_write(_thread bytea, _ns bytea, _long_thread bytea, _long_ns bytea, _keys bytea[], _data bytea[],"
    " _expect bytea, _head bytea, _again boolean)": _WRITE,
    "stepgraph_delete(_thread bytea, _expect bytea, _again boolean)": _DELETE,
}

_MAY_NOT = (errors.InsufficientPrivilege, errors.ReadOnlySqlTransaction)


def stored(name: str) -> tuple[bytes, bytes | None]:
    """What stands for an id in the index, and the whole id if that is only its digest."""
    whole = name.encode("utf-8", "surrogatepass")
    # No UTF-8 contains 0xFF, so a digest never equals another id.
    return (whole, None) if len(whole) <= _LONGEST_ID else (b"\xff" + sha256(whole).digest(), whole)


def prepare(link: Link, asked: str | None) -> Steps[str]:
    """Find or make the tables. Return their schema, quoted for a query that has placeholders."""
    schema, tables = yield from _FINDER.find_or_make(link, asked)
    versions = []
    if "stepgraph_layout" in tables:
        query = f"SELECT version FROM {for_query(schema)}.stepgraph_layout"
        versions = [row[0] for row in (yield from link.run("setup", Statement(query, ())))]
    if versions and max(versions) > VERSION:
        raise StorageError(
            f"The PostgreSQL schema {schema!r} has layout {max(versions)}, newer than layout {VERSION} that this "
            "checkpointer reads. Upgrade stepgraph-postgres."
        )
    if versions != [VERSION] or not tables.issuperset(_TABLES):
        raise StorageError(
            f"The PostgreSQL schema {schema!r} is damaged: some of stepgraph's tables are missing or unreadable. "
            "Restore it from a backup."
        )
    return for_query(schema)


def add_index(link: Link, asked: str | None) -> Steps[None]:
    """Add it to tables that an earlier release made, if this role may. Listing works without it, but is slower."""
    schema, tables = yield from _FINDER.find_or_make(link, asked)
    if _INDEX not in tables:
        try:
            yield from link.run("setup", Statement(_ADD_INDEX.format(quoted(schema)), changes=True))
        except StorageError as error:
            if not isinstance(error.__cause__, (*SOMEONE_ELSE_WAS_FIRST, *_MAY_NOT)):
                raise


def _commands(schema: str) -> Iterator[str]:
    for name, columns in _TABLES.items():
        yield f"CREATE TABLE {schema}.{name} ({columns})"
    yield f"INSERT INTO {schema}.stepgraph_layout VALUES ({VERSION})"
    yield _ADD_INDEX.format(schema)
    for signature, work in _FUNCTIONS.items():
        body = sql.quote(f"BEGIN{DURABLY}{work.format(schema=schema)}\n    RETURN true;\nEND")
        yield f"CREATE OR REPLACE FUNCTION {schema}.{signature} RETURNS boolean LANGUAGE plpgsql AS {body}"


_FINDER = Finder(
    owner="saver",
    kind="checkpoints",
    tables=frozenset({*_TABLES, _INDEX}),
    commands=_commands,
    langgraphs=frozenset({"checkpoints", "checkpoint_blobs", "checkpoint_writes"}),
    remedy="`stepgraph import` brings its threads there.",
)
