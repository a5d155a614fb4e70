"""The parts of a drawing."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol


class Node(NamedTuple):
    """A node in a subgraph has an ``id`` such as ``"outer:inner"``. ``data`` is what it calls."""

    id: str
    name: str
    data: Any = None
    metadata: dict[str, Any] | None = None

    def copy(self, **changes: Any) -> Node:
        """The same with some fields changed."""
        return self._replace(**changes)


class Edge(NamedTuple):
    """``data`` is its label. It is ``conditional`` if a router or a goto decides whether it is taken."""

    source: str
    target: str
    data: str | None = None
    conditional: bool = False

    def copy(self, **changes: Any) -> Edge:
        """The same with some fields changed."""
        return self._replace(**changes)


class Outline(Protocol):
    """A graph, as far as it is drawn."""

    nodes: dict[str, Node]
    edges: list[Edge]
    joins: frozenset[tuple[str, str]]
