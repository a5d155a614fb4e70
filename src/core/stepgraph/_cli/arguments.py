"""Reads the values of options."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from stepgraph._cli.errors import UsageError

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_LONGEST = 100 * 365 * 86_400


def duration(text: str) -> timedelta:
    """An argparse type: seconds, or a number with a unit."""
    found = re.fullmatch(r"(\d*\.?\d+) ?([smhdw]?)", text)
    if not found or (seconds := float(found[1]) * _SECONDS[found[2]]) > _LONGEST:
        raise argparse.ArgumentTypeError(f"needs a time such as 90s, 15m, 12h or 30d, up to 100 years, not {text!r}")
    return timedelta(seconds=seconds)


def age(text: str) -> timedelta:
    """An argparse type. It needs its unit, as somebody who writes 30 may well mean days."""
    if text[-1:].isdigit():
        raise argparse.ArgumentTypeError(f"needs a unit, as in {text}s or {text}d")
    return duration(text)


def moment(text: str) -> datetime:
    """An argparse type. A time with no zone is in UTC, as the commands print it."""
    try:
        found = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs a time such as 2026-05-01T09:00Z, not {text!r}") from None
    return found if found.tzinfo else found.replace(tzinfo=UTC)


def positive(text: str) -> int:
    """An argparse type."""
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"needs a whole number from 1 up, not {text!r}")
    return int(text)


def read_json(option: str, given: str) -> Any:
    """The value of an option that takes ``JSON``, ``@file``, or ``-`` for stdin."""
    source = "stdin" if given == "-" else given[1:] if given.startswith("@") else None
    try:
        if source is None:
            return json.loads(given)
        return json.loads(sys.stdin.buffer.read() if given == "-" else Path(source).expanduser().read_bytes())
    except OSError as error:
        raise UsageError(f"{option} cannot read {source!r}: {error.strerror}. Check the path after the @.") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{option}: {source} is not Unicode text (byte {error.start}). Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        problem = f"{error.msg} at line {error.lineno}, column {error.colno}" if error.doc.strip() else "it is empty"
        what = f"{option}: {source}" if source else option
        raise UsageError(f"{what} is not valid JSON: {problem}. {_remedy(option, error.doc, source)}") from None
    except (RecursionError, ValueError) as error:
        limit = "it nests too deeply" if isinstance(error, RecursionError) else "a number has too many digits"
        raise UsageError(f"{option} cannot be read: {limit}. Pass that part as a string.") from None


def _remedy(option: str, text: str, source: str | None) -> str:
    if source is not None:
        return "JSON is one value, with double quotes, no comments and no comma after a last item."
    if os.path.isfile(text):
        return f"To read that file, write {option} @{text}"
    if text.isidentifier() and len(text) < 40:
        literal = {"true": "true", "false": "false", "none": "null"}.get(text.lower(), f"'\"{text}\"'")
        return f"Write {option} {literal}"
    return f"""Keep the shell from taking its double quotes, as in {option} '{{"key": "value"}}', or use @file."""


def read_object(option: str, given: str) -> dict[str, Any]:
    """``read_json`` for an option that needs an object."""
    value = read_json(option, given)
    if not isinstance(value, dict):
        raise UsageError(f"""{option} needs a JSON object, as in {option} '{{"key": "value"}}'.""")
    return value
