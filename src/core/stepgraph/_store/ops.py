"""The operations that a store's ``batch`` carries out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from stepgraph._store.items import Item, SearchItem

NamespacePath = tuple[str, ...]
"""Labels to match, where ``"*"`` stands for any one label."""
NamespaceMatchType = Literal["prefix", "suffix"]
"""Which end of a namespace a ``MatchCondition`` looks at."""


class InvalidNamespaceError(ValueError):
    """A namespace is not a tuple of labels, or a label is empty or has a period in it."""


class GetOp(NamedTuple):
    """Read one item. The result is the item, or None."""

    namespace: tuple[str, ...]
    key: str
    refresh_ttl: bool = True


class SearchOp(NamedTuple):
    """Find items at or below a namespace. The result is a list of ``SearchItem``."""

    namespace_prefix: tuple[str, ...]
    filter: dict[str, Any] | None = None
    """The fields that an item's value must match."""
    limit: int = 10
    offset: int = 0
    query: str | None = None
    """Text to rank the items by, in a store with an index."""
    refresh_ttl: bool = True


class PutOp(NamedTuple):
    """Write one item, or delete it if ``value`` is None. The result is None."""

    namespace: tuple[str, ...]
    key: str
    value: Mapping[str, Any] | None
    index: Literal[False] | list[str] | None = None  # type: ignore[assignment]  # hides tuple.index
    """The paths of the fields to embed. None is the store's own choice, and False is no field."""
    ttl: float | None = None
    """Minutes until it expires."""


class MatchCondition(NamedTuple):
    """The labels that a namespace must start or end with."""

    match_type: NamespaceMatchType
    path: NamespacePath

    def matches(self, namespace: tuple[str, ...]) -> bool:
        """Whether the namespace meets this condition."""
        if self.match_type not in ("prefix", "suffix"):
            raise ValueError(f"match_type must be 'prefix' or 'suffix', not {self.match_type!r}.")
        step = 1 if self.match_type == "prefix" else -1
        pairs = zip(self.path[::step], namespace[::step], strict=False)
        return len(namespace) >= len(self.path) and all(wanted in ("*", label) for wanted, label in pairs)


class ListNamespacesOp(NamedTuple):
    """List the namespaces that meet every condition. The result is a sorted list of them."""

    match_conditions: tuple[MatchCondition, ...] | None = None
    max_depth: int | None = None
    limit: int = 100
    offset: int = 0


Op = GetOp | SearchOp | PutOp | ListNamespacesOp
"""Any operation that ``batch`` takes."""
Result = Item | list[Item] | list[SearchItem] | list[tuple[str, ...]] | None
"""What ``batch`` gives for one operation."""


def validate_op_namespace(op: Op) -> None:
    """Raise ``InvalidNamespaceError`` unless the operation's labels can be joined by periods and split again.

    ``BaseStore``'s own methods call this. A ``batch`` should too, since users may call it directly.
    """
    if isinstance(op, ListNamespacesOp):
        namespaces = [condition.path for condition in op.match_conditions or ()]
    else:
        namespaces = [op.namespace_prefix if isinstance(op, SearchOp) else op.namespace]
    for namespace in namespaces:
        if not isinstance(namespace, tuple):
            raise InvalidNamespaceError(f"A namespace is a tuple of labels, such as ('users',), not {namespace!r}.")
        for label in namespace:
            if not isinstance(label, str) or not label or "." in label:
                raise InvalidNamespaceError(
                    f"The label {label!r} in the namespace {namespace!r} must be a non-empty string with no period."
                )
    if isinstance(op, PutOp) and op.value is not None and not op.namespace:
        raise InvalidNamespaceError(f"The item {op.key!r} needs a namespace of at least one label.")
