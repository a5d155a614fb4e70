"""Finds or makes the tables of a store or a cache. Each has a layout of its own, and may share the saver's schema."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from psycopg import sql

from stepgraph.errors import StorageError
from stepgraph_postgres._layout import LOOK, SOMEONE_ELSE_WAS_FIRST
from stepgraph_postgres._link import Link, Statement
from stepgraph_postgres._steps import Steps

_VERSION = 1
_TRIES = 5
"""A race to create something may be lost more than once: for the schema, then for the tables."""


class Layout(NamedTuple):
    """In ``commands``, ``{schema}`` stands for the schema. Each function is its signature and its body."""

    kind: str
    commands: tuple[str, ...]
    functions: tuple[tuple[str, str], ...] = ()
    langgraphs: frozenset[str] = frozenset()
    """Tables that hold LangGraph's data of this kind, which would seem to have vanished."""

    @property
    def table(self) -> str:
        return f"stepgraph_{self.kind}_layout"

    def prepare(self, link: Link, asked: str | None) -> Steps[str]:
        """The name of the schema that has the tables, which are made if there is none."""
        for tries_left in reversed(range(_TRIES + 1)):
            schemas = yield from self._look(link, asked)
            for name, tables in schemas.items():
                if self.table in tables:
                    yield from self._check_version(link, name)
                    return name
            yield from create(link, self._commands(link, asked, schemas), last_try=tries_left <= 1)
        raise StorageError(f"The {self.kind}'s tables were made, but cannot be found. Pass schema=.")

    def _look(self, link: Link, asked: str | None) -> Steps[dict[str, set[str]]]:
        statement = Statement(LOOK, (asked is None, asked, [self.table, *self.langgraphs]))
        schemas: dict[str, set[str]] = {}
        for schema, table in (yield from link.run("setup", statement, known=False)):
            schemas.setdefault(schema.decode(), set()).add((table or b"").decode())
        return schemas

    def _check_version(self, link: Link, name: str) -> Steps[None]:
        query = f"SELECT max(version) FROM {for_query(name)}.{self.table}"
        [(version,)] = yield from link.run("setup", Statement(query, ()))
        if version != _VERSION:
            raise StorageError(
                f"The {self.kind} in the PostgreSQL schema {name!r} has layout {version}, but this release reads "
                f"layout {_VERSION}. Upgrade stepgraph-postgres."
            )

    def _commands(self, link: Link, asked: str | None, schemas: dict[str, set[str]]) -> list[str]:
        for name, tables in schemas.items():
            if self.langgraphs and self.langgraphs <= tables:
                raise StorageError(
                    f"The PostgreSQL schema {name!r} holds LangGraph's {self.kind}, which stepgraph does not read. It "
                    "is unchanged: give stepgraph its own schema with schema='stepgraph', and copy the items there."
                )
        if link.source.stands_in and asked is None:
            raise StorageError(
                f"The {self.kind}'s tables were not found, and your connection cannot be asked where they belong: it "
                "is async and this call is not, or it was opened before this process was forked. "
                "Call setup() first, before any fork, or pass schema=."
            )
        if not (target := asked or next(iter(schemas), None)):
            raise StorageError("No schema on PostgreSQL's search_path exists. Create one, or pass schema=.")
        schema = quoted(target)
        commands = [] if schemas else [f"CREATE SCHEMA {schema}"]
        commands.append(f"CREATE TABLE {schema}.{self.table} AS SELECT {_VERSION} AS version")
        commands += [command.format(schema=schema) for command in self.commands]
        for signature, body in self.functions:
            text = sql.quote(body.format(schema=schema, literal=sql.quote(schema)))
            commands.append(f"CREATE OR REPLACE FUNCTION {schema}.{signature} LANGUAGE plpgsql AS {text}")
        return commands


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
