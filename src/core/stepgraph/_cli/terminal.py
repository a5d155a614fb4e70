"""Text on its way to a terminal: control characters are made visible, and passwords are hidden."""

from __future__ import annotations

import re
import sys

_PASSWORD = re.compile(r"(?P<user>://[^\s/:@]*:)[^\s]{1,1024}(?=@)|(?P<key>password=)[^\s&]+")


def plain(text: str) -> str:
    """The text on one line, with each character that a terminal would act on written as its escape."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def without_passwords(text: str) -> str:
    """The text, with the password of each URL in it replaced by stars."""
    return _PASSWORD.sub(r"\g<user>\g<key>***", text)


def say(message: str) -> None:
    """Tell the user something, on stderr. The message may have several lines."""
    print("\n".join(map(plain, without_passwords(message).split("\n"))), file=sys.stderr, flush=True)
