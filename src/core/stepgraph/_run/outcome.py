"""How a task ended. One that has not ended has the outcome None."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from stepgraph._kernel.state import Write
from stepgraph._program.drafts import Route
from stepgraph._types.commands import Interrupt


@dataclass(slots=True, eq=False, repr=False)
class Done:
    """It has its result."""

    writes: list[Write]
    routes: list[Route]
    cached: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Paused:
    """It waits for answers. At a breakpoint there is no question."""

    questions: tuple[Interrupt[Any], ...]


@dataclass(slots=True, eq=False, repr=False)
class Failed:
    """It raised, and no retry or handler is left."""

    error: BaseException


Outcome = Done | Paused | Failed
