"""A thread's token: ``<latest root checkpoint>.<records under it>.<nonce>``, and then perhaps ``!<mark>``.

The nonce makes a writer's first write fence out every earlier one. The first two parts let a reader notice
that the newest records are gone, which no other record could tell it. The mark says how the thread was left,
so that threads can be found by their tokens alone. One without a mark must be read to know.
"""

from __future__ import annotations

import os
from typing import Final

UNMARKED: Final = ""
FINISHED: Final = "F"
PAUSED: Final = "P"
EXPIRING: Final = "D"
"""Paused, with a deadline. The earliest follows, in hex seconds since 1970."""
FAILED: Final = "X"
UNFINISHED: Final = "U"
LEASED: Final = "L"
STALLED: Final = "S"
"""A run with a lease was cut short, and has given the lease up for another to go on."""
MARKS: Final = (UNMARKED, FINISHED, PAUSED, EXPIRING, FAILED, UNFINISHED, LEASED, STALLED)
UNDER_LEASE: Final = (LEASED, STALLED)
AT_REST: Final = {"finished": FINISHED, "paused": PAUSED, "failed": FAILED, "unfinished": UNFINISHED}
"""By status."""

_LAST_SECOND = 2**32 - 1
_INHERITED = 6
_NOT_HEX = "ghijklmnopqrstuvwxyz"


def mark_of(token: str | None) -> str:
    """The whole mark. Its first letter is one of ``MARKS``."""
    return (token or "").partition("!")[2]


def pruners_nonce(token: str) -> str:
    """The start of the token's nonce, then letters that are no hex digits. So its writer can tell who came after."""
    nonce = token.partition("!")[0].rpartition(".")[2]
    return nonce[:_INHERITED] + "".join(_NOT_HEX[byte % len(_NOT_HEX)] for byte in os.urandom(4))


def is_pruners(token: str | None) -> bool:
    """Whether a pruner has written it. That may still be at work."""
    return (token or "").partition("!")[0].endswith(tuple(_NOT_HEX))


def is_only_pruned(token: str | None, since: str | None) -> bool:
    """Whether nothing but pruning lies between these tokens."""
    if not (token and since):
        return False
    unmarked = token.partition("!")[0]
    return is_pruners(token) and since.startswith(unmarked[: unmarked.rfind(".") + 1 + _INHERITED])


def expiring(deadline: float) -> str:
    """The mark of a paused thread with that deadline."""
    return f"{EXPIRING}{min(int(deadline), _LAST_SECOND):08x}"


def may_have_expired(mark: str, now: float) -> bool:
    """Whether this is the mark of a paused thread whose deadline is in the current second, or before it."""
    return mark.startswith(EXPIRING) and mark <= expiring(now)
