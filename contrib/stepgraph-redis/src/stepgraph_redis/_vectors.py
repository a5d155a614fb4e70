"""An item's vectors as bytes: how many numbers each has, then each at length one, in 32-bit floats."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from math import dist, hypot

_DIMS = struct.Struct("<I")


def unit(vector: Sequence[float]) -> tuple[float, ...]:
    """The vector at length one. One of zeros stays as it is."""
    length = hypot(*vector) or 1.0
    return tuple(number / length for number in vector)


def pack(vectors: Sequence[Sequence[float]]) -> bytes:
    """No vectors give no bytes."""
    if not vectors:
        return b""
    dims = len(vectors[0])
    if any(len(vector) != dims for vector in vectors):
        raise ValueError("The embedding function gave vectors of different lengths.")
    return _DIMS.pack(dims) + b"".join(struct.pack(f"<{dims}f", *unit(vector)) for vector in vectors)


def likeness(query: tuple[float, ...], packed: bytes) -> float:
    """The cosine between a ``unit`` vector and the closest of the packed ones."""
    (dims,) = _DIMS.unpack_from(packed)
    if dims != len(query):
        raise ValueError(f"The query's vector has {len(query)} numbers, but a stored one has {dims}. Put it again.")
    # By the law of cosines, since dist() runs in C and Python 3.11 has no dot product that does.
    return max(
        1 - dist(query, vector) ** 2 / 2 if any(vector) and any(query) else 0.0
        for vector in struct.iter_unpack(f"<{dims}f", packed[_DIMS.size :])
    )
