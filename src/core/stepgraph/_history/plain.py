"""Recognises a long run of JSON-like data, such as a chat, without a Python step for each item."""

from __future__ import annotations

from itertools import chain
from types import NoneType
from typing import Any

MANY = 16
"""Containers with fewer items are not worth the attempt."""
LEVELS = 5
"""How far below the container it looks before it gives up."""

_TEXTS = frozenset({str, bytes})
_PLAIN = _TEXTS | {dict, list, int, float, bool, NoneType}
_SPREAD = 64
"""It gives up on more than this many items for each at the top, so a failed attempt costs little."""


def _of(kind: type, items: list[Any], kinds: set[type]) -> list[Any]:
    if kind not in kinds:
        return []
    return items if len(kinds) == 1 else [item for item in items if type(item) is kind]


def measure(container: list[Any] | dict[Any, Any], lowest: int, highest: int) -> tuple[int, int] | None:
    """The length of all its texts and the number of its items, if msgpack can take it as it is."""
    level: list[Any] = [container]
    length, count, most = 0, 0, _SPREAD * len(container)
    for _ in range(LEVELS + 1):
        kinds = set(map(type, level))
        if not kinds <= _PLAIN:
            return None
        if (numbers := _of(int, level, kinds)) and not (lowest <= min(numbers) and max(numbers) <= highest):
            return None
        length += sum(map(len, _of(str, level, kinds))) + sum(map(len, _of(bytes, level, kinds)))
        dicts, lists = _of(dict, level, kinds), _of(list, level, kinds)
        if not (dicts or lists):
            return length, count
        count += sum(map(len, dicts)) + sum(map(len, lists))
        if count > most:
            return None
        keys = [*chain.from_iterable(dicts)]
        if not {*map(type, keys)} <= {str}:
            return None
        length += sum(map(len, keys))
        level = [*chain.from_iterable(map(dict.values, dicts)), *chain.from_iterable(lists)]
    return None
