"""Where the server is. No message made here repeats a connection string, which may hold a password."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import AsyncConnectionPool

from stepgraph.errors import StorageError

Address = Callable[[], dict[str, Any]]
"""Gives libpq's parameters. As a function, it shows no password where a traceback prints variables."""

# libpq's defaults would wait for hours on a server that has vanished.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
# libpq ends a password at its first @ or /, and would quote the rest in errors as a host or database.
_SPLIT_PASSWORD = re.compile(r"postgres(ql)?://[^@/]*[@/][^?]*@")


def parse(text: str) -> Address:
    """Check a URL, or a string of ``key=value`` pairs."""
    parameters = None
    with suppress(psycopg.ProgrammingError, UnicodeError):  # these quote the text, so they must not be chained
        parameters = conninfo_to_dict(text)
    if (
        parameters is None
        or "\0" in text
        or _SPLIT_PASSWORD.match(text)
        or "@" in str(parameters.get("host", ""))[1:]
        or not re.fullmatch(r"[\d,]*", str(parameters.get("port", "")))
    ):
        raise ValueError(
            "That is not a PostgreSQL connection string. Write postgresql://user:password@host:5432/database, "
            "and percent-encode any @, /, % or space in its parts."
        )
    return lambda: {**_DEFAULTS, **parameters}


def beside(handle: psycopg.AsyncConnection[Any] | AsyncConnectionPool[Any]) -> Address:
    """The address that an async connection or pool was opened with."""

    def of_connection(info: psycopg.ConnectionInfo) -> dict[str, Any]:
        return {**_DEFAULTS, **info.get_parameters(), "port": info.port, "password": info.password}

    def of_pool(conninfo: object, options: object) -> dict[str, Any]:
        if not (isinstance(conninfo, str) and isinstance(options, dict)):
            raise StorageError(
                "This async pool gets its settings from a function, so sync calls cannot connect as it does. "
                "Use ainvoke and the other async methods, or give sync code a PostgresSaver of its own."
            )
        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        return {**parse(conninfo)(), **{name: value for name, value in options.items() if name in known}}

    if isinstance(handle, AsyncConnectionPool):
        return lambda: of_pool(handle.conninfo, handle.kwargs or {})
    return lambda: of_connection(handle.info)
