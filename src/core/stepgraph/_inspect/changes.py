"""Works out how a value changed, for the trace page and for ``stepgraph history``."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from stepgraph._inspect.values import Values
from stepgraph._inspect.words import counted

_SHORT = 80
"""A shorter text is shown whole, before and after."""
_MOST_PAIRS, _MOST_HALVINGS = 10_000, 16
"""``difflib`` can take time for each pair of elements, so long sequences are halved first."""
_WORD = 24


class Span(NamedTuple):
    """A stretch of one sequence, and what it has become in another."""

    equal: bool
    old: slice
    new: slice


class Edit(NamedTuple):
    """One difference. ``value`` holds numbers in ``Values``.

    added, removed, same         a value
    added items, removed items   a list of the items
    edited item                  the item before and after; the edits inside it follow
    text                         the stretches of a text in order, each with "+", "-" or ""
    remark                       no number, but words such as "3 items unchanged"
    """

    kind: Literal["added", "removed", "same", "added items", "removed items", "edited item", "text", "remark"]
    path: str
    """Where in the value, as in ``.files[2]``."""
    value: Any


def difference(values: Values, old: int | None, new: int | None, path: str = "") -> Iterator[Edit]:
    """What was removed and what was added. None stands for no value."""
    if old == new:
        yield from [] if new is None else [Edit("same", path, new)]
    elif old is None and values.items(new) and not values.label(new or 0):
        yield Edit("added items", path, new)
    elif old is None or new is None or not _comparable(values, old, new):
        yield from [] if old is None else [Edit("removed", path, old)]
        yield from [] if new is None else [Edit("added", path, new)]
    elif values.kind(new) == "list":
        yield from _of_lists(values, values.parts(old), values.parts(new), path)
    elif values.kind(new) == "dict":
        yield from _of_dicts(values, values.pairs(old), values.pairs(new), path)
    else:
        stretches = _of_texts(values.text(old) or values.label(old), values.text(new) or values.label(new))
        yield Edit("text", path, [(sign, values.add_text(text)) for sign, text in stretches if text])


def _comparable(values: Values, old: int, new: int) -> bool:
    if values.kind(old) != values.kind(new):
        return False
    if values.kind(new) in ("list", "dict"):
        return values.label(old) == values.label(new)
    return min(len(values.text(one) or values.label(one)) for one in (old, new)) > _SHORT


def _of_dicts(values: Values, old: dict[int, int], new: dict[int, int], path: str) -> Iterator[Edit]:
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    if kept := len(new.keys() - changed):
        yield Edit("remark", path, f"{counted(kept, 'key')} unchanged")
    for key in changed:
        name = values.text(key) if values.kind(key) == "text" else _key(values, key)
        inner = f"{path}.{name}" if name.isidentifier() else f"{path}[{name}]"
        yield from difference(values, old.get(key), new.get(key), inner)


def _key(values: Values, key: int) -> str:
    if values.kind(key) in ("list", "dict"):
        return f"({', '.join(_key(values, part) for part in values.parts(key))})"
    return values.text(key) or values.label(key)


def _of_lists(values: Values, old: list[int], new: list[int], path: str) -> Iterator[Edit]:
    for span in _spans(old, new):
        before, after = old[span.old], new[span.new]
        if span.equal:
            yield Edit("remark", path, f"{counted(len(after), 'item')} unchanged")
        elif len(before) == len(after) and all(_same_thing(values, *pair) for pair in zip(before, after, strict=True)):
            for place, pair in enumerate(zip(before, after, strict=True), span.new.start):
                yield Edit("edited item", f"{path}[{place}]", pair)
                yield from difference(values, *pair, f"{path}[{place}]")
        else:
            yield from [Edit("removed items", path, values.add_node("list", "", before))] if before else []
            yield from [Edit("added items", path, values.add_node("list", "", after))] if after else []


def _same_thing(values: Values, old: int, new: int) -> bool:
    """Whether an item is better shown as an edit of the one whose place it took."""
    if not _comparable(values, old, new):
        return False
    if values.kind(new) != "dict":
        return values.kind(new) != "list" or not set(values.parts(old)).isdisjoint(values.parts(new))
    if "id" in (fields := values.fields(new)):
        return fields["id"] == values.fields(old).get("id")
    return 2 * len(values.pairs(old).items() & values.pairs(new).items()) >= len(values.pairs(new))


def _common(old: Sequence[Any], new: Sequence[Any]) -> int:
    """The length of the start that two sequences share. Comparing slices is far quicker than a loop."""
    low, high = 0, min(len(old), len(new))
    if old[:high] == new[:high]:
        return high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if old[low:middle] == new[low:middle] else (low, middle)
    return low


def _spans(old: Sequence[Any], new: Sequence[Any]) -> Iterator[Span]:
    """The stretches that are equal and those that are not, in turn."""
    at = to = 0
    for equal, group in groupby(_matched(old, new, _MOST_HALVINGS), key=itemgetter(0)):
        _, gone, come = map(sum, zip(*group, strict=True))
        yield Span(equal, slice(at, at := at + gone), slice(to, to := to + come))


def _matched(old: Sequence[Any], new: Sequence[Any], halvings: int) -> Iterator[tuple[bool, int, int]]:
    """Whether each stretch is equal, and its length in either sequence."""
    head = _common(old, new)
    tail = _common(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    yield from [(True, head, head)] if head else []
    if len(old) * len(new) <= _MOST_PAIRS and old and new:
        for tag, *ends in SequenceMatcher(None, old, new).get_opcodes():
            yield tag == "equal", ends[1] - ends[0], ends[3] - ends[2]
    elif old and new and halvings and (anchor := _anchor(old, new)):
        yield from _matched(old[: anchor[0]], new[: anchor[1]], halvings - 1)
        yield from _matched(old[anchor[0] :], new[anchor[1] :], halvings - 1)
    elif old or new:
        yield False, len(old), len(new)
    yield from [(True, tail, tail)] if tail else []


def _anchor(old: Sequence[Any], new: Sequence[Any]) -> tuple[int, int] | None:
    """The places of the middle one of the elements that each sequence has exactly once."""
    before, after = Counter(old), Counter(new)
    shared = [element for element in old if before[element] == after[element] == 1]
    return (old.index(middle := shared[len(shared) // 2]), new.index(middle)) if shared else None


def _of_texts(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Compares lines, and then the two ends of each run of lines that differ."""
    old_lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    kept = ""
    for span in _spans(old_lines, new_lines):
        before, after = "".join(old_lines[span.old]), "".join(new_lines[span.new])
        if span.equal:
            kept += after
            continue
        head = _common(before, after)
        head -= _to_a_break((before, after), head, -1)
        tail = _common(before[head:][::-1], after[head:][::-1])
        tail -= _to_a_break((before, after), -tail, 1) if tail else 0
        yield "", kept + after[:head]
        yield "-", before[head : len(before) - tail]
        yield "+", after[head : len(after) - tail]
        kept = after[len(after) - tail :]
    yield "", kept


def _to_a_break(texts: tuple[str, str], at: int, direction: int) -> int:
    """How far it is from a place in both texts to one that splits no word or joined emoji. 0 if none is near."""
    for distance in range(min(_WORD, abs(at)) + 1):
        place = at + direction * distance
        if place == 0 or not any(_bound(text[place - 1 : place], text[place : place + 1 or None]) for text in texts):
            return distance
    return 0


def _bound(left: str, right: str) -> bool:
    """Whether two characters belong together. Chinese and Japanese may break between any two letters."""
    if not (left and right):
        return False
    kinds = unicodedata.category(left), unicodedata.category(right)
    in_a_word = (left + right).isalnum() and unicodedata.east_asian_width(left) != "W"
    return in_a_word or kinds[0] == "Cf" or kinds[1] in ("Cf", "Mn", "Mc", "Me", "Sk") or kinds == ("So", "So")
