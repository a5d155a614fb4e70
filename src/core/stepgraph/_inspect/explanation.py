"""What ``graph.explain`` returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from stepgraph._inspect.words import counted, series, visible

Kind = Literal[
    "ran", "failed", "paused", "due", "replaced", "waiting", "held", "not_chosen", "upstream", "idle", "unreachable",
    "not_stored",
]  # fmt: skip
STARTED = ("ran", "failed", "paused")
"""The kinds in which the node was called."""


@attrs.frozen
class Trigger:
    """How one of a node's trigger channels stood when a step was planned."""

    channel: str
    updated: bool
    """Whether the step before left it among the updated channels."""
    version: int
    seen: int
    """Its version when the node last ran."""
    available: bool
    fired: bool
    writes: tuple[tuple[str, int], ...]
    """Who last filled it, each with the step."""
    waiting_for: tuple[str, ...]
    description: str

    @property
    def writers(self) -> tuple[str, ...]:
        """The names in ``writes``."""
        return tuple(dict.fromkeys(name for name, _ in self.writes))

    def __str__(self) -> str:
        facts = [
            "updated" if self.updated else "not updated",
            f"version {self.version} (seen {self.seen})",
            "available" if self.available else "not available",
        ]
        if self.description not in ("holds a value", "is empty"):
            facts.append(self.description)
        if self.writes:
            facts.append(f"written by {series(self.writers)}")
        return f"{self.channel}: {', '.join(facts)}"


@attrs.frozen
class Reason:
    """One sentence about one node, with the facts behind it."""

    node: str
    kind: Kind
    text: str
    step: int | None = None
    """The step that the node was planned for, if it was."""
    triggers: tuple[Trigger, ...] = ()
    causes: tuple[str, ...] = ()
    """The nodes that woke it or, if it was not planned, that it depends on."""
    namespace: str = ""
    """The subgraph call that the node belongs to."""

    def __str__(self) -> str:
        return self.text


@attrs.frozen(repr=False)
class Explanation:
    """Why a node ran, or did not. ``str`` gives it in words.

    ``reasons`` holds each turn that the node was planned for, in order. For a node that was not
    planned, it holds why, followed by the same for the nodes that it depends on.
    """

    node: str
    step: int | None
    """The step that was asked about."""
    ran: bool | None
    """Whether it was called, even if it then paused or failed. None if the steps that would tell are not stored."""
    reasons: tuple[Reason, ...]
    summary: str = ""
    """A sentence about the whole, such as how often the node ran."""

    @property
    def steps(self) -> tuple[int, ...]:
        """The stored steps in which it was called."""
        own = (reason for reason in self.reasons if reason.node == self.node and reason.kind in STARTED)
        return tuple(reason.step for reason in own if reason.step is not None)

    def _paragraphs(self) -> Iterator[list[str]]:
        groups: list[list[Reason]] = []
        for reason in self.reasons:
            if reason.node == self.node or not groups:
                groups.append([])
            groups[-1].append(reason)
        for first, *rest in groups:
            text = " ".join(_abridged([reason.text for reason in (first, *rest)], "cause", 5))
            if self.step is not None and first.step is None and first.kind != "not_stored":
                text = f"At step {self.step}, {text}"
            yield [text, *(f"  {trigger}" for trigger in first.triggers)]

    def __str__(self) -> str:
        paragraphs = ["\n".join(map(visible, lines)) for lines in self._paragraphs()]
        return "\n".join(filter(None, [visible(self.summary), *_abridged(paragraphs, "turn", 2)]))

    __repr__ = __str__  # a prompt or a notebook shows the words


def _abridged(parts: Sequence[str], noun: str, ends: int) -> Sequence[str]:
    hidden = len(parts) - 2 * ends
    return parts if hidden < 3 else [*parts[:ends], f"({counted(hidden, f'more {noun}')})", *parts[-ends:]]
