"""How the reducers read a write as items, and an item's key."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import repeat
from operator import getitem
from typing import Any

from stepgraph.errors import InvalidUpdateError

Key = str | Callable[[Any], Any] | None
"""A dict key or attribute name, a function of the item, or None for the item itself."""


def items_of(value: Any) -> list[Any]:
    """A list is its items, None is no item, and anything else, a tuple too, is one."""
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def key_of(item: Any, key: Key) -> Any:
    if key is None:
        return item
    if not isinstance(key, str):
        return key(item)
    try:
        return item[key] if isinstance(item, Mapping) else getattr(item, key)
    except (KeyError, AttributeError):
        raise InvalidUpdateError(
            f"{item!r:.80} has no {key!r}. Give every item one, or give the reducer another key=."
        ) from None


def identities(items: list[Any], key: Key) -> list[Any]:
    """The ``identity`` of each item's key. For plain keys of plain items, no Python code runs for an item."""
    if isinstance(key, str):
        kinds = set(map(type, items))
        if kinds == {dict} or not any(issubclass(kind, Mapping) for kind in kinds):
            with suppress(KeyError, AttributeError):  # key_of explains these
                keys = list(map(getitem if dict in kinds else getattr, items, repeat(key)))
                if set(map(type, keys)) <= {str, int}:
                    return keys
    return [identity(key_of(item, key)) for item in items]


def identity(value: Any) -> Any:
    """A hashable stand-in that is equal where the values are, so that no item is compared with every other."""
    try:
        hash(value)
    except TypeError:
        pass
    else:
        return value
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, Mapping):
        return dict, frozenset((key, identity(item)) for key, item in value.items())
    if isinstance(value, tuple):
        return tuple(map(identity, value))
    if isinstance(value, list):
        return list, tuple(map(identity, value))
    if state := value.__getstate__():  # the fields of a dataclass, an attrs class or a model
        return type(value), identity(vars(value) if hasattr(value, "__dict__") else state)
    raise InvalidUpdateError(
        f"Cannot tell whether two {type(value).__name__} values are the same. Give the reducer a key= that can."
    )


def count(option: str, number: object) -> int:
    """An option that counts items."""
    if type(number) is not int or number < 1:
        raise ValueError(f"The reducer's option {option} must be a whole number of at least 1, not {number!r}.")
    return number
