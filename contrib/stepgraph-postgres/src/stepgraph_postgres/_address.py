"""Where the server is. No message made here repeats a connection string, which may hold a password."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepgraph.errors import StorageError

Address = Callable[[], dict[str, Any]]
"""Gives libpq's parameters. As a function, it shows no password where a traceback prints variables."""

# libpq's defaults would wait for hours on a server that has vanished.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
# libpq ends a password at its first @ or /, and would quote the rest in errors as a host or database.
_SPLIT_PASSWORD = re.compile(r"postgres(ql)?://[^@/]*[@/][^?]*@")
_URL_WITH_QUERY = re.compile(r"(postgres(?:ql)?://(?:[^@/]*@)?+[^?]*)\?(.*)", re.DOTALL)


def split_schema(text: str) -> tuple[str, str | None]:
    """A URL without its ``schema`` parameter, which libpq would refuse, and that parameter's value."""
    if not (url := _URL_WITH_QUERY.fullmatch(text)):
        return text, None
    parts = url[2].split("&")
    schemas = [unquote(part.removeprefix("schema=")) for part in parts if part.startswith("schema=")]
    others = "&".join(part for part in parts if not part.startswith("schema="))
    return f"{url[1]}?{others}".removesuffix("?"), schemas[-1] if schemas else None


def _with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Whatever is passed to libpq beats ``PG*`` variables and service files, so our defaults must give way."""
    defaults: dict[str, Any] = (
        {"connect_timeout": _DEFAULTS["connect_timeout"]} if "service" in given else {**_DEFAULTS}
    )
    for option in psycopg.pq.Conninfo.get_defaults():
        if option.val and (name := option.keyword.decode()) in defaults:
            defaults[name] = option.val.decode()
    return {**defaults, **given}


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
    return lambda: _with_defaults(parameters)


def beside(handle: Any) -> Address:
    """The address that a connection or pool was opened with."""

    def of_connection(info: psycopg.ConnectionInfo) -> dict[str, Any]:
        return _with_defaults({**info.get_parameters(), "port": info.port, "password": info.password})

    def of_pool(conninfo: object, options: object) -> dict[str, Any]:
        if not (isinstance(conninfo, str) and isinstance(options, dict)):
            raise StorageError(
                "This pool gets its settings from a function, so the saver cannot connect as it does. It must, for a "
                "sync call on an async pool, and in a process that was forked while the pool was open. "
                "Use the async methods, open the pool after the fork, or make a PostgresSaver from a URL."
            )
        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        return {**parse(conninfo)(), **{name: value for name, value in options.items() if name in known}}

    if isinstance(handle, ConnectionPool | AsyncConnectionPool):
        return lambda: of_pool(handle.conninfo, handle.kwargs or {})
    return lambda: of_connection(handle.info)
