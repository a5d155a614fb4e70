"""What a store gives back."""

from __future__ import annotations

import builtins
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any


@dataclass(kw_only=True, eq=False, repr=False)
class Item:
    """A stored value, with its address and its times. The times may be given as ISO 8601 text."""

    namespace: tuple[str, ...]
    key: str
    value: builtins.dict[str, Any]
    created_at: datetime
    updated_at: datetime

    def __post_init__(self) -> None:
        self.namespace = tuple(self.namespace)
        self.created_at, self.updated_at = _moment(self.created_at), _moment(self.updated_at)

    def dict(self) -> builtins.dict[str, Any]:
        """The fields in a form that JSON can hold. ``Item(**item.dict())`` reverses it."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "namespace": list(self.namespace),
            "created_at": self.created_at.isoformat(),
            "updated_at": self.updated_at.isoformat(),
        }

    def __eq__(self, other: object) -> bool:
        """A search's score plays no part, so an item is the same however it was found."""
        return isinstance(other, Item) and all(getattr(self, f.name) == getattr(other, f.name) for f in fields(Item))

    def __hash__(self) -> int:
        return hash((self.namespace, self.key))

    def __repr__(self) -> str:
        return f"Item({', '.join(f'{name}={value!r}' for name, value in self.dict().items())})"


@dataclass(eq=False, repr=False)
class SearchItem(Item):
    """An item that a search found. ``score`` is its likeness to the query, if both were embedded."""

    namespace: tuple[str, ...]
    key: str
    value: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    score: float | None = None


def _moment(given: datetime | str) -> datetime:
    return datetime.fromisoformat(given) if isinstance(given, str) else given
