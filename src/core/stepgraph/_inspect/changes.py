"""Shows how a channel's value changed in one step, as a few lines of text."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stepgraph._inspect.words import clipped, counted
from stepgraph._kernel.channel import MISSING

Line = tuple[str, str]
"""A sign ("+", "-", or "" for a remark) and a text."""

_WIDTH, _LINES = 2000, 20


def shown(value: Any) -> str:
    """A value's ``repr``, within a limit."""
    try:
        return clipped(repr(value), _WIDTH)
    except Exception as error:  # users' classes, and integers too long to print
        return f"<{type(value).__name__}, whose repr raised {type(error).__name__}>"


def _same(one: Any, other: Any) -> bool:
    with suppress(Exception):  # such as arrays, whose comparison has no truth value
        if type(one) is type(other) and one == other:
            return True
    return shown(one) == shown(other) and len(shown(one)) <= _WIDTH


def difference(old: Any, new: Any) -> list[Line]:
    """What was removed and what was added. Either value may be ``MISSING``."""
    if type(old) is list and type(new) is list:
        lines = _of_lists(old, new)
    elif isinstance(old, dict) and isinstance(new, dict):
        lines = _of_dicts(old, new)
    elif old is not MISSING and _same(old, new):
        lines = [("", f"still {shown(new)}")]
    else:
        lines = [(sign, shown(value)) for sign, value in (("-", old), ("+", new)) if value is not MISSING]
    return lines if len(lines) <= _LINES + 1 else [*lines[:_LINES], ("", f"{len(lines) - _LINES} more lines")]


def _of_lists(old: list[Any], new: list[Any]) -> list[Line]:
    most, head, tail = min(len(old), len(new)), 0, 0
    while head < most and _same(old[head], new[head]):
        head += 1
    while head + tail < most and _same(old[-1 - tail], new[-1 - tail]):
        tail += 1
    lines = [("", f"{counted(head, 'item')} unchanged")] if head else []
    for sign, items in (("-", old), ("+", new)):
        lines += [(sign, shown(item)) for item in items[head : len(items) - tail]]
    return lines + ([("", f"{counted(tail, 'item')} unchanged")] if tail else []) or [("", "still []")]


def _of_dicts(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> list[Line]:
    changed = [key for key in {**old, **new} if not (key in old and key in new and _same(old[key], new[key]))]
    kept = len(new.keys() - set(changed))
    lines = [("", f"{counted(kept, 'key')} unchanged")] if kept or not changed else []
    for key in changed:
        lines += [(sign, f"{shown(key)}: {shown(of[key])}") for sign, of in (("-", old), ("+", new)) if key in of]
    return lines
