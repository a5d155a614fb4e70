"""Puts runs in place of the items that a new value shares with stored ones, so that only the others need work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from stepgraph._storage.formats.manifests import Itemized, ItemRun, Part
from stepgraph._storage.values.blocks import same_so_far


def between_runs_of(old: Itemized, items: list[bytes]) -> Sequence[Part]:
    """For a value that replaces ``old``: runs for as much as the two start and end alike, and the items between."""
    had = old.items
    if items is had or (len(items) >= len(had) and items[: len(had)] == had):
        return [*_runs(old, 0, len(had)), *items[len(had) :]]
    front = same_so_far(had, items)
    back = min(same_so_far(had, items, reversed), min(len(had), len(items)) - front)
    if not front + back:
        return items
    return [*_runs(old, 0, front), *items[front : len(items) - back], *_runs(old, len(had) - back, len(had))]


def with_runs_of(values: Iterable[Itemized], items: list[bytes]) -> Sequence[Part]:
    """For a subgraph's input: runs for each of these values that it holds whole."""
    pieces: list[Part] = [*items]
    for value in values:
        with suppress(ValueError, IndexError):  # it does not hold that one, or that has no items
            start = pieces.index(value.items[0])
            if pieces[start : start + len(value.items)] == value.items:
                pieces[start : start + len(value.items)] = _runs(value, 0, len(value.items))
    return pieces


def _runs(value: Itemized, start: int, stop: int) -> list[ItemRun]:
    """Those of ``value.items[start:stop]``."""
    runs, at = [], 0
    for run in value.parts:
        if type(run) is ItemRun:
            first, at = at, at + run.length
            if start <= first and at <= stop:
                runs.append(run)
            elif (length := min(at, stop) - max(first, start)) > 0:
                runs.append(ItemRun(run.ns, run.lane, run.start + max(0, start - first), length))
    return runs
