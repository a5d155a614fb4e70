"""Reducers that keep some of their writes and drop the rest."""

from __future__ import annotations

from collections.abc import Sized
from itertools import groupby
from operator import itemgetter
from typing import Any

from stepgraph.errors import InvalidUpdateError
from stepgraph_plugins.reducers.items import Key, count, items_of, key_of


def last(current: Any, update: Any) -> Any:
    """Keep the latest write, even if a step has several."""
    return update


def last_non_empty(current: Any, update: Any) -> Any:
    """Keep the latest write that is not None or of length zero. 0 and False count as values."""
    return current if update is None or (isinstance(update, Sized) and len(update) == 0) else update


def smallest(current: Any, update: Any, *, key: Key = None) -> Any:
    """Keep the smallest write. None is passed over."""
    return _extreme(current, update, key, descending=False)


def largest(current: Any, update: Any, *, key: Key = None) -> Any:
    """Keep the largest write. None is passed over."""
    return _extreme(current, update, key, descending=True)


def top_k(current: Any, update: Any, *, k: int, key: Key = None, smallest: bool = False) -> list[Any]:
    """Keep the ``k`` largest items, or the smallest, best first."""
    return _best(items_of(current) + items_of(update), count("k", k), key, descending=not smallest)


def _extreme(current: Any, update: Any, key: Key, descending: bool) -> Any:
    return next(iter(_best([value for value in (current, update) if value is not None], 1, key, descending)), None)


def _best(items: list[Any], limit: int, key: Key, descending: bool) -> list[Any]:
    """Ties go by ``repr`` rather than by arrival, so that the order of the writes never matters."""
    scored = [(key_of(item, key), item) for item in items]
    for score, item in scored:
        if score != score:
            raise InvalidUpdateError(f"Cannot rank {item!r:.80}: NaN is neither above nor below anything.")
    try:
        scored.sort(key=itemgetter(0), reverse=descending)
    except TypeError as error:
        raise InvalidUpdateError(
            f"Cannot rank these items ({error}). Give the reducer a key= whose values can be compared."
        ) from None
    best: list[Any] = []
    for _, group in groupby(scored, itemgetter(0)):
        tied = [item for _, item in group]
        best += sorted(tied, key=repr) if len(tied) > 1 else tied
        if len(best) >= limit:
            break
    return best[:limit]
