"""A checkpoint's id starts with its time in nanoseconds, so that the order of keys is the order of creation."""

from __future__ import annotations

import os
from time import time_ns


def tick_of(checkpoint: str) -> int:
    """The time in an id, or 0 for text that is no id."""
    try:
        return int(checkpoint[:18].replace("-", ""), 16)
    except ValueError:
        return 0


def id_start(tick: int) -> str:
    """How the ids of that time begin."""
    digits = f"{tick:016x}"
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:]}"


class CheckpointIds:
    """Makes ids that follow ``latest`` and each other, whatever the clock says."""

    __slots__ = ("_suffix", "_tick")

    def __init__(self, latest: str) -> None:
        random = os.urandom(8).hex()
        self._tick, self._suffix = tick_of(latest) if latest else 0, f"-{random[:4]}-{random[4:]}"

    def next(self) -> tuple[str, int]:
        """A new id, and the time by the clock."""
        now = time_ns()
        tick = self._tick = now if now > self._tick else self._tick + 1
        return tick.to_bytes(8).hex("-", 2).replace("-", "", 1) + self._suffix, now
