"""Reducers that gather their writes in a list, a set or a dict."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from stepgraph.errors import InvalidUpdateError
from stepgraph_plugins.reducers.items import Key, count, identities, items_of


def append(current: Any, update: Any, *, cap: int | None = None) -> list[Any]:
    """Add the items at the end. With ``cap``, keep only that many of the newest."""
    items = items_of(current) + items_of(update)
    return items if cap is None else items[-count("cap", cap) :]


def unique(current: Any, update: Any, *, key: Key = None) -> list[Any]:
    """Add the items that are not there yet. The first of its kind stays."""
    kept: dict[Hashable, Any] = {}
    items = append(current, update)
    for mark, item in zip(identities(items, key), items, strict=True):
        kept.setdefault(mark, item)
    return list(kept.values())


def upsert(current: Any, update: Any, *, key: Key = "id") -> list[Any]:
    """Add the items. One whose key is there already replaces that item, in its place."""
    items = append(current, update)
    return list(dict(zip(identities(items, key), items, strict=True)).values())


def union(current: Any, update: Any) -> set[Any]:
    """Add the members of a set or a list, or one member."""
    try:
        return set().union(
            *(part if isinstance(part, set | frozenset) else items_of(part) for part in (current, update))
        )
    except TypeError as error:
        raise InvalidUpdateError(
            f'A set cannot hold {update!r:.80} ({error}). For such items, use reducer("unique").'
        ) from None


def merge(current: Any, update: Any, *, deep: bool = False, delete: Any = None) -> dict[Any, Any]:
    """Set the update's keys, and remove those whose value is ``delete``. ``deep`` merges nested dicts too."""
    for part in (current, update):
        if not isinstance(part, Mapping | None):
            raise InvalidUpdateError(f"merge takes a dict or None, not {type(part).__name__} {part!r:.80}.")
    merged = dict(current or {})
    for key, value in (update or {}).items():
        if type(value) is type(delete) and value == delete:
            merged.pop(key, None)
        elif deep and isinstance(value, Mapping):
            below = merged.get(key)
            merged[key] = merge(below if isinstance(below, Mapping) else None, value, deep=True, delete=delete)
        else:
            merged[key] = value
    return merged
