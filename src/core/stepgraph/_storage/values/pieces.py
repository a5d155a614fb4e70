"""Cuts long bytes into pieces, so that the next version of them shares most of its pieces with this one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

LONG = 2048
"""Shorter bytes stay whole."""
_WHOLE, _EDITED = 16_384, 1024
"""The size of new pieces. Where bytes have been edited once, more edits are likely, and each costs a piece."""
_FRONT = (64, 256)
"""Where the first pieces of edited bytes end. A window is trimmed there, and a list says its length, at every step."""
_CRUMBS, _CRUMB_BYTES = 16, 512
"""So many tiny pieces in a row are stored again as one. Otherwise a growing list of numbers has one for each step."""
_MOST_MISSES = 6
_SAMPLES = 4
"""At so many places of a stored value, the longest of so many items is looked for in new data."""
_TELLING = 32
"""So many equal bytes are no accident."""
_ALIKE = 96
"""Bytes that are alike for so long are an edit. Any two objects of one class start alike for less."""
_PATIENCE = 2**16
"""How many bytes of earlier pieces, beyond twice the data, ``cut`` may miss in a row."""


class Earlier(Sequence[bytes]):
    """Earlier pieces that are only looked for once a text needs them."""

    def __init__(self, find: Callable[[], list[bytes]]) -> None:
        self._find = find
        self._pieces: list[bytes] | None = None

    def _found(self) -> list[bytes]:
        if self._pieces is None:
            self._pieces = self._find()
        return self._pieces

    def __getitem__(self, place: Any) -> Any:
        return self._found()[place]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._found())

    def __len__(self) -> int:
        return len(self._found())


def matches(data: bytes, earlier: Iterable[bytes], patience: int = 0) -> Iterator[tuple[int, bytes]]:
    """Those of the earlier pieces that the data still has, in order, each after its place there.

    The search ends once the pieces that were missed in a row outweigh twice the data, and ``patience`` bytes more.
    """
    at = misses = missed = 0
    for piece in earlier:
        found = at if data.startswith(piece, at) else -1
        if found < 0 and len(piece) >= _TELLING:
            # A search costs the length of the data, so after some misses only every so many pieces get one.
            misses += 1
            found = _find(data, piece, at) if misses <= _MOST_MISSES or not misses & (misses - 1) else -1
        if found >= 0:
            yield found, piece
            at, misses, missed = found + len(piece), 0, 0
        elif (missed := missed + max(len(piece), _TELLING)) > patience + 2 * len(data):
            return


def matches_of_last(data: bytes, items: list[bytes]) -> Iterator[tuple[int, bytes]]:
    """``matches`` backwards, for data that holds only the end of a list: the last items, while they are neighbours."""
    for place in reversed(range(len(items))[-_MOST_MISSES:]):
        if len(items[place]) >= _TELLING and (at := _find(data, items[place], 0)) >= 0:
            at += len(items[place])
            for item in reversed(items[: place + 1]):
                if not data.endswith(item, 0, at):
                    break
                yield (at := at - len(item)), item
            return


def _holds(data: bytes, items: Sequence[bytes]) -> bool:
    """Whether the data seems to hold the value with these items, by a few samples."""
    places = {len(items) * part // _SAMPLES for part in range(_SAMPLES)} if items else ()
    samples = (max(items[at : at + _SAMPLES], key=len) for at in places)
    return any(len(sample) >= _ALIKE and _find(data, sample, 0) >= 0 for sample in samples)


def _matches_in_any(data: bytes, sources: list[Sequence[bytes]]) -> Iterable[tuple[int, bytes]]:
    """``matches`` for several values. Where two overlap, the first counts."""
    most = 64 + len(data) // _TELLING  # so that the cost goes by the length of the data
    if len(sources) == 1:
        return matches(data, sources[0][:most], _PATIENCE)
    found, covered = [], bytearray(len(data))
    for items in sources:
        for at, piece in matches(data, items[:most], _PATIENCE):
            if covered.find(1, at, at + len(piece)) < 0:
                covered[at : at + len(piece)] = b"\x01" * len(piece)
                found.append((at, piece))
    return sorted(found)


def cut(data: bytes, earlier: Sequence[bytes], others: Iterable[Sequence[bytes]] = ()) -> list[bytes]:
    """Pieces that join to ``data``. Those of ``earlier`` that it still has, in order, are among them.

    So are those of the ``others`` that it holds.
    """
    pieces: list[bytes] = []
    at = 0
    for found, piece in _matches_in_any(data, [*filter(partial(_holds, data), others), earlier]):
        if found > at:
            _add_edited(pieces, data, at, found)
        pieces.append(piece)
        at = found + len(piece)
    if pieces or any(_is_edit_of(data, piece) for piece in earlier[:4] if len(piece) >= _ALIKE):
        _add_edited(pieces, data, at, len(data))
        return pieces
    return _split(data, 0, len(data), _WHOLE)


def _is_edit_of(data: bytes, piece: bytes) -> bool:
    """Whether the data starts like the piece or, as when its start was trimmed, holds the piece's middle."""
    middle = (len(piece) - _ALIKE) // 2
    return data.startswith(piece[:_ALIKE]) or piece[middle : middle + _ALIKE] in data


def _add_edited(pieces: list[bytes], data: bytes, start: int, stop: int) -> None:
    """Add the pieces of a stretch that has changed."""
    ends = [start, *(end for end in _FRONT if start == 0 and end + _TELLING < stop)]
    pieces += [data[at:end] for at, end in pairwise(ends)] + _split(data, ends[-1], stop, _EDITED)
    if start < stop and len(pieces) > _CRUMBS + len(_FRONT) and sum(map(len, pieces[-_CRUMBS:])) <= _CRUMB_BYTES:
        pieces[-_CRUMBS:] = [b"".join(pieces[-_CRUMBS:])]


def _find(data: bytes, piece: bytes, at: int) -> int:
    """``data.find``, which would study a long piece even where its start is nowhere."""
    first = data.find(piece[:_TELLING], at, max(0, len(data) - len(piece) + _TELLING))
    return first if first < 0 or data.startswith(piece, first) else data.find(piece, first)


def _split(data: bytes, start: int, stop: int, size: int) -> list[bytes]:
    return [data[at : min(at + size, stop)] for at in range(start, stop, size)] if start < stop else []
