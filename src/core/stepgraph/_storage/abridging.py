"""Puts runs in place of the items that a new value shares with stored ones, so that only the others need work."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from operator import attrgetter

import attrs

from stepgraph._storage.formats.manifests import Itemized, ItemRun
from stepgraph._storage.values.blocks import same_so_far

_SHORT = 256
"""An item of fewer bytes is stored again where it repeats."""
_MANY_RUNS = 16
"""A value of no more runs refers to another's items, however short they are."""
_length = attrgetter("length")


@attrs.define(eq=False)
class Stretch:
    """Runs that stay as they are, between two that may join their neighbours. A much edited list has very many."""

    runs: list[ItemRun]
    length: int
    """In items."""


Piece = bytes | ItemRun | Stretch


def between_runs_of(old: Itemized, items: list[bytes]) -> Sequence[Piece]:
    """For a value that replaces ``old``: runs for as much as the two start and end alike, and the items between."""
    had = old.items
    if items is had or (len(items) >= len(had) and items[: len(had)] == had):
        return [*_runs(old, 0, len(had)), *items[len(had) :]]
    front = same_so_far(had, items)
    back = min(same_so_far(had, items, reversed), min(len(had), len(items)) - front)
    if not front + back:
        return items
    return [*_runs(old, 0, front), *items[front : len(items) - back], *_runs(old, len(had) - back, len(had))]


def with_runs_of(values: Iterable[Itemized], items: list[bytes]) -> Sequence[Piece]:
    """For a subgraph's input: runs for each of these values that it holds whole."""
    pieces: list[Piece] = [*items]
    for value in values:
        with suppress(ValueError, IndexError):  # it does not hold that one, or that has no items
            start = pieces.index(value.items[0])
            if pieces[start : start + len(value.items)] == value.items:
                pieces[start : start + len(value.items)] = _runs(value, 0, len(value.items))
    return pieces


def sharing_limit(value: Itemized | None) -> int:
    """The length from which an item that the value gains is worth a run into another lane.

    Each call of a subgraph stores the manifest again, so two lists that share every other element must not lengthen it
    for ever.
    """
    return len(value.manifest) if value and len(value.parts) > _MANY_RUNS else 0


def despite_repeats(
    old: Itemized | None, items: list[bytes], pieces: Sequence[Piece], known: Mapping[bytes, int], limit: int
) -> list[bool]:
    """For each item that a value has gained at its end, whether to store it. Empty unless a short one repeats.

    Such a one is stored again, as a reference to it would add two runs to every later manifest of the value. One that
    only another value has counts as short below the ``limit``.
    """
    start = len(old.items) if old else 0
    if len(items) <= start or pieces[start - len(items) :] != (added := items[start:]):
        return []
    short = [item for item in added if len(item) < _SHORT or len(item) < limit]
    if (len({*short}) == len(short) and known.keys().isdisjoint(short)) or (old and items[:start] != old.items):
        return []
    seen, stores = {*items[:start]}, []
    for item in added:
        stores.append(len(item) < _SHORT if item in seen else item not in known or len(item) < limit)
        seen.add(item)
    return stores


def _runs(value: Itemized, start: int, stop: int) -> list[Piece]:
    """Those of ``value.items[start:stop]``."""
    if start == stop:
        return []
    runs = [part for part in value.parts if type(part) is ItemRun]
    starts = [0, *accumulate(map(_length, runs))]
    first, last = bisect_right(starts, start) - 1, bisect_left(starts, stop) - 1
    if start > starts[first] or stop < starts[last + 1]:
        runs[last] = runs[last]._replace(length=stop - starts[last])
        ns, lane, number, length = runs[first]
        runs[first] = ItemRun(ns, lane, number + start - starts[first], length - start + starts[first])
    if last - first < 2:
        return [*runs[first : last + 1]]
    return [runs[first], Stretch(runs[first + 1 : last], starts[last] - starts[first + 1]), runs[last]]
