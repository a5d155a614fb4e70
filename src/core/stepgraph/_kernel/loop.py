"""The superstep loop."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from stepgraph._kernel.state import Finished, GraphState, MakeTask

F = TypeVar("F", bound=Finished)


def supersteps(state: GraphState, make: MakeTask[F]) -> Iterator[list[F]]:
    """Plan, let the caller fill in each task's writes, and commit them, until a plan is empty.

    The empty plan is yielded too. A caller that leaves the loop leaves its step unapplied.
    """
    while True:
        tasks = state.plan(make)
        yield tasks
        if not tasks:
            return
        state.commit(tasks)
