"""Vectors as bytes, and their likeness to a query. NumPy does the sums, as many Pythons cannot load extensions."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from itertools import islice
from math import hypot

_AT_ONCE = 256
"""How many items' vectors are in memory during a search."""


def as_bytes(vectors: Sequence[Sequence[float]]) -> bytes:
    """Each at length one, so that a cosine is a dot product, in little-endian 32-bit numbers."""
    scaled = ((vector, hypot(*vector) or 1.0) for vector in vectors)
    return b"".join(struct.pack(f"<{len(one)}f", *[number / length for number in one]) for one, length in scaled)


def rank(query: Sequence[float], rows: Iterable[tuple[int, int, bytes]]) -> list[tuple[int, float]]:
    """From rows of ``(item, dims, vectors)``, each item with the cosine of its closest vector, the best first."""
    try:
        import numpy
    except ImportError as error:
        raise ImportError(
            "Search by meaning in SQLite needs NumPy. Install it with `pip install numpy`. "
            "A frozen app must also `import numpy` itself."
        ) from error

    target, rows, scored = numpy.frombuffer(as_bytes([query]), "<f4"), iter(rows), list[tuple[int, float]]()
    while chunk := list(islice(rows, _AT_ONCE)):
        items, lengths, blobs = zip(*chunk, strict=True)
        if others := set(lengths) - {len(query)}:
            raise ValueError(
                f"The query's vector has {len(query)} numbers, but a stored one has {min(others)}. "
                "Use the model that the items were put with, or put them again."
            )
        matrix = numpy.frombuffer(b"".join(blobs), "<f4").reshape(-1, len(query))
        starts = numpy.cumsum([0, *map(len, blobs[:-1])]) // target.nbytes
        # Unlike `@`, einsum sums every row alike, so equal vectors tie and pages do not overlap.
        cosines = numpy.maximum.reduceat(numpy.einsum("ij,j->i", matrix, target), starts)
        scored += zip(items, cosines.clip(-1, 1).tolist(), strict=True)
    return sorted(scored, key=lambda pair: (-pair[1], pair[0]))
