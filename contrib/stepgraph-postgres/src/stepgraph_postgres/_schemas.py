"""The tables of a store or a cache. Each has a layout of its own, and may share the saver's schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from psycopg import sql

from stepgraph.errors import StorageError
from stepgraph_postgres._finding import Finder, for_query
from stepgraph_postgres._link import Link, Statement
from stepgraph_postgres._steps import Steps

_VERSION = 1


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
        tables = frozenset({self.table})
        finder = Finder(self.kind, self.kind, tables, self._commands, self.langgraphs, "Copy the items there.")
        name, _ = yield from finder.find_or_make(link, asked)
        query = f"SELECT max(version) FROM {for_query(name)}.{self.table}"
        [(version,)] = yield from link.run("setup", Statement(query, ()))
        if version != _VERSION:
            raise StorageError(
                f"The {self.kind} in the PostgreSQL schema {name!r} has layout {version}, but this release reads "
                f"layout {_VERSION}. Upgrade stepgraph-postgres."
            )
        return name

    def _commands(self, schema: str) -> Iterator[str]:
        yield f"CREATE TABLE {schema}.{self.table} AS SELECT {_VERSION} AS version"
        for command in self.commands:
            yield command.format(schema=schema)
        for signature, body in self.functions:
            text = sql.quote(body.format(schema=schema, literal=sql.quote(schema)))
            yield f"CREATE OR REPLACE FUNCTION {schema}.{signature} LANGUAGE plpgsql AS {text}"
