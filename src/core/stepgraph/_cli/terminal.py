"""Text on its way to a terminal: control characters are made visible, and passwords are hidden."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Iterable

from stepgraph._inspect.words import visible

_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_PASSWORD = re.compile(r"(?P<user>://[^\s/:@]*:)[^\s]{1,1024}(?=@)|(?P<key>password=)[^\s&]+")


def set_apart(text: str) -> str:
    """On a terminal, right-to-left text between marks that keep it from changing places with what stands beside it."""
    return f"\u2068{text}\u2069" if _RIGHT_TO_LEFT.search(text) and sys.stdout.isatty() else text


def clipped(text: str, width: int) -> str:
    """The text, cut short with dots if it takes more columns than ``width``. No joined emoji is split."""
    from rich.cells import cell_len, set_cell_size

    start = text[: 16 * width]
    return text if start == text and cell_len(text) <= width else f"{set_cell_size(start, width - 3).rstrip()}..."


def counted(names: Iterable[str]) -> str:
    """The names as a list, with a count after each that repeats."""
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in Counter(names).items())


def without_passwords(text: str) -> str:
    """The text, with the password of each URL in it replaced by stars."""
    return _PASSWORD.sub(r"\g<user>\g<key>***", text)


def say(message: str) -> None:
    """Tell the user something, on stderr. The message may have several lines."""
    lines = without_passwords(message).expandtabs().split("\n")
    sys.stderr.write("".join(f"{visible(line)}\n" for line in lines))  # one write, as any thread may call this
    sys.stderr.flush()
