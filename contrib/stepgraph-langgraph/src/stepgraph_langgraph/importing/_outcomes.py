"""What LangGraph has stored about each task of an open step."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from stepgraph.types import Interrupt
from stepgraph_langgraph.importing._ids import OUTSIDE, question_id


@dataclass
class Outcome:
    """A task keeps its last questions and error when it runs again, so those may be out of date."""

    writes: list[tuple[str, Any]] | None = None
    """None unless it has finished."""
    answers: list[Any] = field(default_factory=list)
    questions: list[Interrupt[Any]] = field(default_factory=list)
    error: str | None = None
    handled: bool = False
    """Whether an error handler has taken over."""

    def add(self, name: str, value: Any) -> None:
        """Take in one of its stored writes."""
        if name == "__resume__":
            self.answers = value if isinstance(value, list) else [value]
        elif name == "__interrupt__":
            self.questions = list(value) if isinstance(value, (list, tuple)) else [value]
        elif name == "__error__":
            self.error = value if isinstance(value, str) else repr(value)
        elif name == "__error_source_node__":
            self.handled = True
        elif name == "__no_writes__":
            self.writes = self.writes or []
        elif self.writes is None:
            self.writes = [(name, value)]
        else:
            self.writes.append((name, value))

    def own_ids(self, ns: str) -> list[str]:
        """The ids of the questions that the task in that namespace has had answered, and then of its next."""
        return [question_id(ns, number) for number in range(len(self.answers) + 1)]

    def open_question(self, ns: str) -> Interrupt[Any] | None:
        """The one that the task itself waits on."""
        ids = self.own_ids(ns)
        # Earlier releases gave all of a task's questions the id of its first.
        waited_on = (ids[-1],) if self.error else (ids[-1], ids[0])
        return next((question for question in self.questions if question.id in waited_on), None)


def outcomes_in(stored: Any) -> dict[str, Outcome]:
    """By task id."""
    outcomes: defaultdict[str, Outcome] = defaultdict(Outcome)
    for task, name, value in stored.pending_writes or ():
        if task != OUTSIDE:
            outcomes[task].add(name, value)
    return dict(outcomes)
