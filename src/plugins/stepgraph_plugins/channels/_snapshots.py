"""A check for the channels that go through their snapshot item by item."""

from collections import deque
from collections.abc import Iterable
from typing import Any


def items_in(snapshot: object) -> Iterable[Any]:
    """The snapshot, if it really holds its items. A stored ``range`` of a few bytes could stand for billions."""
    if not isinstance(snapshot, list | tuple | set | frozenset | dict | deque):
        raise TypeError(f"expected a list or a set, not a {type(snapshot).__name__}")
    return snapshot
