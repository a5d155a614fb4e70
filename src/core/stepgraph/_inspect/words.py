"""How names, lists and values appear in sentences and pictures."""

from __future__ import annotations

from collections.abc import Iterable

from stepgraph.constants import END, START

_MOST = 8


def named(node: str) -> str:
    """A node as users write it."""
    return {START: "START", END: "END"}.get(node, node)


def series(items: Iterable[object], word: str = "and") -> str:
    """As in "a, b and c". A long list is cut short."""
    names = [named(str(item)) for item in items]
    if len(names) > _MOST:
        names = [*names[: _MOST - 1], f"{len(names) - _MOST + 1} more"]
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str) -> str:
    """As in "1 Send" or "2 Sends"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def clipped(text: str, limit: int) -> str:
    """The text, or its start and how much is left out."""
    return text if len(text) <= limit else f"{text[:limit]}... ({len(text) - limit} more characters)"


def visible(text: str) -> str:
    """The text on one line, with each control character written as its escape."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
