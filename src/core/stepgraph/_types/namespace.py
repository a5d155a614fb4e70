"""Where a graph stands among the graphs around it."""

from __future__ import annotations

from typing import NamedTuple


class Level(NamedTuple):
    """One part of a namespace: a node or ``@task`` function, and its task's id unless that is left out."""

    name: str
    task_id: str


class Namespace:
    """The tasks that a run is inside, outermost first. Its text is what configs show and savers store.

    The outermost graph's text is empty. A subgraph's is ``node:task id``, after its caller's and a bar.
    A node's second call of a subgraph adds a part with a number.
    """

    __slots__ = ("text",)

    def __init__(self, text: str = "") -> None:
        self.text = text

    def __bool__(self) -> bool:
        return bool(self.text)

    def __repr__(self) -> str:
        return f"Namespace({self.text!r})"

    def inside(self, name: str, task_id: str) -> Namespace:
        """The namespace of the first subgraph that a task of this graph calls."""
        return Namespace(f"{self.text}|{name}:{task_id}" if self.text else f"{name}:{task_id}")

    def numbered(self, place: str) -> Namespace:
        """The namespace of another of that task's subgraph calls."""
        return self if place == "0" else Namespace(f"{self.text}|{place}")

    def without_ids(self) -> Namespace:
        """The namespace that a persistent subgraph has here, which is the same for each call."""
        return Namespace("|".join(level.name for level in self.levels))

    def encloses(self, other: str) -> bool:
        """Whether the namespace with that text is this one or lies inside it."""
        return not self.text or f"{other}|".startswith(f"{self.text}|")

    @property
    def persistent(self) -> bool:
        """Whether it is that of a subgraph with ``checkpointer=True``."""
        return bool(self.text) and ":" not in self.text

    @property
    def parts(self) -> tuple[str, ...]:
        """The form that streams show."""
        return tuple(self.text.split("|")) if self.text else ()

    @property
    def levels(self) -> list[Level]:
        """The parts, taken apart."""
        return [Level(*part.partition(":")[::2]) for part in self.parts]
