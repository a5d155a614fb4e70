"""Finds the schema that has a plugin's tables, or makes them. Any number of processes may do so at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from psycopg import errors, sql

from stepgraph.errors import StorageError
from stepgraph_postgres._link import Link, Statement
from stepgraph_postgres._steps import Steps

# One row for each table of interest in each schema that is searched, and at least one for each schema.
_LOOK = """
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
_TRIES = 5
"""A race to create something may be lost more than once: for the schema, then for the tables."""


class Finder(NamedTuple):
    """A schema with any of the ``tables`` is the plugin's. ``commands`` makes them all, given the quoted schema."""

    owner: str
    kind: str
    """What errors call the plugin, and its data."""
    tables: frozenset[str]
    commands: Callable[[str], Iterable[str]]
    langgraphs: frozenset[str]
    """Tables that hold LangGraph's data of this kind, which would seem to have vanished."""
    remedy: str
    """How that data is brought over."""

    def find_or_make(self, link: Link, asked: str | None) -> Steps[tuple[str, set[str]]]:
        """The schema's name, and those of the tables that it has."""
        for tries_left in reversed(range(_TRIES + 1)):
            schemas: dict[str, set[str]] = {}
            look = Statement(_LOOK, (asked is None, asked, [*self.tables, *self.langgraphs]))
            for schema, table in (yield from link.run("setup", look, known=False)):
                schemas.setdefault(schema.decode(), set()).add((table or b"").decode())
            for name, tables in schemas.items():
                if tables & self.tables:
                    return name, tables
            yield from create(link, self._making(link, asked, schemas), last_try=tries_left <= 1)
        raise StorageError(f"The tables for stepgraph's {self.kind} were made, but cannot be found. Pass schema=.")

    def _making(self, link: Link, asked: str | None, schemas: dict[str, set[str]]) -> list[str]:
        for name, tables in schemas.items():
            if self.langgraphs and self.langgraphs <= tables:
                raise StorageError(
                    f"The PostgreSQL schema {name!r} holds LangGraph's {self.kind}, which stepgraph does not read. "
                    "It is unchanged: give stepgraph another database, or a schema of its own with schema='stepgraph' "
                    f"or, in a URL's query, schema=stepgraph. {self.remedy}"
                )
        if link.source.stands_in and asked is None:
            raise StorageError(
                "stepgraph's tables were not found, and your connection cannot be asked where they belong: it is async "
                "and this call is not, or it was opened before this process was forked. "
                f"Call `{self.owner}.setup()` or `await {self.owner}.setup()` first, before any fork, or pass schema=."
            )
        if not (target := asked or next(iter(schemas), None)):
            raise StorageError("No schema on PostgreSQL's search_path exists. Create one, or pass schema=.")
        return [*([] if schemas else [f"CREATE SCHEMA {quoted(target)}"]), *self.commands(quoted(target))]


def create(link: Link, commands: Iterable[str], *, last_try: bool) -> Steps[None]:
    """One transaction. If another process made any of it first, nothing is made, and the caller looks again."""
    try:
        yield from link.run("setup", Statement(";".join(commands), changes=True))
    except StorageError as error:
        if last_try or not isinstance(error.__cause__, SOMEONE_ELSE_WAS_FIRST):
            raise


def quoted(name: str) -> str:
    """The name, for a command with no placeholders."""
    return sql.Identifier(name).as_string()


def for_query(name: str) -> str:
    """The name, for a query that has placeholders."""
    return quoted(name).replace("%", "%%")
