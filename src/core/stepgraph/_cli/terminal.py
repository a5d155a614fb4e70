"""Text on its way to a terminal: control characters are made visible, and passwords are hidden."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Iterable

_PASSWORD = re.compile(r"(?P<user>://[^\s/:@]*:)[^\s]{1,1024}(?=@)|(?P<key>password=)[^\s&]+")


def plain(text: str) -> str:
    """The text on one line, with each character that a terminal would act on written as its escape."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def clipped(text: str, width: int) -> str:
    """The text, cut short with dots if it is longer than ``width``."""
    return text if len(text) <= width else f"{text[: width - 3]}..."


def counted(names: Iterable[str]) -> str:
    """The names as a list, with a count after each that repeats."""
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in Counter(names).items())


def without_passwords(text: str) -> str:
    """The text, with the password of each URL in it replaced by stars."""
    return _PASSWORD.sub(r"\g<user>\g<key>***", text)


def say(message: str) -> None:
    """Tell the user something, on stderr. The message may have several lines."""
    lines = without_passwords(message).expandtabs().split("\n")
    sys.stderr.write("".join(f"{plain(line)}\n" for line in lines))  # one write, as any thread may call this
    sys.stderr.flush()
