"""What the Mermaid and DOT writers share: nesting, and the lines of a label."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from stepgraph._inspect.outline import Node
from stepgraph._inspect.words import clipped, visible
from stepgraph.constants import END, START


def nested(nodes: Iterable[Node]) -> Iterator[Node | str | None]:
    """The nodes in order. A name opens a subgraph, and None closes one."""
    inside: list[str] = []
    for node in nodes:
        path = node.id.split(":")[:-1]
        while inside != path[: len(inside)]:
            inside.pop()
            yield None
        for name in path[len(inside) :]:
            inside.append(name)
            yield visible(name)
        yield node
    yield from [None] * len(inside)


def role(node: Node) -> str:
    """Which of the three styles a node has."""
    return {START: "first", END: "last"}.get(node.id.rpartition(":")[2], "default")


def node_lines(node: Node) -> list[str]:
    """Its name, then its metadata."""
    notes = (f"{str(key).lstrip('_')} = {clipped(str(value), 60)}" for key, value in (node.metadata or {}).items())
    return [visible(line) for line in (node.name, *notes)]


def edge_lines(label: str, words: int) -> list[str]:
    """A label, with at most that many words on a line."""
    if words < 1:
        raise ValueError(f"wrap_label_n_words must be 1 or more, not {words!r}.")
    parts = visible(label).split()
    return [" ".join(parts[at : at + words]) for at in range(0, len(parts), words)]
