"""Which database to open, and how: from a path, a ``file:`` URI or a ``sqlite:///`` URL."""

from __future__ import annotations

import math
import os
import sqlite3
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from stepgraph.errors import StepgraphWarning, StorageError

PATIENCE = 60.0
"""Seconds to wait for another process's write, unless a URL says otherwise."""
_URL_OPTIONS = ("cache", "immutable", "mode", "timeout", "vfs")
"""SQLite passes over a parameter that it does not know, so a misspelt one is refused here."""


class Address(NamedTuple):
    """``name`` is as the user wrote it. ``path`` is the file's real path, or "" for a database in memory."""

    name: str
    path: str
    parameters: tuple[tuple[str, str], ...] = ()
    timeout: float = PATIENCE

    def connect(self) -> sqlite3.Connection:
        """A new connection, for any thread."""
        target = self.path or self.name
        if self.parameters:
            target = f"file:{quote(os.fsencode(target))}?{urlencode(self.parameters, quote_via=quote)}"
        try:
            return sqlite3.connect(
                target, timeout=self.timeout, check_same_thread=False, isolation_level=None, uri=True
            )
        except sqlite3.Error as error:
            if self.path and not os.path.isdir(os.path.dirname(self.path)):
                advice = "Does its folder exist?"
            else:
                advice = "Check its options, and that this user may read the file, or create it."
            raise StorageError(f"Cannot open {self.name!r}: {error}. {advice}") from error


def of_path(text: str | os.PathLike[str], parameters: Mapping[str, str] | None = None) -> Address:
    """The address of a path, of ``:memory:`` or of a ``file:`` URI."""
    name, given = os.fsdecode(text), dict(parameters or {})
    if name.startswith("file:"):
        uri = urlsplit(name)
        name, given = unquote(uri.path), {**dict(parse_qsl(uri.query)), **given}
    timeout = _seconds(given.pop("timeout", PATIENCE))
    in_memory = name in ("", ":memory:") or given.get("mode") == "memory" or given.get("vfs") == "memdb"
    return Address(name, "" if in_memory else os.path.realpath(name), tuple(given.items()), timeout)


def of_url(url: str, options: Mapping[str, Any]) -> Address:
    """The address in a URL. ``options`` are as if they stood in its query."""
    whole = url.partition(":///")[2]
    path, mark, query = whole.partition("?")
    if mark and os.path.isfile(whole):  # it may hold threads, which must not seem to vanish
        message = f"The query of this URL has no effect, as a file is named {whole!r}. Rename that file to {path!r}."
        warnings.warn(message, StepgraphWarning, stacklevel=4)
        path, query = whole, ""
    if not path:
        raise ValueError("A SQLite URL is sqlite:///relative.db or sqlite:////absolute.db.")
    parameters = {key: str(value) for key, value in [*parse_qsl(query, keep_blank_values=True), *options.items()]}
    if unknown := sorted(parameters.keys() - _URL_OPTIONS):
        raise ValueError(f"A SQLite URL has no option {unknown[0]!r}. Its options are {', '.join(_URL_OPTIONS)}.")
    return of_path(path, parameters)


def _seconds(given: str | float) -> float:
    try:
        seconds = float(given)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= 2_000_000:  # SQLite counts milliseconds in 32 bits
        raise ValueError(f"SQLite's timeout must be a number of seconds from 0 to 2,000,000, not {given!r}.")
    return seconds
