"""The difference between two encoded values.

A delta is a list of pieces: bytes to insert, or ``[offset, length]`` to copy from the old bytes.
Applying one needs no knowledge of msgpack. Making one does: it matches whole elements, wherever
they have moved, and descends into those that changed, so appends, windows and edits stay small.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from stepgraph._storage.values.packing import MAX_BYTES, element_ends, header_length

Piece = bytes | list[int]
Delta = list[Piece]

SMALL = 96
"""Values shorter than this are not worth a delta."""
_SHORTEST_COPY = 12
_LONG = 512
"""Values this long are mostly the manifests of lists that have been edited often."""
_SOUGHT, _MOST_SEARCHES = 16, 64
_DEEPEST = 24
_LONGEST_SLICE = 256


def diff(old: bytes, new: bytes) -> Delta:
    """Pieces that make ``new`` out of ``old``."""
    runs = _few_edits(old, new) if len(new) >= _LONG else []
    if not runs:
        _match(old, 0, new, 0, runs, 0)
    delta: Delta = []
    done = 0
    for at, source, length in runs:
        if length >= _SHORTEST_COPY:
            delta += [new[done:at], [source, length]] if at > done else [[source, length]]
            done = at + length
    return [*delta, new[done:]] if done < len(new) else delta


def _few_edits(old: bytes, new: bytes) -> list[list[int]]:
    """The matches that searching finds, without a look at each element. Empty if the two differ in many places."""
    runs: list[list[int]] = []
    at = 0
    for _ in range(_MOST_SEARCHES):
        if at + _SOUGHT > len(new):
            return runs
        if (source := old.find(new[at : at + _SOUGHT])) < 0:
            at += _SOUGHT // 4
        else:
            _note(runs, at, source, length := _shared(old[source:], new[at:]))
            at += length
    return []


def _note(runs: list[list[int]], at: int, source: int, length: int) -> None:
    """Record that ``length`` new bytes from ``at`` equal the old ones from ``source``."""
    if runs and (last := runs[-1])[0] + last[2] == at and last[1] + last[2] == source:
        last[2] += length
    elif length:
        runs.append([at, source, length])


def _is_nested(data: bytes) -> bool:
    return 0x80 <= data[0] <= 0x9F or 0xDC <= data[0] <= 0xDF


def _match(old: bytes, old_at: int, new: bytes, new_at: int, runs: list[list[int]], depth: int) -> None:
    old_head, new_head = header_length(old), header_length(new)
    if new.startswith(memoryview(old)[old_head:], new_head):
        _note(runs, new_at + new_head, old_at + old_head, len(old) - old_head)
    elif _is_nested(old) and _is_nested(new) and depth < _DEEPEST:
        ends = dict(pairwise(element_ends(old)))
        places = {old[start:end]: start for start, end in reversed(ends.items())}
        cursor = old_head  # the old element after the last match: in a dict, the same key's value
        for start, end in pairwise(element_ends(new)):
            element = new[start:end]
            source = cursor if old.startswith(element, cursor) else places.get(element)
            if source is not None:
                _note(runs, new_at + start, old_at + source, end - start)
                cursor = source + end - start
            elif cursor in ends:
                if end - start >= SMALL:
                    _match(old[cursor : ends[cursor]], old_at + cursor, element, new_at + start, runs, depth + 1)
                cursor = ends[cursor]
    else:
        front = _shared(old[old_head:], new[new_head:])
        back = _shared(old[old_head + front :][::-1], new[new_head + front :][::-1])
        _note(runs, new_at + new_head, old_at + old_head, front)
        _note(runs, new_at + len(new) - back, old_at + len(old) - back, back)


def _shared(one: bytes, other: bytes) -> int:
    """The length of the common prefix."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        if one[low:middle] == other[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


class _Fragmented(Exception):
    """Deltas that copy the same bytes more than once multiply their pieces when they are merged."""


def _size(piece: Piece) -> int:
    return abs(piece[1]) if isinstance(piece, list) else len(piece)  # a negative length must not hide a huge one


def _slice(source: bytes, start: int, length: int) -> Any:
    """A long slice is a view, so that merging takes no memory for the values along the way."""
    return (source if length < _LONGEST_SLICE else memoryview(source))[start : start + length]


def _compose(first: Delta, second: Delta, most: int) -> Delta:
    """One delta that does what ``first`` and then ``second`` do, in about ``most`` pieces or fewer."""
    starts = [0, *accumulate(map(_size, first))]
    if not sum(map(_size, second)) <= MAX_BYTES:  # true of NaN too
        raise ValueError("a delta is larger than any value may be")
    result: Delta = []
    for piece in second:
        if not isinstance(piece, list):
            result.append(piece)
            continue
        at, length = piece
        end = at + length
        if not 0 <= at <= end <= starts[-1]:
            raise ValueError("a delta reaches outside the value before it")
        index = bisect_right(starts, at) - 1
        while at < end:
            source, skip = first[index], at - starts[index]
            take = min(end, starts[index + 1]) - at
            result.append([source[0] + skip, take] if isinstance(source, list) else _slice(source, skip, take))
            at, index = at + take, index + 1
        if len(result) > most:
            raise _Fragmented
    return result


def apply(base: bytes, deltas: Sequence[Delta]) -> bytes:
    """The bytes after each delta in turn. They are merged in pairs, so the value is built only once."""
    level: list[Delta] = [[base], *deltas]
    most = 4 * sum(map(len, level))
    try:
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=False)
            level = [_compose(first, second, most) for first, second in pairs] + level[len(level) & ~1 :]
    except _Fragmented:
        for delta in deltas:
            base = apply(base, [delta])
        return base
    return b"".join(level[0])  # type: ignore[arg-type]  # every copy has been resolved against the base
