"""Keeps a list that grows inside another value in one run of items.

Its header is an item that changes with its length, and other lists may grow beside it. In one lane these would come
between its elements, and each element would be a run. So when one such list grows, its new elements go to a *tail* lane
of its own, and what only replaces something stays in the channel's lane.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import compress, count, groupby, islice

from stepgraph._storage.formats.manifests import Itemized

_FEW_RUNS = 16
"""A value of no more runs is spared the second pack in each step."""
_TAILS = "ghijklmn"
"""One of these follows the name of the channel's lane. They are few, since each costs a reader a query."""


def by_lane(
    old: Itemized | None,
    items: list[bytes],
    new: list[bytes],
    lane: str,
    counts: Mapping[str, int],
    lane_with: Callable[[bytes], str],
) -> dict[str, list[bytes]]:
    """The ``new`` ones among the ``items`` that replace ``old``, by the lane that each is to go to.

    ``lane`` is the channel's, ``counts`` has the length of each, and ``lane_with`` gives that of a stored item.
    """
    if not (old and len(old.parts) > _FEW_RUNS and 0 < len(items) - len(old.items) < len(new)):
        return {lane: new}  # it has not both gained and replaced items
    left = dict.fromkeys(new)
    gains = [*islice(_gains(old.items, items, left), 2)]
    if len(gains) != 1:  # a pack for each of several lists would take more room than their runs do
        return {lane: new}
    [(before, gained)], tails = gains, [lane + letter for letter in _TAILS]
    if (tail := lane_with(before)) not in tails:
        tail = min(tails, key=lambda tail: counts.get(tail, 0))
    for item in gained:
        left.pop(item, None)
    return {lane: [*left], tail: gained}


def _gains(old: list[bytes], items: list[bytes], new: Mapping[bytes, None]) -> Iterator[tuple[bytes, list[bytes]]]:
    """Each stretch of new items after the old one that it follows, less as many at its end as it has replaced."""
    places = dict(zip(old, count()))
    new_places = compress(count(), map(new.__contains__, items))
    for _, group in groupby(enumerate(new_places), lambda pair: pair[1] - pair[0]):
        stretch = [place for _, place in group]
        start, stop = stretch[0], stretch[-1] + 1
        if start and (before := items[start - 1]) in places:
            after = places.get(items[stop], 0) if stop < len(items) else len(old)
            replaced = max(0, after - places[before] - 1)
            if replaced < stop - start:
                yield before, items[start : stop - replaced]
