"""The tables, and how they are found or made.

Every column is ``bytea``, so no encoding or collation can alter or reorder anything. Changes go
through two functions: that is one round trip, the server keeps their plans though nothing is
prepared, and each of their commands sees what was committed while the first one waited for its lock.
"""

from __future__ import annotations

from hashlib import sha256

from psycopg import errors, sql

from stepgraph.errors import StorageError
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
_LANGGRAPH = {"checkpoints", "checkpoint_blobs", "checkpoint_writes"}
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

# One row for each table of interest in each schema that is searched, and at least one for each schema.
LOOK = """
    SELECT convert_to(nspname, 'UTF8'), convert_to(relname, 'UTF8')
    FROM unnest(CASE WHEN %s THEN current_schemas(false) ELSE ARRAY[%s::name] END) WITH ORDINALITY AS path (name, place)
    JOIN pg_namespace ON nspname = name
    LEFT JOIN pg_class ON relnamespace = pg_namespace.oid AND relname = ANY (%s::name[])
    ORDER BY place"""
SOMEONE_ELSE_WAS_FIRST = (
    errors.UniqueViolation,
    errors.DuplicateSchema,
    errors.DuplicateTable,
    errors.DuplicateObject,
)
_MAY_NOT = (errors.InsufficientPrivilege, errors.ReadOnlySqlTransaction)


def stored(name: str) -> tuple[bytes, bytes | None]:
    """What stands for an id in the index, and the whole id if that is only its digest."""
    whole = name.encode("utf-8", "surrogatepass")
    # No UTF-8 contains 0xFF, so a digest never equals another id.
    return (whole, None) if len(whole) <= _LONGEST_ID else (b"\xff" + sha256(whole).digest(), whole)


def prepare(link: Link, asked: str | None) -> Steps[str]:
    """Find or make the tables. Return their schema, quoted for a query that has placeholders."""
    schemas = yield from _look(link, asked)
    if (schema := _ours(schemas)) is None:
        yield from _create(link, asked, schemas)
        schemas = yield from _look(link, asked)
        schema = _ours(schemas) or ""
    quoted = sql.Identifier(schema).as_string().replace("%", "%%")
    versions = []
    if "stepgraph_layout" in schemas.get(schema, ()):
        query = f"SELECT version FROM {quoted}.stepgraph_layout"
        versions = [row[0] for row in (yield from link.run("setup", Statement(query, ())))]
    if versions and max(versions) > VERSION:
        raise StorageError(
            f"The PostgreSQL schema {schema!r} has layout {max(versions)}, newer than layout {VERSION} that this "
            "checkpointer reads. Upgrade stepgraph-postgres."
        )
    if versions != [VERSION] or not schemas[schema].issuperset(_TABLES):
        raise StorageError(
            f"The PostgreSQL schema {schema!r} is damaged: some of stepgraph's tables are missing or unreadable. "
            "Restore it from a backup."
        )
    return quoted


def add_index(link: Link, asked: str | None) -> Steps[None]:
    """Add it to tables that an earlier release made, if this role may. Listing works without it, but is slower."""
    schemas = yield from _look(link, asked)
    if (schema := _ours(schemas)) and _INDEX not in schemas[schema]:
        try:
            yield from link.run("setup", Statement(_ADD_INDEX.format(sql.Identifier(schema).as_string()), changes=True))
        except StorageError as error:
            if not isinstance(error.__cause__, (*SOMEONE_ELSE_WAS_FIRST, *_MAY_NOT)):
                raise


def _look(link: Link, asked: str | None) -> Steps[dict[str, set[str]]]:
    statement = Statement(LOOK, (asked is None, asked, [*_TABLES, _INDEX, *_LANGGRAPH]))
    schemas: dict[str, set[str]] = {}
    for schema, table in (yield from link.run("setup", statement, known=False)):
        schemas.setdefault(schema.decode(), set()).update([table.decode()] if table else ())
    return schemas


def _ours(schemas: dict[str, set[str]]) -> str | None:
    return next((schema for schema, tables in schemas.items() if not tables.isdisjoint(_TABLES)), None)


def _create(link: Link, asked: str | None, schemas: dict[str, set[str]]) -> Steps[None]:
    """One transaction. Of several that start at once, the catalogue's unique indexes let one through."""
    for name, tables in schemas.items():
        if tables >= _LANGGRAPH:
            raise StorageError(
                f"The PostgreSQL schema {name!r} holds LangGraph's checkpoints, which stepgraph does not read. "
                "It is unchanged: give stepgraph another database, or a schema of its own with schema='stepgraph' "
                "or, in a URL's query, schema=stepgraph. `stepgraph import` brings its threads there."
            )
    if link.source.stands_in and asked is None:
        raise StorageError(
            "stepgraph's tables were not found, and your connection cannot be asked where they belong: it is async "
            "and this call is not, or it was opened before this process was forked. "
            "Call `saver.setup()` or `await saver.setup()` first, before any fork, or pass schema=."
        )
    if not (target := asked or next(iter(schemas), None)):
        raise StorageError("No schema on PostgreSQL's search_path exists. Create one, or pass schema=.")
    schema = sql.Identifier(target).as_string()
    commands = [] if schemas else [f"CREATE SCHEMA {schema}"]
    commands += [f"CREATE TABLE {schema}.{name} ({columns})" for name, columns in _TABLES.items()]
    commands.append(f"INSERT INTO {schema}.stepgraph_layout VALUES ({VERSION})")
    commands.append(_ADD_INDEX.format(schema))
    for signature, work in _FUNCTIONS.items():
        body = sql.quote(f"BEGIN{DURABLY}{work.format(schema=schema)}\n    RETURN true;\nEND")
        commands.append(f"CREATE OR REPLACE FUNCTION {schema}.{signature} RETURNS boolean LANGUAGE plpgsql AS {body}")
    try:
        yield from link.run("setup", Statement(";".join(commands), changes=True))
    except StorageError as error:
        if not isinstance(error.__cause__, SOMEONE_ELSE_WAS_FIRST):
            raise
        if not _ours(now := (yield from _look(link, asked))):
            if schemas or not now:
                raise
            yield from _create(link, asked, now)  # a store or a cache made only the schema
