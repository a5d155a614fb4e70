"""Where one of an attempt's requests stands. ``strands`` gives the places out."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from stepgraph._storage.formats.records import NoteRecord


class Place(NamedTuple):
    """Where a request stands."""

    strand: str
    """Such as "2.", or "" for the node's own code."""
    number: int
    notes: list[NoteRecord]
    """Must be stored no later than anything that is stored under this place."""
    identity: str = ""
    """The id that an imported question came with."""
