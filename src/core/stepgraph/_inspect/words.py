"""How names, lists and values appear in sentences and pictures."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from unicodedata import category

from stepgraph.constants import END, START

_MOST = 8
_JOINERS = "\u200c\u200d"
_PARTS = re.compile(
    r"(?P<kept>[ -~]+"
    r"|(?<=[^\0-\x9f])[\u200c\u200d]"  # inside an emoji, or a word of Persian or Hindi
    r"|[\u200e\u200f\u061c]"  # marks that right-to-left writing needs, which cannot reverse letters
    r"|(?<=\U0001f3f4)[\U000e0061-\U000e007a]{2,6}\U000e007f"  # the flag of a region
    r")|.",
    re.DOTALL,
)
_ESCAPES = re.compile(r"\\\\|\\(xa0|u200[0-9ac-f]|u202f|u3000|u061c|U0001f[0-9a-f]{3}|U000e00[67][0-9a-f])")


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
    """The text, or its two ends and how much is left out between them."""
    if len(text) <= limit + 40:
        return text
    head, tail = text[: limit * 3 // 4].rstrip(_JOINERS), text[-(limit // 4) :].lstrip(_JOINERS)
    return f"{head}... ({len(text) - len(head) - len(tail)} more characters) ...{tail}"


def visible(text: str) -> str:
    """The text on one line, with an escape for each character that would be acted on, or would hide."""
    return text if text.isprintable() else "".join(letters(text, lambda letter: ascii(letter)[1:-1]))


def letters(text: str, escape: Callable[[str], str]) -> Iterator[str]:
    """The text in parts, with what ``visible`` escapes put through ``escape``."""
    for part in _PARTS.finditer(text):
        # "Zs" has the wide and the unbreakable spaces, and "Cn" the emoji that are newer than this Python.
        harmless = part["kept"] or part[0].isprintable() or category(part[0]) in ("Zs", "Cn")
        yield part[0] if harmless else escape(part[0])


def unescaped(written: str) -> str:
    """A ``repr``, without the escapes that Python gives to the joiners and spaces of ordinary writing."""
    return _ESCAPES.sub(lambda escape: chr(int(escape[1][1:], 16)) if escape[1] else escape[0], written)
